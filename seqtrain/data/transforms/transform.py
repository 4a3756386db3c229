"""What a transform is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from seqtrain.data.transforms.lexicon import Lexicon

Pair = tuple[str, str]  # a source and its target
Draw = Callable[[], Pair]


class Transform(Protocol):
    """A function that changes a training example each time it is drawn.

    It has to take all its randomness from `random`, which makes it the same on any number of
    devices and after a resume. It runs ahead of training, on another thread.
    """

    def __call__(
        self,
        texts: dict[str, str],
        random: np.random.Generator,
        draw: Callable[[], dict[str, str]],
    ) -> dict[str, str]:
        """Return the example's fields as they are to be trained on.

        Args:
            texts: Its fields as they were read, or as the transform before has left them.
            random: A generator that depends on the seed, the update and the example alone.
            draw: Returns the fields of another example of the same corpus, chosen by `random`.
        """


@dataclass(frozen=True)
class PairTransform:
    """A transform that changes the first source and the target of this share of the examples."""

    rate: float
    lexicon: Lexicon

    def change(self, source: str, target: str, random: np.random.Generator, draw: Draw) -> Pair:
        raise NotImplementedError

    def __call__(
        self,
        texts: dict[str, str],
        random: np.random.Generator,
        draw: Callable[[], dict[str, str]],
    ) -> dict[str, str]:
        if random.random() >= self.rate:
            return texts
        changed = self.change(*_pair(texts), random, lambda: _pair(draw()))
        return texts | dict(zip((next(iter(texts)), "target"), changed, strict=True))


def _pair(texts: dict[str, str]) -> Pair:
    return next(iter(texts.values())), texts["target"]
