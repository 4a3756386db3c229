"""Shuffle features, so that a model learns what each one does and can combine them anew."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from numpy.random import Generator


@dataclass(frozen=True)
class ShuffleFeatures:
    rate: float
    fields: Sequence[str]

    def __call__(
        self, texts: dict[str, str], random: Generator, draw: Callable[[], dict[str, str]]
    ) -> dict[str, str]:
        if random.random() >= self.rate:
            return texts
        return texts | {name: _shuffled(texts[name], random) for name in self.fields}


def _shuffled(features: str, random: Generator) -> str:
    return ";".join(random.permutation([group for group in _groups(features) if group]))


def _groups(features: str) -> Iterator[str]:
    """What brackets hold stays together and in order, as in `DAT(PL;PSS(1,SG))`."""
    start = depth = 0
    for place, character in enumerate(features):
        depth += (character == "(") - (character == ")")
        if character in ";, " and not depth:
            yield features[start:place]
            start = place + 1
    yield features[start:]
