"""A field that holds one number."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from seqtrain.data.fields.field_type import Column, FieldType, Origin, Variation
from seqtrain.data.ragged import Array
from seqtrain.data.texts import Texts
from seqtrain.errors import UserError
from seqtrain.vocab.tokenizer import Tokenizer


@dataclass(frozen=True)
class Number(FieldType):
    """A finite number. An `Example` has it as a float32 array of length 1."""

    unit: ClassVar[str] = "number"

    def verify(self, texts: Texts, name: str) -> str:
        _read(texts, name)
        return ""

    def column(self, texts: Texts, name: str, tokenizer: Tokenizer, variation: Variation) -> Column:
        return _Numbers(_read(texts, name))

    def encode(
        self, text: str, tokenizer: Tokenizer, limit: int, origin: Origin
    ) -> tuple[Array, bool]:
        return np.array([_parse(text)], np.float32), False

    def from_python(self, value: Any, name: str) -> str:
        return str(value)

    def describe(self, figures: Mapping[str, Any]) -> Iterator[str]:
        yield next(super().describe(figures))


class _Numbers(Column):
    def __init__(self, numbers: Array) -> None:
        self._numbers = numbers

    def lengths(self) -> Array:
        return np.ones(len(self._numbers), np.int32)

    def get(self, row: int, limit: int, random: np.random.Generator | None) -> Array:
        return self._numbers[row : row + 1].copy()


def _parse(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not abs(number) < float(np.finfo(np.float32).max):
        raise ValueError(f"{text[:20]!r} is not a number")
    return number


def _read(texts: Texts, name: str) -> Array:
    numbers = np.empty(len(texts), np.float32)
    for row, text in enumerate(texts.read(name, range(len(texts)))):
        try:
            numbers[row] = _parse(text)
        except ValueError as error:
            raise UserError(f"{texts.origin(row)}: the {name} {error}.") from None
    return numbers
