"""Turn one field of a set of texts into token ids, once, on all cores."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from seqtrain.data.cache import cached
from seqtrain.data.fields import split_items
from seqtrain.data.ragged import Array, Ragged, RaggedWriter, map_array
from seqtrain.data.texts import Texts
from seqtrain.progress import Progress
from seqtrain.storage import read_json, write_json
from seqtrain.vocab.tokenizer import Tokenizer

_BLOCK_BYTES = 1 << 19
_BLOCKS_WORTH_A_POOL = 24
_UNKNOWNS_KEPT = 10_000


class Tokens:
    """A text column of a corpus. `sampling` is the exponent of subword sampling, if any."""

    unit, marks = "token", 1

    def __init__(
        self, texts: Texts, field: str, tokenizer: Tokenizer, sampling: float | None = None
    ) -> None:
        self._texts, self._field, self._tokenizer = texts, field, tokenizer
        self._sampling = sampling
        key = [texts.folder.name, field, tokenizer.digest]
        folder = cached("ids", key, lambda folder: _write(texts, field, tokenizer, folder))
        self.ids = Ragged(folder / "ids", _id_type(tokenizer), len(texts))
        self.unknown = map_array(folder / "unknown", np.uint16, len(texts))  # as UNK or as bytes
        self.commonest_unknown = read_json(folder / "summary.json")["commonest_unknown"]

    def lengths(self) -> Array:
        return self.ids.lengths()

    def cut_lengths(self, limit: int) -> tuple[Array, Array]:
        """Each row's length under a limit, and whether the limit cuts it."""
        lengths = self.lengths()
        long = lengths > limit
        return lengths.clip(max=limit, out=lengths), long

    def get(self, row: int, limit: int, random: np.random.Generator | None) -> Array:
        if random and self._sampling:
            (text,) = self._texts.read(self._field, [row])
            if len(sampled := self._tokenizer.sample(text, self._sampling, random)) <= limit:
                return np.array(sampled, np.int64)
        return self.ids[row][:limit].astype(np.int64)


class TokenLists(Tokens):
    """A column of lists. End marks separate a row's texts, and a limit applies to each text."""

    def cut_lengths(self, limit: int) -> tuple[Array, Array]:
        offsets = self.ids.offsets
        marks = np.flatnonzero(self.ids.values == self._tokenizer.eos_id)
        starts = np.sort(np.append(offsets[:-1], marks + 1))
        excess = (np.sort(np.append(offsets[1:], marks)) - starts - limit).clip(min=0)
        first_items = np.arange(len(offsets) - 1) + marks.searchsorted(offsets[:-1])
        lost = np.add.reduceat(excess, first_items).astype(np.int32)
        return self.lengths() - lost, lost > 0

    def get(self, row: int, limit: int, random: np.random.Generator | None) -> Array:
        return cut_items(self.ids[row].astype(np.int64), self._tokenizer.eos_id, limit)


def encode_items(text: str, encode: Callable[[str], list[int]], end: int) -> list[int]:
    return list(chain.from_iterable([*encode(item), end] for item in split_items(text)))[:-1]


def cut_items(ids: Array, end: int, limit: int) -> Array:
    places = np.arange(len(ids))
    latest_mark = np.maximum.accumulate(np.where(ids == end, places, -1))
    return ids[places - latest_mark <= limit]


def _id_type(tokenizer: Tokenizer) -> type:
    return np.uint16 if len(tokenizer) <= 1 << 16 else np.uint32


def _encode_block(
    texts: Texts, field: str, tokenizer: Tokenizer, rows: range
) -> tuple[Array, Array, Array, Counter[str]]:
    lines = list(texts.read(field, rows))
    encode, lacking = tokenizer.encode, tokenizer.unknown
    if field in texts.lists:  # the same passages come again and again
        encode, lacking = functools.cache(encode), functools.cache(lacking)
        encoded = [encode_items(line, encode, tokenizer.eos_id) for line in lines]
    else:
        encoded = [encode(line) for line in lines]
    lengths = np.array([len(ids) for ids in encoded])
    ids: Array = np.fromiter(chain.from_iterable(encoded), _id_type(tokenizer))
    owners = np.repeat(np.arange(len(lines)), lengths)[np.isin(ids, tokenizer.fallback_ids)]
    unknown = np.bincount(owners, minlength=len(lines))
    odd = [lines[number] for number in np.flatnonzero(unknown)]
    items = chain.from_iterable(map(split_items, odd)) if field in texts.lists else odd
    seen = Counter(chain.from_iterable(map(lacking, items)))
    return ids, lengths, unknown.clip(max=65535).astype(np.uint16), seen


def _encode_blocks(
    texts: Texts, field: str, tokenizer: Tokenizer
) -> Iterator[tuple[Array, Array, Array, Counter[str]]]:
    offsets = texts.column(field).offsets
    starts = np.searchsorted(offsets, np.arange(0, offsets[-1], _BLOCK_BYTES))
    bounds = np.unique([0, *starts, len(texts)]).tolist()
    jobs = [(texts, field, tokenizer, range(*bound)) for bound in pairwise(bounds)]
    if len(jobs) < _BLOCKS_WORTH_A_POOL:
        yield from (_encode_block(*job) for job in jobs)
        return
    from joblib import Parallel, delayed, parallel_config

    with parallel_config("loky", idle_worker_timeout=3):
        yield from Parallel(-1, return_as="generator")(delayed(_encode_block)(*job) for job in jobs)


def _write(texts: Texts, field: str, tokenizer: Tokenizer, folder: Path) -> None:
    commonest: Counter[str] = Counter()
    with (
        Progress(f"encoding the {field} texts", len(texts), "lines") as progress,
        RaggedWriter(folder / "ids") as writer,
        (folder / "unknown").open("wb") as unknown_counts,
    ):
        for ids, lengths, unknown, seen in _encode_blocks(texts, field, tokenizer):
            writer.extend(ids.tobytes(), lengths)
            unknown_counts.write(unknown.tobytes())
            commonest.update(seen)
            if len(commonest) > 10 * _UNKNOWNS_KEPT:
                commonest = Counter(dict(commonest.most_common(_UNKNOWNS_KEPT)))
            progress.advance(len(lengths))
    write_json(folder / "summary.json", {"commonest_unknown": commonest.most_common(10)})
