"""Sequences laid end to end, so that no layer computes on padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

_BAND_ENDS = (0.08, 0.3, 0.65)  # shares of the sequences; the longest differ most
_FEWEST_FOR_BANDS = 32


@dataclass(frozen=True)
class Layout:
    """Where each sequence lies in a `[tokens, ...]` tensor."""

    lengths: Tensor  # [sequences]
    offsets: Tensor  # [sequences + 1], int32
    positions: Tensor  # [tokens]: each token's place in its sequence
    slots: Tensor  # [tokens]: each token's place in the flattened padded block
    mask: Tensor  # [sequences, longest]: true where there is a token
    bands: tuple["Layout", ...] = ()  # consecutive parts, which need less padding than the whole

    @classmethod
    def of(cls, lengths: Sequence[int]) -> "Layout":
        """Micro-batches come longest first, so a band holds sequences of similar length.

        Bands depend only on the number of sequences, so those of a source and its target match.
        """
        sizes = np.array(lengths, np.int64)
        if len(sizes) < _FEWEST_FOR_BANDS:
            return cls._of(sizes)
        parts = np.split(sizes, [round(end * len(sizes)) for end in _BAND_ENDS])
        return cls._of(sizes, tuple(map(cls._of, parts)))

    @classmethod
    def _of(cls, sizes: np.ndarray, bands: tuple["Layout", ...] = ()) -> "Layout":
        mask = np.arange(sizes.max()) < sizes[:, None]
        slots = np.flatnonzero(mask)
        offsets = np.append(0, sizes.cumsum()).astype(np.int32)
        tensor = torch.from_numpy
        positions = tensor(slots % sizes.max())
        return cls(tensor(sizes), tensor(offsets), positions, tensor(slots), tensor(mask), bands)

    def split(self, packed: Tensor) -> tuple[Tensor, ...]:
        """The tokens of each band."""
        return packed.split([len(band.slots) for band in self.bands])

    @property
    def longest(self) -> int:
        return self.mask.shape[1]

    def pad(self, packed: Tensor) -> Tensor:
        """`[tokens, ...]` to `[sequences, longest, ...]`, filled up with zeros."""
        block = packed.new_zeros(self.mask.numel(), *packed.shape[1:])
        return block.index_copy_(0, self.slots, packed).unflatten(0, self.mask.shape)

    def unpad(self, padded: Tensor) -> Tensor:
        """`[sequences, longest, ...]` to `[tokens, ...]`."""
        return padded.flatten(0, 1).index_select(0, self.slots)


@dataclass(frozen=True)
class Packed:
    """The token ids of several sequences."""

    ids: Tensor  # [tokens]
    layout: Layout

    @classmethod
    def of(cls, sequences: Sequence[ArrayLike]) -> Self:
        arrays = [np.asarray(sequence, np.int64) for sequence in sequences]
        return cls(torch.from_numpy(np.concatenate(arrays)), Layout.of([len(a) for a in arrays]))

    def padded(self) -> Tensor:
        """The ids as `[sequences, longest]`. `layout.mask` tells tokens from padding."""
        return self.layout.pad(self.ids)
