"""Fill a batch up to one of a few shapes, since a CUDA graph replays only the shape that it saw.

The filling is further sequences. No layer mixes sequences, and their states are cut off before the
loss, so they change no state, gradient or dropout mask of a real token.
"""

from collections.abc import Callable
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
    """A shape that sources and targets share, so that there are few."""

    sequences: int
    longest: int
    tokens: int

    @classmethod
    def of(cls, *layouts: Layout) -> "Bucket":
        """It has room for one filler of the full length, and for a token in each of the others."""
        real = len(layouts[0].sizes)
        totals = [len(layout.slots) for layout in layouts]
        longest = power_of_two(max(layout.longest for layout in layouts))
        sequences = power_of_two(real + 1)
        while True:
            needed = max(totals) + longest + sequences - real - 1
            step = power_of_two(needed) // (2 * _TOKEN_STEPS)
            tokens = -(-needed // step) * step
            if tokens - min(totals) <= (sequences - real) * longest:
                return cls(sequences, longest, tokens)
            sequences *= 2

    def filled(self, text: Packed) -> Packed:
        sizes = text.layout.sizes
        fillers = self.sequences - len(sizes)
        missing = self.tokens - len(text.ids)
        # Each filler has one token, and they take the rest in turn.
        rest = missing - fillers - (self.longest - 1) * np.arange(fillers)
        lengths = np.append(sizes, 1 + rest.clip(0, self.longest - 1))
        seeds = text.layout.seeds
        layout = Layout.of(lengths, None if seeds is None else np.pad(seeds, (0, fillers)))
        return Packed(F.pad(text.ids, (0, missing)), to_device(layout, text.ids.device))


def in_buckets(forward: Callable[[Packed, Packed], Tensor]) -> Callable[[Packed, Packed], Tensor]:
    """`forward` returns a row for each target token."""

    def padded(source: Packed, target: Packed) -> Tensor:
        bucket = Bucket.of(source.layout, target.layout)
        return forward(bucket.filled(source), bucket.filled(target))[: len(target.ids)]

    return padded
