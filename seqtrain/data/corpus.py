"""Random access to encoded examples and their sizes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from seqtrain.data.encode import encode
from seqtrain.data.ragged import Array
from seqtrain.data.selection import Selection
from seqtrain.vocab.vocabulary import Vocabulary


@dataclass(frozen=True)
class Example:
    """The token ids of each field, without end marks, and the example's place in its corpus."""

    index: int
    ids: Mapping[str, Array]

    @property
    def size(self) -> int:
        """The tokens of the longer side, with its end mark."""
        return max(map(len, self.ids.values())) + 1


@dataclass(frozen=True)
class Policy:
    """What happens to examples that are too long or blank. Evaluation drops none."""

    max_length: Mapping[str, int]
    drop_long: bool = False
    drop_blank: bool = False


class Part:
    """The examples that one selection contributes, and an account of those that it does not."""

    def __init__(self, selection: Selection, vocabulary: Vocabulary, policy: Policy) -> None:
        self.name, self.texts, self.selection = selection.name, selection.texts, selection
        self.vocabulary, self.policy = vocabulary, policy
        self.encoded = {
            field: encode(self.texts, field, vocabulary[field])
            for field in self.texts.fields
            if field in vocabulary
        }
        self._tag = vocabulary.tag_ids(selection.tag)
        used = selection.chosen.copy()
        self.dropped: dict[str, Array] = {}
        self.truncated: dict[str, Array] = {}
        if policy.drop_blank:
            self.dropped["blank"] = np.flatnonzero(used & selection.blank())
            used[self.dropped["blank"]] = False
        sizes = np.zeros(len(used), np.int32)
        for field, encoded in self.encoded.items():
            lengths, limit = encoded.ids.lengths(), policy.max_length[field]
            long = np.flatnonzero(used & (lengths > limit))
            (self.dropped if policy.drop_long else self.truncated)[f"{field} too long"] = long
            used[long] = not policy.drop_long
            marks = 1 + (len(self._tag) if field == "source" else 0)
            np.maximum(sizes, lengths.clip(max=limit) + marks, out=sizes)
        self.rows = np.flatnonzero(used).astype(np.min_scalar_type(len(used)))
        self.sizes = sizes[used]

    def ids(self, row: int, sampling: tuple[float, np.random.Generator] | None) -> dict[str, Array]:
        ids = {}
        for field, encoded in self.encoded.items():
            limit = self.policy.max_length[field]
            tokens = encoded.ids[row][:limit]
            if sampling:
                (text,) = self.texts.read(field, [row])
                sampled = self.vocabulary[field].sample(text, *sampling)
                tokens = np.array(sampled) if len(sampled) <= limit else tokens
            ids[field] = tokens.astype(np.int64)
        if self._tag:
            ids["source"] = np.concatenate([self._tag, ids["source"]])
        return ids


class Corpus:
    """Several parts, end to end. `sampling` is the exponent of subword sampling, if any."""

    def __init__(self, parts: Sequence[Part], sampling: float | None = None) -> None:
        self.parts, self._sampling = parts, sampling
        self.sizes = np.concatenate([p.sizes for p in parts]) if len(parts) > 1 else parts[0].sizes
        self._starts = np.cumsum([0, *(len(part.rows) for part in parts)])

    def __len__(self) -> int:
        return len(self.sizes)

    def _locate(self, index: int) -> tuple[Part, int]:
        number = int(self._starts.searchsorted(index, side="right")) - 1
        part = self.parts[number]
        return part, int(part.rows[index - self._starts[number]])

    def examples(self, indices: Sequence[int] | Array, seed: Sequence[int] = ()) -> list[Example]:
        """With subword sampling, an example's segmentation depends on `seed` and its index."""
        examples = []
        for index in map(int, indices):
            part, row = self._locate(index)
            sampling = None
            if self._sampling is not None and seed:
                sampling = self._sampling, np.random.default_rng([*seed, index])
            examples.append(Example(index, part.ids(row, sampling)))
        return examples

    def texts(self) -> Iterator[dict[str, str]]:
        """Every example's texts as they were read."""
        for part in self.parts:
            columns = [part.texts.read(field, part.rows.tolist()) for field in part.texts.fields]
            for texts in zip(*columns, strict=True):
                yield dict(zip(part.texts.fields, texts, strict=True))

    def origin(self, index: int) -> str:
        part, row = self._locate(index)
        return part.texts.origin(row)
