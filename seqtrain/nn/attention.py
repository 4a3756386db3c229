"""Multi-head attention on packed sequences, and one step of it for decoding."""

import functools
import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqtrain.nn.kv_cache import KVCache
from seqtrain.nn.linear import Linear
from seqtrain.nn.packed import Layout
from seqtrain.nn.positions import rotate


def attend(q: Tensor, k: Tensor, v: Tensor, queries: Layout, keys: Layout, causal: bool) -> Tensor:
    """`[tokens, heads, head_dim]` in, `[tokens, dim]` out."""
    if q.is_cuda and _flash_fits(q):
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


def _flash_fits(q: Tensor) -> bool:
    """torch knows whether this build has the kernel for this card, this type and these heads."""
    heads = q.transpose(0, 1)[None]
    asked = torch.backends.cuda.SDPAParams(heads, heads, heads, None, 0.0, False, False)
    aligned = q.shape[-1] % 8 == 0 and q.shape[-1] <= 128  # packed sequences get no padding
    return aligned and torch.backends.cuda.can_use_flash_attention(asked)


@functools.cache
def _causal_arguments() -> dict[str, Any]:
    """The way to ask for a causal mask differs between releases of torch."""
    from torch.nn.attention.varlen import varlen_attn

    windowed = "window_size" in inspect.signature(varlen_attn).parameters
    return {"window_size": (-1, 0)} if windowed else {"is_causal": True}


def _attend_flash(
    q: Tensor, k: Tensor, v: Tensor, queries: Layout, keys: Layout, causal: bool
) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn

    spans = queries.offsets, keys.offsets, queries.longest, keys.longest
    mixed = varlen_attn(q, k, v, *spans, **(_causal_arguments() if causal else {}))
    assert isinstance(mixed, Tensor)
    return mixed


class SelfAttention(nn.Module):
    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = Linear(dim, 3 * dim, bias=False)
        self.out = Linear(dim, dim, bias=False)

    def _project(self, x: Tensor, rotation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        qk, v = self.qkv(x).unflatten(1, (3 * self.heads, -1)).split(2 * self.heads, 1)
        q, k = rotate(qk, rotation).chunk(2, 1)
        return q, k, v

    def forward(self, x: Tensor, layout: Layout, rotation: Tensor, causal: bool) -> Tensor:
        return self.out(attend(*self._project(x, rotation), layout, layout, causal))

    def step(self, x: Tensor, rotation: Tensor, cache: KVCache, layer: int) -> Tensor:
        """`x` is `[rows, dim]`: the newest token of each hypothesis."""
        return self.out(cache.attend(layer, *self._project(x, rotation)))


class CrossAttention(nn.Module):
    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q = Linear(dim, dim, bias=False)
        self.kv = Linear(dim, 2 * dim, bias=False)
        self.out = Linear(dim, dim, bias=False)

    def _project(self, memory: Tensor) -> Tensor:
        return self.kv(memory).unflatten(1, (2, self.heads, -1))

    def forward(self, x: Tensor, layout: Layout, memory: Tensor, memory_layout: Layout) -> Tensor:
        q = self.q(x).unflatten(1, (self.heads, -1))
        k, v = self._project(memory).unbind(1)
        return self.out(attend(q, k, v, layout, memory_layout, causal=False))

    def weights(self, x: Tensor, layout: Layout, memory: Tensor, memory_layout: Layout) -> Tensor:
        """For pictures: `[sentences, longest, longest memory]`, as the mean of the heads."""
        q = layout.pad(self.q(x).unflatten(1, (self.heads, -1)))
        k = memory_layout.pad(self._project(memory)[:, 0])
        scores = torch.einsum("sqhd,skhd->shqk", q, k) * q.shape[-1] ** -0.5
        return scores.masked_fill(~memory_layout.mask[:, None, None], -torch.inf).softmax(3).mean(1)

    def start(self, memory: Tensor, layout: Layout) -> Tensor:
        """The keys and values, as `[sentences, longest, 2, heads, head_dim]`."""
        return layout.pad(self._project(memory))

    def step(self, x: Tensor, pairs: Tensor, mask: Tensor) -> Tensor:
        """A sentence's hypotheses share its memory, so they act as its queries."""
        keys, values = pairs.permute(2, 0, 3, 1, 4)
        q = self.q(x).view(len(mask), -1, self.heads, keys.shape[-1]).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(q, keys, values, mask[:, None, None])
        return self.out(mixed.transpose(1, 2).reshape(len(x), -1))
