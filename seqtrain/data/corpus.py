"""Random access to encoded examples and their sizes."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

import numpy as np

from seqtrain.data.example import Example
from seqtrain.data.fields.field_type import Origin, Variation
from seqtrain.data.fields.text import Stream
from seqtrain.data.ragged import Array, Ragged
from seqtrain.data.selection import Selection
from seqtrain.data.strings import Fields
from seqtrain.data.transforms.transform import Transform
from seqtrain.vocab.vocabulary import Vocabulary

TAG = "(tag)"  # among an example's texts; no field can have this name


@dataclass(frozen=True)
class Policy:
    """What happens to examples that are too long or unusable, and how they are varied."""

    max_length: Mapping[str, int]
    drop_long: bool = False
    drop_unusable: bool = False
    variation: Variation = field(default_factory=Variation)
    transforms: Sequence[Transform] = ()
    spell: bool = False
    keep_text: bool = False


class Part:
    """The examples that one selection contributes, and an account of those that it does not."""

    def __init__(self, selection: Selection, vocabulary: Vocabulary, policy: Policy) -> None:
        self.name = selection.name
        self.texts = selection.texts
        self.fields = selection.fields
        self.selection = selection
        self.vocabulary = vocabulary
        self.policy = policy
        self.columns = {
            name: kind.column(
                self.texts, name, vocabulary[self.fields.side(name)], policy.variation
            )
            for name, kind in self.fields.types.items()
        }
        self.varies = bool(policy.variation or policy.transforms)
        self._tag = np.array(vocabulary.tag_ids(selection.tag), np.int64)
        self.dropped: dict[str, Array] = {}
        self.truncated: dict[str, Array] = {}
        self.flawed: dict[str, Array] = {}  # what training would drop
        self.rows, self.sizes = self._choose()

    def _choose(self) -> tuple[Array, Array]:
        """Return the rows that are used, and the size of each example."""
        policy = self.policy
        used = self.selection.chosen.copy()
        labels = {name: self.columns[name] for name in self.fields.labels}

        def record(fate: dict[str, Array], why: str, rows: Array) -> None:
            fate[why] = np.flatnonzero(used & rows)
            if fate is self.dropped:
                used[fate[why]] = False

        if policy.drop_unusable:
            record(self.dropped, "blank", self.selection.blank())
        for name in self.fields.inputs:
            for why, rows in self.columns[name].flaws(labels).items():
                record(self.dropped if policy.drop_unusable else self.flawed, why, rows)
        sizes = np.full(len(used), len(self._tag), np.int32)
        for name, column in self.columns.items():  # inputs come first
            lengths, long = column.cut_lengths(policy.max_length[name])
            record(self.dropped if policy.drop_long else self.truncated, f"{name} too long", long)
            lengths += column.special_tokens
            if name in labels:
                np.maximum(sizes, lengths, out=sizes)
            else:
                sizes += lengths
        return np.flatnonzero(used).astype(np.min_scalar_type(len(used))), sizes[used]

    def first_rows(self) -> Array:
        """The row in which each example begins."""
        return self.rows

    def example(
        self, number: int, index: int, update_seed: int, random: np.random.Generator | None
    ) -> Example:
        row = int(self.rows[number])
        limits = self.policy.max_length
        first = self.texts.fields[0]
        ids = {name: column.get(row, limits[name], random) for name, column in self.columns.items()}
        if random and self.policy.transforms:
            ids |= self._transformed(row, random)
        spelling: list[str] = []
        if self.policy.spell:
            (text,) = self.texts.read(first, [row])
            spelling = [""] * len(self._tag) + self.vocabulary["source"].spell(text)
        if len(self._tag):
            ids[first] = np.append(self._tag, ids[first])
        source = self.read(row)[first] if self.policy.keep_text else None
        return Example(index, ids, spelling, update_seed, self.fields.labels.keys(), source)

    @cached_property
    def _mapped_texts(self) -> dict[str, Ragged]:
        return {name: self.texts.column(name) for name in self.columns}

    def read(self, row: int) -> dict[str, str]:
        return {name: texts[row].tobytes().decode() for name, texts in self._mapped_texts.items()}

    def transform(self, texts: Fields, random: np.random.Generator) -> dict[str, str]:
        def draw() -> dict[str, str]:
            return self.read(int(random.choice(self.rows)))

        changed = dict(texts)
        for transform in self.policy.transforms:
            changed = transform(changed, random, draw)
        return changed

    def _transformed(self, row: int, random: np.random.Generator) -> dict[str, Array]:
        """Encode the fields that the transforms change: none, if one would grow past its limit."""
        original = self.read(row)
        texts = self.transform(original, random)
        changed = {}
        for name, kind in self.fields.types.items():
            if texts[name] != original[name]:
                tokenizer = self.vocabulary[self.fields.side(name)]
                origin = Origin(self.texts.path(row), self.texts.audio_dir)
                limit = self.policy.max_length[name]
                changed[name], cut = kind.encode(texts[name], tokenizer, limit, origin)
                if cut:
                    return {}
        return changed


class Blocks(Part):
    """Plain text as one stream of tokens, cut into blocks. The last one may be short."""

    def _choose(self) -> tuple[Array, Array]:
        tokenizer = self.vocabulary["target"]
        stream = self.fields.labels["target"]
        assert isinstance(stream, Stream)
        size = stream.block_size
        self.policy = Policy({"target": size})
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
        column = self.columns["target"]
        start, end = self._bounds[number : number + 2]
        first = self._first_lines[number]
        rows = self.rows[first : self._starts.searchsorted(end)]
        stream = np.concatenate([p for row in rows for p in (column.values(row), self._line_end)])
        block = stream[start - self._starts[first] :][: end - start]
        return Example(index, {"target": block}, update_seed=update_seed)


def part_of(selection: Selection, vocabulary: Vocabulary, policy: Policy) -> Part:
    is_stream = isinstance(selection.fields.labels.get("target"), Stream)
    return (Blocks if is_stream else Part)(selection, vocabulary, policy)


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
        """What varies in an example depends on `seed` and its index. With no seed, nothing does."""
        update_seed = (
            int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]) if seed else 0
        )
        examples = []
        for index in map(int, indices):
            part, number = self._locate(index)
            random = np.random.default_rng([*seed, index]) if seed and part.varies else None
            examples.append(part.example(number, index, update_seed, random))
        return examples

    def spread(self, most: int) -> Iterator[Example]:
        """Examples from all over the corpus, for statistics."""
        for index in np.unique(np.linspace(0, len(self) - 1, most, dtype=int)):
            yield from self.examples([index])

    def texts(self) -> Iterator[Fields]:
        """Every example's texts as they were read, and any tag."""
        for part in self.parts:
            fields = part.texts.fields
            rows = part.first_rows().tolist()
            tag = {TAG: part.selection.tag} if part.selection.tag else {}
            for texts in zip(*(part.texts.read(name, rows) for name in fields), strict=True):
                yield dict(zip(fields, texts, strict=True)) | tag

    def part_names(self, indices: Array) -> list[str]:
        """The name of each example's corpus."""
        return [self._locate(index)[0].name.rpartition("/")[2] for index in indices.tolist()]

    def origin(self, index: int) -> str:
        part, number = self._locate(index)
        return part.texts.origin(int(part.first_rows()[number]))
