"""Dropout whose masks depend on the example, and never on the rank or the micro-batch.

Drawing a mask from a generator would tie it to whatever else is in the batch. Instead there is
one fixed pool of random bits, and each token's mask is a window of it. The window starts at the
sum of two numbers:

- the token's key, a hash of (seed, update, example, position) that its `Layout` holds;
- a shift for each use of dropout, which goes by how many uses the forward pass has had so far.

So the same example meets the same masks in any micro-batch, two passes over it in one `forward`
meet different ones, and a mask costs a copy in place of random numbers.
"""

import functools
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from seqtrain.nn.packed import KEYS, Layout

_SHIFT_STEP = 162_013  # the golden section of KEYS, which spreads any number of shifts evenly
_USES_IN_A_PASS = 4099


@dataclass
class _ForwardPass:
    uses: int = 0
    interceptor: AbstractContextManager[Any] = field(default_factory=nullcontext)


_current = ContextVar("forward pass", default=_ForwardPass())  # noqa: B039 (counts outside a run)


@contextmanager
def _continuing(state: _ForwardPass) -> Iterator[None]:
    token = _current.set(state)
    try:
        yield
    finally:
        _current.reset(token)


def forward_pass(number: int) -> AbstractContextManager[None]:
    """Begin a forward pass. Those with the same number give an example the same masks."""
    return _continuing(_ForwardPass(number * _USES_IN_A_PASS))


def uncounted() -> AbstractContextManager[None]:
    """For the body of a loop whose length depends on the batch: its uses shift no later mask."""
    return _continuing(replace(_current.get()))


@contextmanager
def intercepting(interceptor: AbstractContextManager[Any]) -> Iterator[None]:
    """Enter a context that redirects torch's own dropout, in such a way that `Replay` does too."""
    state = _current.get()
    outer = state.interceptor
    state.interceptor = interceptor
    try:
        with interceptor:
            yield
    finally:
        state.interceptor = outer


class Replay(ExitStack):
    """A context for recomputation: it repeats the masks that follow the moment of its making."""

    def __init__(self) -> None:
        super().__init__()
        self._state = replace(_current.get())

    def __enter__(self) -> Self:
        self.enter_context(_continuing(replace(self._state)))
        self.enter_context(self._state.interceptor)
        return self


@dataclass
class _Traced:
    """What compiled code knows of the forward pass.

    It cannot read a `ContextVar`, and each value of a plain number would need a graph of its own.
    So the uses before a layer are a tensor, and only those within it are counted.
    """

    earlier_uses: Tensor | None = None
    levels: Tensor | None = None
    uses: int = 0


_traced = _Traced()


@contextmanager
def traceable(device: torch.device) -> Iterator[None]:
    """Around a call of compiled code. Its masks are the same, and equal layers share a graph."""
    state = _current.get()
    _traced.earlier_uses = _number(state.uses, device)
    _traced.levels = _levels(device)
    _traced.uses = 0
    try:
        yield
    finally:
        _traced.levels = None
    state.uses += _traced.uses


@functools.lru_cache(_USES_IN_A_PASS)
def _number(value: int, device: torch.device) -> Tensor:
    return torch.full((), value, device=device)


@functools.cache
def _levels(device: torch.device) -> Tensor:
    """Random int32. There is room for a key, a shift and a window of up to `KEYS` each."""
    unsigned = np.random.SFC64(0).random_raw(3 * KEYS // 2).view(np.uint32)
    return torch.from_numpy((unsigned - np.uint32(2**31)).view(np.int32)).to(device)


def _is_kept(levels: Tensor, p: float) -> Tensor:
    return levels >= math.ceil(p * 2**32) - 2**31


@functools.lru_cache(16)
def _pool(p: float, device: torch.device) -> Tensor:
    return _is_kept(_levels(device), p)


def _next_mask(keys: Tensor, width: int, p: float) -> Tensor:
    """`[*keys.shape, width]`"""
    state = _current.get()
    state.uses += 1
    windows = _pool(p, keys.device)[state.uses * _SHIFT_STEP % KEYS :].unfold(0, width, 1)
    return windows.index_select(0, keys.flatten()).view(*keys.shape, width)


def _next_traced_mask(keys: Tensor, width: int, p: float) -> Tensor:
    assert _traced.earlier_uses is not None and _traced.levels is not None
    _traced.uses += 1
    shift = (_traced.earlier_uses + _traced.uses) * _SHIFT_STEP % KEYS
    places = (keys + shift)[..., None] + torch.arange(width, device=keys.device)
    return _is_kept(_traced.levels[places], p)


class _Masked(torch.autograd.Function):
    """`residual + x * mask * scale`. It keeps one byte an element for the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, residual: Tensor | None, mask: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(mask)
        ctx.scale = scale
        if residual is None:
            return _masked(x, mask, scale)
        with torch.autocast(x.device.type, enabled=False):  # the kernel widens `x` by itself
            return torch.addcmul(residual, x, mask.view(torch.uint8), value=scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        (mask,) = ctx.saved_tensors
        return _masked(grad, mask, ctx.scale), grad if ctx.needs_input_grad[1] else None, None, None


def _masked(x: Tensor, mask: Tensor, scale: float) -> Tensor:
    if x.is_cuda:
        return torch.ops.aten.native_dropout_backward(x, mask, scale)  # the product, in one kernel
    return mask.view(torch.uint8).to(x.dtype).mul_(scale).mul_(x)  # a CPU converts bools slowly


def dropout(x: Tensor, keys: Tensor, p: float, residual: Tensor | None = None) -> Tensor:
    """Drop a share `p` of `x`, whose rows have these keys, and add any `residual`."""
    scale = 1 / (1 - p)
    if _traced.levels is None:
        return _Masked.apply(x, residual, _next_mask(keys, x.shape[-1], p), scale)
    kept = x * _next_traced_mask(keys, x.shape[-1], p)
    return kept * scale if residual is None else residual.add(kept, alpha=scale)


class Dropout(nn.Module):
    """Dropout that gives an example the same masks on any number of devices.

    One module can serve any number of places. A forward pass has to use dropout equally often for
    every micro-batch, so for a loop over positions make the masks before it, from a tensor of ones.

    Args:
        p: The share of values to drop in training.
    """

    def __init__(self, p: float) -> None:
        super().__init__()
        if not 0 <= p < 1:
            raise ValueError(f"the dropout rate must be at least 0 and below 1, not {p}")
        self.p = p

    def forward(self, x: Tensor, layout: Layout, residual: Tensor | None = None) -> Tensor:
        """Return `dropout(x)`, plus `residual` if there is one.

        Args:
            x: `[tokens, dim]`, or padded as `[sequences, longest, dim]`.
            layout: That of the `Packed` whose tokens these are.
            residual: A tensor of the same shape to add, which saves a pass over it.
        """
        if not (self.training and self.p):
            return x if residual is None else residual + x
        if layout.keys is None:
            raise ValueError("Dropout needs Packed.of(sequences, [e.seed for e in examples])")
        keys = layout.keys if x.ndim == 2 else layout.pad(layout.keys)
        return dropout(x, keys, self.p, residual)
