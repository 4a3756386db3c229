"""Pre-norm Transformer layers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from seqtrain.nn.attention import CrossAttention, SelfAttention
from seqtrain.nn.dropout import Dropout
from seqtrain.nn.kv_cache import KVCache
from seqtrain.nn.linear import Linear
from seqtrain.nn.packed import Layout

Memory = tuple[Tensor, Layout]


class Style(NamedTuple):
    """The values of `model.activation` and `model.norm`."""

    activation: str = "relu"
    norm_kind: str = "layer"

    def norm(self, dim: int) -> nn.LayerNorm | nn.RMSNorm:
        return nn.RMSNorm(dim, eps=1e-5) if self.norm_kind == "rms" else nn.LayerNorm(dim)


_USUAL = Style()


class Stack(nn.Module):
    def __init__(self, layers: Sequence[nn.Module], dim: int, style: Style = _USUAL) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.norm = style.norm(dim)

    def forward(self, x: Tensor, *context: object) -> Tensor:
        for layer in self.layers:
            x = layer(x, *context)
        return self.norm(x)


class FeedForward(nn.Module):
    def __init__(self, dim: int, ffn_dim: int, activation: str = "relu") -> None:
        super().__init__()
        self.activation = {"relu": F.relu_, "gelu": F.gelu, "swiglu": _swiglu}[activation]
        self.up = Linear(dim, ffn_dim * (2 if activation == "swiglu" else 1), bias=False)
        self.down = Linear(ffn_dim, dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.activation(self.up(x)))


def _swiglu(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return F.silu(gate) * value


class EncoderLayer(nn.Module):
    def __init__(
        self, dim: int, heads: int, ffn_dim: int, dropout: float, style: Style = _USUAL
    ) -> None:
        super().__init__()
        self.attention_norm = style.norm(dim)
        self.attention = SelfAttention(dim, heads)
        self.ffn_norm = style.norm(dim)
        self.ffn = FeedForward(dim, ffn_dim, style.activation)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, layout: Layout, rotation: Tensor) -> Tensor:
        attended = self.attention(self.attention_norm(x), layout, rotation, causal=False)
        x = self.dropout(attended, layout, residual=x)
        return self.dropout(self.ffn(self.ffn_norm(x)), layout, residual=x)


class ConformerLayer(EncoderLayer):
    """Adds a convolution over time. It has LayerNorm where the original has BatchNorm."""

    def __init__(self, dim: int, heads: int, ffn_dim: int, dropout: float, kernel: int) -> None:
        super().__init__(dim, heads, ffn_dim, dropout)
        self.first_ffn_norm = nn.LayerNorm(dim)
        self.first_ffn = FeedForward(dim, ffn_dim)
        self.gate_norm = nn.LayerNorm(dim)
        self.gate = Linear(dim, 2 * dim, bias=False)
        self.convolution = nn.Conv2d(dim, dim, (1, kernel), padding=(0, kernel // 2), groups=dim)
        self.mix_norm = nn.LayerNorm(dim)
        self.mix = Linear(dim, dim, bias=False)

    def _convolve(self, x: Tensor, layout: Layout) -> Tensor:
        # The block is filled up with zeros, just as the convolution pads a sequence's ends.
        block = layout.pad(F.glu(self.gate(self.gate_norm(x))))
        block = self.convolution(block[:, None].permute(0, 3, 1, 2))  # channels last: far faster
        return self.mix(F.silu(self.mix_norm(layout.unpad(block[:, :, 0].mT))))

    def forward(self, x: Tensor, layout: Layout, rotation: Tensor) -> Tensor:
        x = self.dropout(self.first_ffn(self.first_ffn_norm(x)) / 2, layout, residual=x)
        attended = self.attention(self.attention_norm(x), layout, rotation, causal=False)
        x = self.dropout(attended, layout, residual=x)
        x = self.dropout(self._convolve(x, layout), layout, residual=x)
        return self.dropout(self.ffn(self.ffn_norm(x)) / 2, layout, residual=x)


class DecoderLayer(nn.Module):
    """Attends to its own sequence, and then to each of its memories in turn."""

    def __init__(
        self,
        dim: int,
        heads: int,
        ffn_dim: int,
        dropout: float,
        memories: int = 1,
        causal: bool = True,
        style: Style = _USUAL,
    ) -> None:
        super().__init__()
        self.causal = causal
        self.attention_norm = style.norm(dim)
        self.attention = SelfAttention(dim, heads)
        self.cross_norm = nn.ModuleList(style.norm(dim) for _ in range(memories))
        self.cross = nn.ModuleList(CrossAttention(dim, heads) for _ in range(memories))
        self.ffn_norm = style.norm(dim)
        self.ffn = FeedForward(dim, ffn_dim, style.activation)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, layout: Layout, rotation: Tensor, *memories: Memory) -> Tensor:
        attended = self.attention(self.attention_norm(x), layout, rotation, self.causal)
        x = self.dropout(attended, layout, residual=x)
        for norm, cross, memory in zip(self.cross_norm, self.cross, memories, strict=True):
            x = self.dropout(cross(norm(x), layout, *memory), layout, residual=x)
        return self.dropout(self.ffn(self.ffn_norm(x)), layout, residual=x)


class CachedLayer:
    """A decoder layer in a search, with the keys and values that it has seen."""

    def __init__(self, layer: Any, number: int, cache: KVCache, memories: Sequence[Memory]) -> None:
        self.layer = layer
        self.number = number
        self.cache = cache
        self.memories = [cross.start(*m) for cross, m in zip(layer.cross, memories, strict=True)]

    def step(self, x: Tensor, rotation: Tensor, masks: Sequence[Tensor]) -> Tensor:
        layer = self.layer
        x = x + layer.attention.step(layer.attention_norm(x), rotation, self.cache, self.number)
        for norm, cross, *memory in zip(
            layer.cross_norm, layer.cross, self.memories, masks, strict=True
        ):
            x = x + cross.step(norm(x), *memory)
        return x + layer.ffn(layer.ffn_norm(x))

    def keep(self, sentences: Tensor) -> None:
        self.memories = [memory.index_select(0, sentences) for memory in self.memories]
