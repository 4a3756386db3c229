"""A Transformer's search step with a few static shapes, so that a CUDA graph can replay it.

`CachedDecoder` does as little work as it can, and its shapes change at every step. Here a sentence
keeps its rows after it has ended, and the cache doubles when it is full. The step is a function of
tensors alone, which takes the cache and returns the next one.
"""

from collections.abc import Callable, Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from seqtrain.models.transformer import CachedDecoder
from seqtrain.nn.buckets import power_of_two
from seqtrain.nn.loss import log_probs_of
from seqtrain.nn.packed import Layout, Packed
from seqtrain.nn.search_step import SearchStep

_FIRST_CAPACITY = 32
Projection = tuple[Tensor, Tensor]  # a memory's padded keys and values, and their mask


class _StaticStep(SearchStep):
    """`past` is `[layers, 2, rows, heads, capacity, head_dim]`, or None in the first step."""

    def __init__(
        self, position: Tensor, past: Tensor | None, projections: Sequence[Projection]
    ) -> None:
        self.positions = position
        self.past = past
        self.written: list[Tensor] = []
        self.projections = list(projections)
        self._projections_used = 0

    def attend_to_past(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        pairs = torch.stack([k, v])[:, :, :, None]
        capacity = _FIRST_CAPACITY if self.past is None else self.past.shape[4]
        places = torch.arange(capacity, device=q.device)
        earlier = 0.0 if self.past is None else self.past[len(self.written)]
        pairs = torch.where((places == self.positions)[:, None], pairs, earlier)
        self.written.append(pairs)
        mask = (places <= self.positions)[None]
        return F.scaled_dot_product_attention(q[:, :, None], pairs[0], pairs[1], mask).flatten(1)


def advance(
    decode: Callable[..., Tensor],
    tokens: Tensor,
    position: Tensor,
    past: Tensor,
    projections: Sequence[Projection],
    memories: int,
) -> tuple[Tensor, Tensor]:
    """Return the states of these tokens, and the cache with them in it."""
    step = _StaticStep(position, past, projections)
    states = decode(Packed(tokens, cast(Layout, step)), *[(None, None)] * memories)
    return states, torch.stack(step.written)


class StaticDecoder:
    """`advance` is this module's, compiled. The first step projects the memories without it."""

    def __init__(self, plain: CachedDecoder, advance: Callable[..., tuple[Tensor, Tensor]]) -> None:
        self._plain = plain
        self._advance = advance
        sentences = len(plain.memories[0][1].sizes)
        self._room = power_of_two(sentences, least=2)
        self._places = torch.arange(sentences, device=plain.weight.device)  # of open sentences
        self._parents = self._places  # for each open hypothesis, its row in the cache
        self._position = self._places.new_zeros(1)
        self._steps = 0
        self._past: Tensor | None = None
        self._projections: list[Projection] = []

    @torch.no_grad()
    def step(self, tokens: Tensor) -> Tensor:
        states = self._first(tokens) if self._past is None else self._next(tokens, self._past)
        self._position = self._position + 1
        self._steps += 1
        return log_probs_of(states, self._plain.weight).unflatten(0, tokens.shape)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._parents = self._parents[rows]
        if sentences is not None:
            self._places = self._places[sentences]

    def _first(self, tokens: Tensor) -> Tensor:
        step = _StaticStep(self._position, None, [])
        newest = Packed(tokens.flatten(), cast(Layout, step))
        states = self._plain.decode(newest, *self._plain.memories)
        self._past = torch.stack(step.written)
        self._projections = [self._filled(*projection) for projection in step.projections]
        return states

    def _filled(self, pairs: Tensor, mask: Tensor) -> Projection:
        rows = self._room - len(mask)
        columns = power_of_two(mask.shape[1]) - mask.shape[1]
        mask = F.pad(F.pad(mask, (0, columns)), (0, 0, 0, rows), value=True)
        return F.pad(pairs, (0, 0, 0, 0, 0, 0, 0, columns, 0, rows)), mask

    def _next(self, tokens: Tensor, past: Tensor) -> Tensor:
        width = tokens.shape[1]
        rows = (self._places[:, None] * width + torch.arange(width, device=tokens.device)).flatten()
        empty = rows.new_zeros(self._room * width)
        # This copy also takes the cache out of the memory that the next replay overwrites.
        past = past.index_select(2, empty.index_copy(0, rows, self._parents))
        if self._steps == past.shape[4]:
            past = F.pad(past, (0, 0, 0, self._steps))
        states, self._past = self._advance(
            self._plain.decode,
            empty.index_copy(0, rows, tokens.flatten()),
            self._position,
            past,
            self._projections,
            len(self._plain.memories),
        )
        self._parents = rows
        return states[rows]
