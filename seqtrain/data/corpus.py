"""Random access to encoded examples and their sizes."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from seqtrain.data.encode import TokenLists, Tokens
from seqtrain.data.fields import AUDIO, Fields, is_source, side_of
from seqtrain.data.ragged import Array
from seqtrain.data.recordings import Recordings
from seqtrain.data.selection import Selection
from seqtrain.vocab.vocabulary import Vocabulary

Function = TypeVar("Function", bound=Callable[..., Any])


def thread_safe(function: Function) -> Function:
    """Mark a `collate` or `read` that may run ahead of training, on another thread.

    It must not draw from a global generator or depend on anything that training changes.
    """
    function.thread_safe = True  # type: ignore[attr-defined]
    return function


def is_thread_safe(function: object) -> bool:
    return hasattr(function, "thread_safe")


@dataclass(frozen=True)
class Example:
    """The token ids of each field, without end marks, and the example's place in its corpus.

    The texts of a list have end marks between them. `audio` is `[frames, mels]`.
    """

    index: int
    ids: Mapping[str, Array]
    spelling: Sequence[str] = ()  # of each source token, if `decode.replace_unk` needs it
    update_seed: int = 0  # of the update that has drawn it; 0 outside training

    @property
    def seed(self) -> int:
        """A number that depends on the run's seed, the update and this example alone."""
        return (self.update_seed + self.index * 0x9E3779B97F4A7C15) % (1 << 62)

    def random(self) -> np.random.Generator:
        """Return a new generator from `seed`. Its draws are the same on any number of devices."""
        return np.random.default_rng(self.seed)

    @property
    def sources(self) -> list[Array]:
        return [ids for field, ids in self.ids.items() if is_source(field)]

    @property
    def size(self) -> int:
        """The tokens of the longer side, with end marks. All sources make one side."""
        sources = others = 0
        for field, ids in self.ids.items():
            if is_source(field):
                sources += len(ids) + (field != AUDIO)
            else:
                others = max(others, len(ids) + 1)
        return max(sources, others)


@dataclass(frozen=True)
class Policy:
    """What happens to examples that are too long or unusable, and how they are varied."""

    max_length: Mapping[str, int]
    drop_long: bool = False
    drop_unusable: bool = False
    sampling: float | None = None
    speeds: Sequence[float] = ()
    spell: bool = False


class Part:
    """The examples that one selection contributes, and an account of those that it does not."""

    def __init__(self, selection: Selection, vocabulary: Vocabulary, policy: Policy) -> None:
        self.name, self.texts, self.selection = selection.name, selection.texts, selection
        self.vocabulary, self.policy = vocabulary, policy
        self.columns = {f: self._column(f) for f in self.texts.fields if f in policy.max_length}
        self._tag = np.array(vocabulary.tag_ids(selection.tag), np.int64)
        self.dropped: dict[str, Array] = {}
        self.truncated: dict[str, Array] = {}
        self.flawed: dict[str, Array] = {}  # what training would drop
        self.rows, self.sizes = self._choose()

    def _column(self, field: str) -> Tokens | Recordings:
        if field == AUDIO:
            return Recordings(self.texts, self.policy.speeds)
        tokenizer = self.vocabulary[side_of(field)]
        kind = TokenLists if field in self.texts.lists else Tokens
        return kind(self.texts, field, tokenizer, self.policy.sampling)

    def _choose(self) -> tuple[Array, Array]:
        """Return the rows that are used, and the size of each example."""
        policy, used = self.policy, self.selection.chosen.copy()

        def sort_out(why: str, rows: Array, drop: bool, kept: dict[str, Array]) -> None:
            (self.dropped if drop else kept)[why] = found = np.flatnonzero(used & rows)
            used[found] = not drop

        if policy.drop_unusable:
            sort_out("blank", self.selection.blank(), True, {})
        audio, target = self.columns.get(AUDIO), self.columns.get("target")
        if isinstance(audio, Recordings) and isinstance(target, Tokens):
            short = audio.too_short(target.ids)
            sort_out("audio too short for its text", short, policy.drop_unusable, self.flawed)
        sizes = np.full(len(used), len(self._tag), np.int32)
        for field, column in self.columns.items():  # the target comes last
            lengths, long = column.cut_lengths(policy.max_length[field])
            sort_out(f"{field} too long", long, policy.drop_long, self.truncated)
            lengths += column.marks
            (np.add if is_source(field) else np.maximum)(sizes, lengths, out=sizes)
        return np.flatnonzero(used).astype(np.min_scalar_type(len(used))), sizes[used]

    def first_rows(self) -> Array:
        """The row in which each example begins."""
        return self.rows

    def example(
        self, number: int, index: int, update_seed: int, random: np.random.Generator | None
    ) -> Example:
        row, limits, first = int(self.rows[number]), self.policy.max_length, self.texts.fields[0]
        ids = {f: column.get(row, limits[f], random) for f, column in self.columns.items()}
        spelling: list[str] = []
        if self.policy.spell:
            (text,) = self.texts.read(first, [row])
            spelling = [""] * len(self._tag) + self.vocabulary["source"].spell(text)
        if len(self._tag):
            ids[first] = np.append(self._tag, ids[first])
        return Example(index, ids, spelling, update_seed)


