"""Shuffle features, so that a model learns what each one does and can combine them anew."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from numpy.random import Generator

from seqtrain.data.fields.features import feature_groups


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
    return ";".join(random.permutation(feature_groups(features)))
