"""The keys and values of a search so far, stored so that reordering a beam copies none of them.

A sentence's hypotheses have most of their past in common. So they share one table of slots, to
which each step appends a slot for each of them, and a mask says which slots a hypothesis has come
through. Reordering only moves rows of that mask. When the table is full, the slots that no live
hypothesis uses are dropped, which leaves little more than one slot a position.

Many samples of one sentence have little in common, so beyond a few, each gets a table of its own.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_MOST_SHARING = 12
_SPARE_STEPS = 8  # that a table has room for after it has been rebuilt
_FEWEST_TO_COMPACT = 128  # slots; compacting makes the host wait for a GPU


class KVCache:
    def __init__(self, sentences: int, device: torch.device) -> None:
        self._layer = 0  # the next one in this step
        self._is_shared = True
        self._pairs: Tensor | None = None  # [layers, 2, tables, heads, capacity, head_dim]
        self._mask = torch.zeros(sentences, 1, 0, dtype=torch.bool, device=device)
        self._sentences = sentences  # the mask is [tables, hypotheses of each, used slots]

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        """As `Stepper.reorder`."""
        self._sentences = self._sentences if sentences is None else len(sentences)
        width = len(rows) // self._sentences
        self._is_shared &= width <= _MOST_SHARING
        tables = sentences if self._is_shared else rows // self._mask.shape[1]
        mask = self._mask.flatten(0, 1).index_select(0, rows)
        self._mask = mask.unflatten(0, (-1, width if self._is_shared else 1))
        if tables is not None and self._pairs is not None:
            used = mask.shape[1]
            old = self._pairs
            self._pairs = old.new_empty(*old.shape[:2], len(tables), *old.shape[3:])
            self._pairs[..., :used, :] = old[..., :used, :].index_select(2, tables)

    def advance(self) -> None:
        """Begin a step: give each hypothesis a new slot."""
        self._layer = 0
        tables, width, used = self._mask.shape
        if self._pairs is not None and used + width > self._pairs.shape[4]:
            self._rebuild(self._pairs)
        own = torch.eye(width, dtype=torch.bool, device=self._mask.device)
        self._mask = torch.cat([self._mask, own.expand(tables, -1, -1)], 2)

    def _rebuild(self, old: Tensor) -> None:
        _, width, used = self._mask.shape
        pairs = old[..., :used, :]
        if width > 1 and used >= _FEWEST_TO_COMPACT:
            is_live = self._mask.any(1)
            used = int(is_live.sum(1).max())
            order = is_live.logical_not().byte().argsort(dim=1, stable=True)[:, :used]
            self._mask = self._mask.gather(2, order[:, None].expand(-1, width, -1))
            shape = (*pairs.shape[:4], used, pairs.shape[5])
            pairs = pairs.gather(4, order[:, None, :, None].expand(shape))
        capacity = used + max(width * _SPARE_STEPS, used // 2)
        self._pairs = old.new_empty(*old.shape[:4], capacity, old.shape[5])
        self._pairs[..., :used, :] = pairs

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Store the next layer's `[rows, heads, head_dim]`, and return `[rows, dim]`."""
        tables, width, used = self._mask.shape
        q, k, v = (x.unflatten(0, (tables, width)).transpose(1, 2) for x in (q, k, v))
        layer = self._layer
        self._layer += 1
        if self._pairs is None or layer == len(self._pairs):  # in the first step
            new = v.new_empty(1, 2, tables, v.shape[1], width * _SPARE_STEPS, v.shape[3])
            self._pairs = new if self._pairs is None else torch.cat([self._pairs, new])
        keys, values = self._pairs[layer, 0, :, :, :used], self._pairs[layer, 1, :, :, :used]
        keys[:, :, -width:] = k
        values[:, :, -width:] = v
        mixed = F.scaled_dot_product_attention(q, keys, values, self._mask[:, None])
        return mixed.transpose(1, 2).reshape(tables * width, -1)