class Blocks(Part):
    """Plain text as one stream of tokens, cut into blocks. The last one may be short."""

    def _choose(self) -> tuple[Array, Array]:
        tokenizer, size = self.vocabulary["target"], self.policy.max_length["target"]
        self._line_end = np.array(tokenizer.encode("\n") or [tokenizer.eos_id])
        rows = np.flatnonzero(self.selection.chosen)
        lengths = self.columns["target"].lengths()[rows] + len(self._line_end)
        self._starts = np.append(0, lengths.cumsum(dtype=np.int64))
        self._bounds = np.append(np.arange(0, self._starts[-1], size), self._starts[-1])
        self._first_lines = self._starts.searchsorted(self._bounds[:-1], side="right") - 1
        self._first_rows = rows[self._first_lines]
        return rows, np.diff(self._bounds).astype(np.int32)

    def first_rows(self) -> Array:
        return self._first_rows

    def example(
        self, number: int, index: int, update_seed: int, random: np.random.Generator | None
    ) -> Example:
        column, (start, end) = self.columns["target"], self._bounds[number : number + 2]
        assert isinstance(column, Tokens)
        first = self._first_lines[number]
        rows = self.rows[first : self._starts.searchsorted(end)]
        stream = np.concatenate([p for row in rows for p in (column.ids[row], self._line_end)])
        block = stream[start - self._starts[first] :][: end - start]
        return Example(index, {"target": block}, update_seed=update_seed)


class Corpus:
    """Several parts, end to end."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self.sizes = np.concatenate([p.sizes for p in parts]) if len(parts) > 1 else parts[0].sizes
        self._starts = [0, *accumulate(len(part.sizes) for part in parts)]

    def __len__(self) -> int:
        return len(self.sizes)

    def _locate(self, index: int) -> tuple[Part, int]:
        number = bisect_right(self._starts, index) - 1
        return self.parts[number], index - self._starts[number]

    def examples(self, indices: Sequence[int] | Array, seed: Sequence[int] = ()) -> list[Example]:
        """An example's segmentation or speed, where they vary, depend on `seed` and its index."""
        update_seed = (
            int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]) if seed else 0
        )
        examples = []
        for index in map(int, indices):
            part, number = self._locate(index)
            varies = seed and (part.policy.sampling or part.policy.speeds)
            random = np.random.default_rng([*seed, index]) if varies else None
            examples.append(part.example(number, index, update_seed, random))
        return examples

    def spread(self, most: int) -> Iterator[Example]:
        """Examples from all over the corpus, for statistics."""
        for index in np.unique(np.linspace(0, len(self) - 1, most, dtype=int)):
            yield from self.examples([index])

    def texts(self) -> Iterator[Fields]:
        """Every example's texts as they were read."""
        for part in self.parts:
            fields, rows = part.texts.fields, part.first_rows().tolist()
            for texts in zip(*(part.texts.read(field, rows) for field in fields), strict=True):
                yield dict(zip(fields, texts, strict=True))

    def origin(self, index: int) -> str:
        part, number = self._locate(index)
        return part.texts.origin(int(part.first_rows()[number]))
