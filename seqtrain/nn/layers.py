"""Transformer layers. Each is defined once, for training and for a search."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from seqtrain.nn.attention import CrossAttention, SelfAttention
from seqtrain.nn.dropout import Dropout
from seqtrain.nn.linear import Linear
from seqtrain.nn.packed import Layout
from seqtrain.nn.padded_dropout import keyed_rows

Memory = tuple[Tensor, Layout]
Part = Callable[..., nn.Module]  # makes a module for one layer


@dataclass(frozen=True, kw_only=True)
class Design:
    """What all layers of a model have in common. The names are those of the `model.*` keys."""

    dim: int
    heads: int
    ffn_dim: int
    dropout: float
    activation: str = "relu"
    norm: str = "layer"
    norm_position: str = "pre"
    ffn_bias: bool = False
    feed_forward: Part | None = None
    attention: Part | None = None

    def new_norm(self) -> nn.Module:
        return nn.RMSNorm(self.dim, eps=1e-5) if self.norm == "rms" else nn.LayerNorm(self.dim)

    def new_feed_forward(self) -> nn.Module:
        if self.feed_forward:
            return self.feed_forward(dim=self.dim, ffn_dim=self.ffn_dim)
        return FeedForward(self.dim, self.ffn_dim, self.activation, self.ffn_bias)

    def new_mixer(self, cross: bool) -> nn.Module | None:
        if self.attention:
            return self.attention(dim=self.dim, heads=self.heads, cross=cross)
        return None


class Stack(nn.Module):
    def __init__(self, layers: Sequence[nn.Module], design: Design) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.norm = design.new_norm() if design.norm_position == "pre" else nn.Identity()

    def forward(self, x: Tensor, *context: object) -> Tensor:
        for layer in self.layers:
            x = layer(x, *context)
        return self.norm(x)


class FeedForward(nn.Module):
    def __init__(
        self, dim: int, ffn_dim: int, activation: str = "relu", bias: bool = False
    ) -> None:
        super().__init__()
        self.activation = {"relu": F.relu_, "gelu": F.gelu, "swiglu": _swiglu}[activation]
        self.up = Linear(dim, ffn_dim * (2 if activation == "swiglu" else 1), bias=bias)
        self.down = Linear(ffn_dim, dim, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.activation(self.up(x)))


def _swiglu(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return F.silu(gate) * value


class _Layer(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        self.is_pre_norm = design.norm_position == "pre"
        self.attention_norm = design.new_norm()
        self.attention = SelfAttention(design.dim, design.heads, design.new_mixer(cross=False))
        self.dropout = Dropout(design.dropout)

    def residual(
        self, x: Tensor, layout: Layout, norm: nn.Module, branch: nn.Module, *context: object
    ) -> Tensor:
        """Add a branch's output to its input."""
        is_ours = type(branch) in (FeedForward, SelfAttention, CrossAttention)
        keys = layout.keys if self.training and not is_ours else None
        with nullcontext() if keys is None else keyed_rows(keys):  # for any dropout of torch's
            output = branch(norm(x) if self.is_pre_norm else x, *context)
        x = self.dropout(output, layout, residual=x)
        return x if self.is_pre_norm else norm(x)


class EncoderLayer(_Layer):
    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self.ffn_norm = design.new_norm()
        self.ffn = design.new_feed_forward()

    def forward(self, x: Tensor, layout: Layout, rotation: Tensor | None) -> Tensor:
        x = self.residual(x, layout, self.attention_norm, self.attention, layout, rotation, False)
        return self.residual(x, layout, self.ffn_norm, self.ffn)


class ConformerLayer(EncoderLayer):
    """Adds a convolution over time. It has LayerNorm where the original has BatchNorm."""

    def __init__(self, design: Design, kernel: int) -> None:
        super().__init__(design)
        dim = design.dim
        self.first_ffn_norm = nn.LayerNorm(dim)
        self.first_ffn = design.new_feed_forward()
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

    def forward(self, x: Tensor, layout: Layout, rotation: Tensor | None) -> Tensor:
        x = self.dropout(self.first_ffn(self.first_ffn_norm(x)) / 2, layout, residual=x)
        attended = self.attention(self.attention_norm(x), layout, rotation, causal=False)
        x = self.dropout(attended, layout, residual=x)
        x = self.dropout(self._convolve(x, layout), layout, residual=x)
        return self.dropout(self.ffn(self.ffn_norm(x)) / 2, layout, residual=x)


class DecoderLayer(_Layer):
    """Attends to its own sequence, and then to each of its memories in turn."""

    def __init__(self, design: Design, memories: int = 1, causal: bool = True) -> None:
        super().__init__(design)
        self.causal = causal
        self.cross_norm = nn.ModuleList(design.new_norm() for _ in range(memories))
        self.cross = nn.ModuleList(
            CrossAttention(design.dim, design.heads, design.new_mixer(cross=True))
            for _ in range(memories)
        )
        self.ffn_norm = design.new_norm()
        self.ffn = design.new_feed_forward()

    def forward(
        self, x: Tensor, layout: Layout, rotation: Tensor | None, *memories: Memory
    ) -> Tensor:
        context = layout, rotation, self.causal
        x = self.residual(x, layout, self.attention_norm, self.attention, *context)
        for norm, cross, memory in zip(self.cross_norm, self.cross, memories, strict=True):
            x = self.residual(x, layout, norm, cross, layout, *memory)
        return self.residual(x, layout, self.ffn_norm, self.ffn)
