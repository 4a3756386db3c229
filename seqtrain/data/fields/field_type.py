"""What every type of field offers, and the fields that an example has."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from seqtrain.data.ragged import Array
from seqtrain.data.strings import checked_string, normalize
from seqtrain.data.texts import Texts
from seqtrain.vocab.tokenizer import Tokenizer

RESERVED = ("target", "prefix", "score")  # names that are never an input's


@dataclass(frozen=True)
class Variation:
    """How an example differs each time it is drawn for training."""

    sampling: float | None = None  # the exponent of subword sampling
    speeds: Sequence[float] = ()

    def __bool__(self) -> bool:
        return bool(self.sampling or self.speeds)


@dataclass(frozen=True)
class Origin:
    """Where a value that names a file is looked for."""

    listing: Path | None = None  # the file that the value stands in
    audio_dir: str | None = None


class Column:
    """One field of a corpus, encoded."""

    special_tokens: ClassVar[int] = 0  # that a model adds to each value

    def lengths(self) -> Array:
        raise NotImplementedError

    def get(self, row: int, limit: int, random: np.random.Generator | None) -> Array:
        """Return a row's value, cut to the limit. With `random`, it may be varied."""
        raise NotImplementedError

    def cut_lengths(self, limit: int) -> tuple[Array, Array]:
        """Return each row's length under a limit, and whether the limit cuts it."""
        lengths = self.lengths()
        long = lengths > limit
        return lengths.clip(max=limit, out=lengths), long

    def flaws(self, labels: Mapping[str, "Column"]) -> dict[str, Array]:
        """Return the rows that cannot be trained on with these labels, by the reason."""
        return {}

    def values(self, row: int) -> Array:
        """Return a row's value as it is."""
        return self.get(row, np.iinfo(np.int32).max, None)

    def unknowns(self, rows: Array) -> tuple[int, list[tuple[str, int]]]:
        """Return how many tokens of these rows the vocabulary lacks, and the commonest."""
        return 0, []

    def warnings(self, rows: Array, is_label: bool) -> Iterator[str]:
        """Yield what the user should know before these rows are trained on."""
        return iter(())


@dataclass(frozen=True)
class FieldType:
    """How one kind of value is read, encoded, limited and reported.

    Attributes:
        required: Whether an example with this input blank is dropped from training, even if it has
            other inputs.
        may_be_silent: Whether a blank label is the right output for some values of this input.
    """

    required: bool = False
    may_be_silent: bool = False

    unit: ClassVar[str] = "token"
    training_limit: ClassVar[int] = 256  # the default of `data.max_length`
    input_limit: ClassVar[int] = 1024  # the least that `decode.max_input_length=auto` becomes
    is_text: ClassVar[bool] = False  # whether it goes through a tokenizer
    is_plain_text: ClassVar[bool] = False  # and holds one text, whose length can be compared
    is_path: ClassVar[bool] = False
    holds_messages: ClassVar[bool] = False

    def verify(self, texts: Texts, name: str) -> str:
        """Refuse bad values. Return a fingerprint of whatever they refer to outside their file."""
        return ""

    def column(self, texts: Texts, name: str, tokenizer: Tokenizer, variation: Variation) -> Column:
        raise NotImplementedError

    def encode(
        self, text: str, tokenizer: Tokenizer, limit: int, origin: Origin
    ) -> tuple[Array, bool]:
        """Encode one input. Also return whether it was cut.

        A bad value is a `ValueError`.
        """
        raise NotImplementedError

    def normalize(self, text: str) -> str:
        return normalize(text)

    def from_python(self, value: Any, name: str) -> str:
        """Return a value that a program has passed, as it would stand in a file."""
        return checked_string(value, name)

    def vocabulary_texts(self, texts: Iterable[str]) -> Iterable[str]:
        """Return what a tokenizer learns from these values."""
        return ()

    def is_value(self, path: Path) -> bool:
        """Whether a file is itself one input, and not a list of them."""
        return False

    def weight(self, text: str) -> int:
        """About how many characters' worth of memory one input takes."""
        return len(text)

    def describe(self, figures: Mapping[str, Any]) -> Iterator[str]:
        """Yield the parts of this field's line in the report."""
        lengths = figures["lengths"]
        yield f"{figures['tokens']:,} {self.unit}{'' if figures['tokens'] == 1 else 's'}"
        yield (
            f"length median {lengths['p50']}, 99% {lengths['p99']}, longest {lengths['max']:,} "
            f"(limit {figures['max_length']:,})"
        )


@dataclass(frozen=True)
class FieldSet:
    """An example's fields by name. Inputs use the source tokenizer, and labels the target's."""

    inputs: Mapping[str, FieldType]
    labels: Mapping[str, FieldType]

    @property
    def types(self) -> dict[str, FieldType]:
        return {**self.inputs, **self.labels}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.types)

    @property
    def is_text_pair(self) -> bool:
        """Whether an example is one source text and one target text."""
        is_plain = all(field.is_plain_text for field in self.types.values())
        return is_plain and len(self.inputs) == 1 and list(self.labels) == ["target"]

    def side(self, name: str) -> str:
        return "source" if name in self.inputs else "target"
