"""Multi-head attention on packed sequences, and one step of it for decoding."""

import functools
import inspect
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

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
    half = q.dtype in (torch.bfloat16, torch.float16)
    aligned = q.shape[-1] % 8 == 0 and q.shape[-1] <= 128
    return half and aligned and torch.cuda.get_device_properties(q.device).major >= 8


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


@dataclass
class Cache:
    """Keys and values as `[rows, heads, length, head_dim]`."""

    keys: Tensor | None = None
    values: Tensor | None = None

    def append(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if self.keys is not None and self.values is not None:
            keys, values = torch.cat([self.keys, keys], 2), torch.cat([self.values, values], 2)
        self.keys, self.values = keys, values
        return keys, values

    def select(self, rows: Tensor) -> None:
        if self.keys is not None and self.values is not None:
            self.keys, self.values = (
                self.keys.index_select(0, rows),
                self.values.index_select(0, rows),
            )


class SelfAttention(nn.Module):
    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = Linear(dim, 3 * dim, bias=False)
        self.out = Linear(dim, dim, bias=False)

    def _project(self, x: Tensor, rotation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = self.qkv(x).unflatten(1, (3, self.heads, -1)).unbind(1)
        return rotate(q, rotation), rotate(k, rotation), v

    def forward(self, x: Tensor, layout: Layout, rotation: Tensor, causal: bool) -> Tensor:
        return self.out(attend(*self._project(x, rotation), layout, layout, causal))

    def step(self, x: Tensor, rotation: Tensor, cache: Cache) -> Tensor:
        """`x` is `[rows, dim]`: the newest token of each hypothesis."""
        q, k, v = (part[:, :, None] for part in self._project(x, rotation))
        return self.out(F.scaled_dot_product_attention(q, *cache.append(k, v)).flatten(1))


class CrossAttention(nn.Module):
    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q = Linear(dim, dim, bias=False)
        self.kv = Linear(dim, 2 * dim, bias=False)
        self.out = Linear(dim, dim, bias=False)

    def _project(self, memory: Tensor) -> tuple[Tensor, Tensor]:
        k, v = self.kv(memory).unflatten(1, (2, self.heads, -1)).unbind(1)
        return k, v

    def forward(self, x: Tensor, layout: Layout, memory: Tensor, memory_layout: Layout) -> Tensor:
        q = self.q(x).unflatten(1, (self.heads, -1))
        return self.out(attend(q, *self._project(memory), layout, memory_layout, causal=False))

    def start(self, memory: Tensor, layout: Layout) -> Cache:
        return Cache(*(layout.pad(part).transpose(1, 2) for part in self._project(memory)))

    def step(self, x: Tensor, cache: Cache, mask: Tensor) -> Tensor:
        """A sentence's hypotheses share its memory, so they act as its queries."""
        assert cache.keys is not None and cache.values is not None
        q = self.q(x).view(len(mask), -1, self.heads, cache.keys.shape[-1]).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(q, cache.keys, cache.values, mask[:, None, None])
        return self.out(mixed.transpose(1, 2).reshape(len(x), -1))
