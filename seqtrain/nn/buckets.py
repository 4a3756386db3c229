"""Fill a batch up to one of a few shapes, since a CUDA graph replays only the shape that it saw.

The filling is further sequences. No layer mixes sequences, and their states are cut off before the
loss, so they change no state, gradient or dropout mask of a real token.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from seqtrain.nn.packed import Layout, Packed
from seqtrain.nn.transfer import to_device

_LEAST = 32
_TOKEN_STEPS = 4  # buckets between two powers of two


def power_of_two(number: int, least: int = _LEAST) -> int:
    """The lowest that is no less."""
    return max(least, 1 << (number - 1).bit_length())


@dataclass(frozen=True)
class Bucket:
    sequences: int
    longest: int
    tokens: int

    @classmethod
    def of(cls, layouts: Sequence[Layout], sequences: int) -> "Bucket":
        """It has room for one filler of the full length, and for a token in each of the others."""
        longest = power_of_two(max(layout.longest for layout in layouts))
        fillers = sequences - len(layouts[0].sizes)
        needed = max(len(layout.slots) for layout in layouts) + longest + fillers - 1
        step = power_of_two(needed) // (2 * _TOKEN_STEPS)
        return cls(sequences, longest, -(-needed // step) * step)

    def can_fill(self, layout: Layout) -> bool:
        return (
            self.tokens - len(layout.slots) <= (self.sequences - len(layout.sizes)) * self.longest
        )

    def filled(self, text: Packed) -> Packed:
        sizes = text.layout.sizes
        fillers = self.sequences - len(sizes)
        missing = self.tokens - len(text.ids)
        # Each filler has one token, and they take the rest in turn.
        rest = missing - fillers - (self.longest - 1) * np.arange(fillers)
        lengths = np.append(sizes, 1 + rest.clip(0, self.longest - 1))
        seeds = text.layout.seeds
        layout = Layout.of(lengths, None if seeds is None else np.pad(seeds, (0, fillers)))
        layout.positions[len(text.ids) :] = 0  # a table of positions may end before `longest`
        return Packed(F.pad(text.ids, (0, missing)), to_device(layout, text.ids.device))


def buckets_of(source: Layout, target: Layout) -> list[Bucket]:
    """Sides of similar size share their shape, so that there are fewer."""
    shorter, longer = sorted(len(side.slots) for side in (source, target))
    groups = [[source, target]] * 2 if longer <= 2 * shorter else [[source], [target]]
    sequences = power_of_two(len(source.sizes) + 1)
    while True:
        buckets = [Bucket.of(group, sequences) for group in groups]
        if all(map(Bucket.can_fill, buckets, (source, target))):
            return buckets
        sequences *= 2


def in_buckets(forward: Callable[[Packed, Packed], Tensor]) -> Callable[[Packed, Packed], Tensor]:
    """`forward` returns a row for each target token."""

    def padded(source: Packed, target: Packed) -> Tensor:
        filled = map(Bucket.filled, buckets_of(source.layout, target.layout), (source, target))
        return forward(*filled)[: len(target.ids)]

    return padded
