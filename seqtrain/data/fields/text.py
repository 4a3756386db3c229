"""Fields that hold a text or a list of texts. A corpus is encoded once, on all cores."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from rapidfuzz.distance import Prefix

from seqtrain.data.fields.field_type import Column, FieldType, Origin, Variation
from seqtrain.data.ragged import Array, Ragged, RaggedWriter, map_array
from seqtrain.data.strings import checked_string, join_items, normalize, split_items
from seqtrain.data.texts import Texts
from seqtrain.errors import UserError
from seqtrain.progress import Progress
from seqtrain.store.cache import cached
from seqtrain.vocab.tokenizer import Tokenizer

_BLOCK_BYTES = 1 << 19
_BLOCKS_WORTH_A_POOL = 24
_ROWS_FOR_UNKNOWNS = 1000

_Block = tuple[Array, Array, Array]  # the ids of some rows, their lengths and their unknown counts


@dataclass(frozen=True)
class Text(FieldType):
    """A text. An `Example` has it as token ids, without EOS."""

    is_text: ClassVar[bool] = True
    is_plain_text: ClassVar[bool] = True

    def column(self, texts: Texts, name: str, tokenizer: Tokenizer, variation: Variation) -> Column:
        if variation.sampling and not tokenizer.can_sample:
            raise UserError("vocab.sampling needs a unigram vocabulary, and this one is BPE.")
        return Tokens(texts, name, tokenizer, variation.sampling)

    def encode(
        self, text: str, tokenizer: Tokenizer, limit: int, origin: Origin
    ) -> tuple[Array, bool]:
        ids = np.array(tokenizer.encode(text), np.int64)
        return ids[:limit], len(ids) > limit

    def vocabulary_texts(self, texts: Iterable[str]) -> Iterable[str]:
        return texts

    def describe(self, figures: Mapping[str, Any]) -> Iterator[str]:
        yield from super().describe(figures)
        yield describe_unknown(figures)


@dataclass(frozen=True)
class TextList(Text):
    """Several texts, as JSON. They have EOS between them, and a limit applies to each."""

    is_plain_text: ClassVar[bool] = False

    def column(self, texts: Texts, name: str, tokenizer: Tokenizer, variation: Variation) -> Column:
        return TokenLists(texts, name, tokenizer)

    def encode(
        self, text: str, tokenizer: Tokenizer, limit: int, origin: Origin
    ) -> tuple[Array, bool]:
        ids = np.array(encode_items(text, tokenizer.encode, tokenizer.eos_id), np.int64)
        kept = cut_items(ids, tokenizer.eos_id, limit)
        return kept, len(kept) < len(ids)

    def normalize(self, text: str) -> str:
        return join_items([normalize(item) for item in split_items(text)])

    def from_python(self, value: Any, name: str) -> str:
        items = value if isinstance(value, list | tuple) else [value]
        return join_items([checked_string(item, name) for item in items])

    def vocabulary_texts(self, texts: Iterable[str]) -> Iterable[str]:
        """A passage counts once, however often it is given."""
        return dict.fromkeys(item for text in texts for item in split_items(text))


@dataclass(frozen=True)
class Stream(Text):
    """Plain text, whose lines are joined and then cut into blocks of this many tokens."""

    block_size: int = 0


def describe_unknown(figures: Mapping[str, Any]) -> str:
    commonest = " ".join(repr(unit[:20]) for unit, _ in figures["commonest_unknown"][:5])
    rate = f"{figures['unknown_rate']:.2%} unknown"
    return f"{rate} (commonest: {commonest})" if commonest else rate


class Tokens(Column):
    """A text column of a corpus. `sampling` is the exponent of subword sampling, if any."""

    special_tokens = 1

    def __init__(
        self, texts: Texts, field: str, tokenizer: Tokenizer, sampling: float | None = None
    ) -> None:
        self._texts = texts
        self._field = field
        self._tokenizer = tokenizer
        self._sampling = sampling
        key = [texts.folder.name, field, tokenizer.digest, type(self).__name__]
        self._folder = cached("ids", key, self._write)
        self.ids = Ragged(self._folder / "ids", _id_type(tokenizer), len(texts))

    def _write(self, folder: Path) -> None:
        with (
            Progress(f"encoding the {self._field} texts", len(self._texts), "lines") as progress,
            RaggedWriter(folder / "ids") as writer,
            (folder / "unknown").open("wb") as unknown_counts,
        ):
            blocks = _encode_blocks(self._texts, self._field, self._tokenizer, type(self))
            for ids, lengths, unknown in blocks:
                writer.extend(ids.tobytes(), lengths)
                unknown_counts.write(unknown.tobytes())
                progress.advance(len(lengths))

    @staticmethod
    def read(texts: Texts, field: str, rows: range) -> list[Any]:
        """Return what `encode` needs of each row."""
        return list(texts.read(field, rows))

    @staticmethod
    def encode(lines: list[Any], tokenizer: Tokenizer) -> list[list[int]]:
        return [tokenizer.encode(line) for line in lines]

    def _items(self, texts: Iterable[str]) -> Iterable[str]:
        return texts

    def unknowns(self, rows: Array) -> tuple[int, list[tuple[str, int]]]:
        """UNK and bytes count. The commonest are those of a spread of the rows that have any."""
        counts = map_array(self._folder / "unknown", np.uint16, len(self._texts))[rows]
        odd = rows[counts > 0]
        texts = self._texts.read(self._field, odd[:: 1 + len(odd) // _ROWS_FOR_UNKNOWNS].tolist())
        lacking = map(functools.cache(self._tokenizer.unknown), self._items(texts))
        return int(counts.sum()), Counter(chain.from_iterable(lacking)).most_common(10)

    def warnings(self, rows: Array, is_label: bool) -> Iterator[str]:
        yield from self._spelt_special_tokens()
        if is_label:
            yield from self._lost_text(rows)

    def _spelt_special_tokens(self) -> Iterator[str]:
        if not (spellings := self._tokenizer.special_texts):
            return
        column = self._texts.column(self._field)
        if found := re.search("|".join(map(re.escape, spellings)).encode(), column.values.data):
            row = int(column.offsets.searchsorted(found.start(), side="right")) - 1
            yield (
                f"{self._texts.origin(row)}: {bytes(found[0]).decode()} is read as plain text, not "
                "as the model's special token. For chats, give the bare messages to "
                "+recipe=finetune_chat, which applies the model's template."
            )

    def _lost_text(self, rows: Array) -> Iterator[str]:
        """Try a spread of the rows, and of those with unknown tokens."""
        counts = map_array(self._folder / "unknown", np.uint16, len(self._texts))[rows]
        spreads = (r[:: 1 + len(r) // _ROWS_FOR_UNKNOWNS] for r in (rows, rows[counts > 0]))
        tried = np.union1d(*spreads).tolist()
        changed = {}
        for row, text in zip(tried, self._texts.read(self._field, tried), strict=True):
            if (kept := self._tokenizer.decode(self.ids[row].tolist())) != text:
                changed[row] = text, kept
        if changed:
            row, (text, kept) = next(iter(changed.items()))
            start = max(0, Prefix.similarity(text, kept) - 20)
            yield (
                f"{len(changed):,} of {len(tried):,} sampled {self._field} texts change when they "
                "are encoded and decoded, so the model can never write them. At "
                f"{self._texts.origin(row)}, {text[start : start + 60]!r} becomes "
                f"{kept[start : start + 60]!r}. {self._tokenizer.advice_on_lost_text}"
            )

    def lengths(self) -> Array:
        return self.ids.lengths()

    def get(self, row: int, limit: int, random: np.random.Generator | None) -> Array:
        if random and self._sampling:
            (text,) = self._texts.read(self._field, [row])
            if len(sampled := self._tokenizer.sample(text, self._sampling, random)) <= limit:
                return np.array(sampled, np.int64)
        return self.ids[row][:limit].astype(np.int64)


class TokenLists(Tokens):
    @staticmethod
    def encode(lines: list[str], tokenizer: Tokenizer) -> list[list[int]]:
        encode = functools.cache(tokenizer.encode)  # the same passages come again and again
        return [encode_items(line, encode, tokenizer.eos_id) for line in lines]

    def _items(self, texts: Iterable[str]) -> Iterable[str]:
        return chain.from_iterable(map(split_items, texts))

    def warnings(self, rows: Array, is_label: bool) -> Iterator[str]:
        return self._spelt_special_tokens()

    def cut_lengths(self, limit: int) -> tuple[Array, Array]:
        offsets = self.ids.offsets
        separators = np.flatnonzero(self.ids.values == self._tokenizer.eos_id)
        starts = np.sort(np.append(offsets[:-1], separators + 1))
        excess = (np.sort(np.append(offsets[1:], separators)) - starts - limit).clip(min=0)
        first_items = np.arange(len(offsets) - 1) + separators.searchsorted(offsets[:-1])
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
    texts: Texts, field: str, tokenizer: Tokenizer, column: type[Tokens], rows: range
) -> _Block:
    lines = column.read(texts, field, rows)
    try:
        encoded = column.encode(lines, tokenizer)
    except ValueError:
        for row, line in zip(rows, lines, strict=True):
            try:
                column.encode([line], tokenizer)
            except ValueError as error:
                raise UserError(f"{texts.origin(row)}: {error}. Fix or remove it.") from None
        raise
    lengths = np.array([len(ids) for ids in encoded])
    ids: Array = np.fromiter(chain.from_iterable(encoded), _id_type(tokenizer))
    owners = np.repeat(np.arange(len(lines)), lengths)[np.isin(ids, tokenizer.fallback_ids)]
    unknown = np.bincount(owners, minlength=len(lines))
    return ids, lengths, unknown.clip(max=65535).astype(np.uint16)


def _encode_blocks(
    texts: Texts, field: str, tokenizer: Tokenizer, column: type[Tokens]
) -> Iterator[_Block]:
    offsets = texts.column(field).offsets
    starts = np.searchsorted(offsets, np.arange(0, offsets[-1], _BLOCK_BYTES))
    bounds = np.unique([0, *starts, len(texts)]).tolist()
    jobs = [(texts, field, tokenizer, column, range(*bound)) for bound in pairwise(bounds)]
    if len(jobs) < _BLOCKS_WORTH_A_POOL:
        yield from (_encode_block(*job) for job in jobs)
        return
    from joblib import Parallel, delayed, parallel_config

    with parallel_config("loky", idle_worker_timeout=3):
        yield from Parallel(-1, return_as="generator")(delayed(_encode_block)(*job) for job in jobs)
