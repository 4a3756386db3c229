"""Multi-head attention on packed sequences, in training and in a search."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqtrain.nn.linear import Linear
from seqtrain.nn.packed import Layout
from seqtrain.nn.padded_dropout import keyed_rows
from seqtrain.nn.positions import rotate
from seqtrain.nn.search_step import SearchStep


def attend(q: Tensor, k: Tensor, v: Tensor, queries: Layout, keys: Layout, causal: bool) -> Tensor:
    """`[tokens, heads, head_dim]` in, `[tokens, dim]` out."""
    if q.is_cuda and has_flash(q.device, q.dtype, q.shape[-1]):
        return _attend_flash(q, k, v, queries, keys, causal).flatten(1)
    if q.is_cpu and torch.is_autocast_enabled("cpu"):  # its half-precision kernel is far slower
        with torch.autocast("cpu", enabled=False):
            return attend(q.float(), k.float(), v.float(), queries, keys, causal)
    if queries.bands:
        parts = queries.split(q), keys.split(k), keys.split(v), queries.bands, keys.bands
        return torch.cat([attend(*band, causal) for band in zip(*parts, strict=True)])
    # Padding follows the tokens, so a causal mask hides it too.
    mask = None if causal else keys.mask[:, None, None]
    q, k, v = (x.transpose(1, 2) for x in (queries.pad(q), keys.pad(k), keys.pad(v)))
    mixed = F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal)
    return queries.unpad(mixed.transpose(1, 2)).flatten(1)


def has_flash(device: torch.device, dtype: torch.dtype, head_dim: int) -> bool:
    """torch knows whether this build has the kernel for this card, this type and these heads."""
    heads = torch.empty(1, 1, 1, head_dim, device=device, dtype=dtype)
    asked = torch.backends.cuda.SDPAParams(heads, heads, heads, None, 0.0, False, False)
    aligned = head_dim % 8 == 0 and head_dim <= 128  # packed sequences get no padding
    return aligned and torch.backends.cuda.can_use_flash_attention(asked)


def _attend_flash(
    q: Tensor, k: Tensor, v: Tensor, queries: Layout, keys: Layout, causal: bool
) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn

    spans = queries.offsets, keys.offsets, queries.longest, keys.longest
    # The way to ask for a causal mask differs between releases of torch.
    has_windows = "window_size" in varlen_attn.__code__.co_varnames
    mask: dict[str, Any] = {"window_size": (-1, 0)} if has_windows else {"is_causal": True}
    mixed = varlen_attn(q, k, v, *spans, **(mask if causal else {}))
    assert isinstance(mixed, Tensor)
    return mixed


def _by_own_module(mixer: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    """For `model.attention`: `[sequences, longest, heads, head_dim]` in and out."""
    mask = mask[:, None].expand(len(q), 1, q.shape[1], k.shape[1])
    return mixer(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), mask).transpose(1, 2)


def _keyed(mixer: nn.Module, layout: Layout) -> AbstractContextManager[Any]:
    """torch's dropout in a mixer goes by the key of each sequence's first token."""
    if not mixer.training or layout.keys is None:
        return nullcontext()
    return keyed_rows(layout.keys[layout.offsets[:-1]])


def _earlier(length: int, device: torch.device) -> Tensor:
    return torch.ones(1, length, length, dtype=torch.bool, device=device).tril()


class SelfAttention(nn.Module):
    """`mixer` takes the place of scaled dot-product attention."""

    def __init__(self, dim: int, heads: int, mixer: nn.Module | None = None) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = Linear(dim, 3 * dim, bias=False)
        self.out = Linear(dim, dim, bias=False)
        self.mixer = mixer

    def forward(
        self, x: Tensor, layout: Layout | SearchStep, rotation: Tensor | None, causal: bool
    ) -> Tensor:
        q, k, v = self._project(x, rotation)
        if self.mixer is not None:
            return self.out(self._mixed(self.mixer, (q, k, v), layout, causal).flatten(1))
        if isinstance(layout, SearchStep):
            return self.out(layout.attend_to_past(q, k, v))
        return self.out(attend(q, k, v, layout, layout, causal))

    def _project(self, x: Tensor, rotation: Tensor | None) -> tuple[Tensor, ...]:
        qkv = self.qkv(x).unflatten(1, (3 * self.heads, -1))
        if rotation is None:
            return qkv.chunk(3, 1)
        if torch.compiler.is_compiling():  # one kernel each way, after which `qkv` can be freed
            q, k, v = qkv.unflatten(1, (3, -1)).unbind(1)
            return rotate(q, rotation), rotate(k, rotation), v.contiguous()
        qk, v = qkv.split(2 * self.heads, 1)
        return *rotate(qk, rotation).chunk(2, 1), v

    @staticmethod
    def _mixed(
        mixer: nn.Module, qkv: tuple[Tensor, ...], layout: Layout | SearchStep, causal: bool
    ) -> Tensor:
        if isinstance(layout, SearchStep):
            q, k, v = map(layout.history, qkv)
            return _by_own_module(mixer, q, k, v, _earlier(q.shape[1], q.device))[:, -1]
        q, k, v = map(layout.pad, qkv)
        mask = _earlier(q.shape[1], q.device) if causal else layout.mask[:, None]
        with _keyed(mixer, layout):
            return layout.unpad(_by_own_module(mixer, q, k, v, mask))


class CrossAttention(nn.Module):
    def __init__(self, dim: int, heads: int, mixer: nn.Module | None = None) -> None:
        super().__init__()
        self.heads = heads
        self.q = Linear(dim, dim, bias=False)
        self.kv = Linear(dim, 2 * dim, bias=False)
        self.out = Linear(dim, dim, bias=False)
        self.mixer = mixer

    def _project(self, memory: Tensor) -> Tensor:
        return self.kv(memory).unflatten(1, (2, self.heads, -1))

    def forward(
        self, x: Tensor, layout: Layout | SearchStep, memory: Tensor, memory_layout: Layout
    ) -> Tensor:
        q = self.q(x).unflatten(1, (self.heads, -1))
        if isinstance(layout, SearchStep):
            pairs, mask = layout.projected(lambda: self._project(memory), memory_layout)
            return self.out(self._in_search(q, layout, pairs, mask))
        k, v = self._project(memory).unbind(1)
        if self.mixer is None:
            return self.out(attend(q, k, v, layout, memory_layout, causal=False))
        padded = layout.pad(q), memory_layout.pad(k), memory_layout.pad(v)
        with _keyed(self.mixer, layout):
            mixed = _by_own_module(self.mixer, *padded, memory_layout.mask[:, None])
        return self.out(layout.unpad(mixed).flatten(1))

    def _in_search(self, q: Tensor, step: SearchStep, pairs: Tensor, mask: Tensor) -> Tensor:
        if self.mixer is None:
            return step.attend_to_memory(q, pairs, mask)
        width = len(q) // len(mask)
        k, v = pairs.repeat_interleave(width, 0).unbind(2)
        mask = mask.repeat_interleave(width, 0)[:, None]
        return _by_own_module(self.mixer, step.history(q), k, v, mask)[:, -1].flatten(1)

    def weights(
        self, x: Tensor, layout: Layout, memory: Tensor, memory_layout: Layout
    ) -> Tensor | None:
        """For pictures: `[sentences, longest, longest memory]`, as the mean of the heads."""
        if self.mixer is not None:
            return None
        q = layout.pad(self.q(x).unflatten(1, (self.heads, -1)))
        k = memory_layout.pad(self._project(memory)[:, 0])
        scores = torch.einsum("sqhd,skhd->shqk", q, k) * q.shape[-1] ** -0.5
        return scores.masked_fill(~memory_layout.mask[:, None, None], -torch.inf).softmax(3).mean(1)
