"""Sequences laid end to end, so that no layer computes on padding."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from seqtrain.data.ragged import Array

Hashes = TypeVar("Hashes", Array, Tensor)
KEYS = 1 << 18  # how many different keys a token can have
_BAND_ENDS = (0.08, 0.3, 0.65)  # shares of the sequences; the longest differ most
_FEWEST_FOR_BANDS = 32


def mix(values: Hashes) -> Hashes:
    """Hash int64 values, with the finaliser of SplitMix64."""
    values = values + (0x9E3779B97F4A7C15 - 2**64)
    values = _folded(values, 30) * (0xBF58476D1CE4E5B9 - 2**64)
    values = _folded(values, 27) * (0x94D049BB133111EB - 2**64)
    return _folded(values, 31)


def _folded(values: Hashes, bits: int) -> Hashes:
    """`values ^ (values >> bits)`, as if they had no sign. torch cannot compute with uint64."""
    return values ^ ((values >> bits) & (2 ** (64 - bits) - 1))


def signed(numbers: ArrayLike) -> Array:
    """Numbers below 2^64, as int64 with the same bits."""
    return np.array(numbers, np.uint64).view(np.int64)


def keys_of(hashes: Tensor) -> Tensor:
    return hashes & (KEYS - 1)


@dataclass(frozen=True)
class Layout:
    """Where each sequence lies in a `[tokens, ...]` tensor."""

    longest: int
    sizes: Array  # `lengths`, on the host
    lengths: Tensor  # [sequences]
    offsets: Tensor  # [sequences + 1], int32
    positions: Tensor  # [tokens]: each token's place in its sequence
    slots: Tensor  # [tokens]: each token's place in the flattened padded block
    mask: Tensor  # [sequences, longest]: true where there is a token
    # Consecutive parts, which need less padding than the whole. A GPU prefers fewer kernels.
    bands: tuple["Layout", ...] = field(default=(), metadata={"cpu_only": True})
    seeds: Array | None = None  # [sequences]: of each one's example
    keys: Tensor | None = None  # [tokens]: what dropout makes each token's masks from

    @classmethod
    def of(cls, lengths: ArrayLike, seeds: ArrayLike | None = None) -> "Layout":
        """Micro-batches come longest first, so a band holds sequences of similar length.

        Bands depend only on the number of sequences, so those of a source and its target match.
        """
        sizes = np.array(lengths, np.int64)
        bands: tuple[Layout, ...] = ()
        if len(sizes) >= _FEWEST_FOR_BANDS:
            parts = np.split(sizes, [round(end * len(sizes)) for end in _BAND_ENDS])
            bands = tuple(map(cls._of, parts))
        layout = cls._of(sizes, bands)
        if seeds is None:
            return layout
        numbers = np.array(seeds, np.uint64)
        hashes = mix(mix(signed(numbers)).repeat(sizes) + layout.positions.numpy())
        return replace(layout, seeds=numbers, keys=keys_of(torch.from_numpy(hashes)))

    @classmethod
    def _of(cls, sizes: np.ndarray, bands: tuple["Layout", ...] = ()) -> "Layout":
        mask = np.arange(sizes.max()) < sizes[:, None]
        slots = np.flatnonzero(mask)
        offsets = np.append(0, sizes.cumsum()).astype(np.int32)
        tensor = torch.from_numpy
        positions = tensor(slots % sizes.max())
        tensors = tensor(sizes), tensor(offsets), positions, tensor(slots), tensor(mask)
        return cls(mask.shape[1], sizes, *tensors, bands)

    def split(self, packed: Tensor) -> tuple[Tensor, ...]:
        """The tokens of each band."""
        return packed.split([len(band.slots) for band in self.bands])

    def pad(self, packed: Tensor) -> Tensor:
        """`[tokens, ...]` to `[sequences, longest, ...]`, filled up with zeros."""
        block = packed.new_zeros(self.mask.numel(), *packed.shape[1:])
        return block.index_copy_(0, self.slots, packed).unflatten(0, self.mask.shape)

    def unpad(self, padded: Tensor) -> Tensor:
        """`[sequences, longest, ...]` to `[tokens, ...]`."""
        return padded.flatten(0, 1).index_select(0, self.slots)


@dataclass(frozen=True)
class Packed:
    """The token ids of several sequences, end to end and without padding.

    Attributes:
        ids: All tokens, as `[tokens]`.
        layout: Where each sequence lies. It has `lengths`, `offsets`, `positions` and `mask`, and
            its `pad` and `unpad` convert between `[tokens, ...]` and `[sequences, longest, ...]`.
    """

    ids: Tensor  # [tokens]
    layout: Layout

    @classmethod
    def of(cls, sequences: Sequence[ArrayLike], seeds: Sequence[int] | None = None) -> Self:
        """Lay sequences of ids end to end.

        Args:
            sequences: The ids of each sequence.
            seeds: Each one's `Example.seed`. Only `Dropout` needs them.
        """
        arrays = [np.asarray(sequence, np.int64) for sequence in sequences]
        layout = Layout.of([len(array) for array in arrays], seeds)
        return cls(torch.from_numpy(np.concatenate(arrays)), layout)

    def padded(self) -> Tensor:
        """The ids as `[sequences, longest]`. `layout.mask` tells tokens from padding."""
        return self.layout.pad(self.ids)
