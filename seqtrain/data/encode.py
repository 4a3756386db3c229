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
from seqtrain.vocab.tokenizer import Tokenizer

_BLOCK_BYTES = 1 << 19
_BLOCKS_WORTH_A_POOL = 24
_ROWS_FOR_UNKNOWNS = 1000

_Block = tuple[Array, Array, Array]  # the ids of some rows, their lengths and their unknown counts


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
        self._folder = folder

    @property
    def unknown(self) -> Array:
        """How many of each row's tokens are UNK or bytes."""
        return map_array(self._folder / "unknown", np.uint16, len(self._texts))

    def commonest_unknown(self, rows: Array) -> list[tuple[str, int]]:
        """What the vocabulary lacks most, in a spread of those of these rows that lack anything."""
        odd = rows[self.unknown[rows] > 0]
        texts = self._texts.read(self._field, odd[:: 1 + len(odd) // _ROWS_FOR_UNKNOWNS].tolist())
        if self._field in self._texts.lists:
            texts = chain.from_iterable(map(split_items, texts))
        lacking = functools.cache(self._tokenizer.unknown)
        return Counter(chain.from_iterable(map(lacking, texts))).most_common(10)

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


def _encode_block(texts: Texts, field: str, tokenizer: Tokenizer, rows: range) -> _Block:
    lines = list(texts.read(field, rows))
    if field in texts.lists:
        encode = functools.cache(tokenizer.encode)  # the same passages come again and again
        encoded = [encode_items(line, encode, tokenizer.eos_id) for line in lines]
    else:
        encoded = [tokenizer.encode(line) for line in lines]
    lengths = np.array([len(ids) for ids in encoded])
    ids: Array = np.fromiter(chain.from_iterable(encoded), _id_type(tokenizer))
    owners = np.repeat(np.arange(len(lines)), lengths)[np.isin(ids, tokenizer.fallback_ids)]
    unknown = np.bincount(owners, minlength=len(lines))
    return ids, lengths, unknown.clip(max=65535).astype(np.uint16)


def _encode_blocks(texts: Texts, field: str, tokenizer: Tokenizer) -> Iterator[_Block]:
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
    with (
        Progress(f"encoding the {field} texts", len(texts), "lines") as progress,
        RaggedWriter(folder / "ids") as writer,
        (folder / "unknown").open("wb") as unknown_counts,
    ):
        for ids, lengths, unknown in _encode_blocks(texts, field, tokenizer):
            writer.extend(ids.tobytes(), lengths)
            unknown_counts.write(unknown.tobytes())
            progress.advance(len(lengths))
