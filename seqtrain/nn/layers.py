"""Pre-norm Transformer layers."""

from torch import Tensor, nn

from seqtrain.nn.attention import Cache, CrossAttention, SelfAttention
from seqtrain.nn.dropout import Dropout
from seqtrain.nn.linear import Linear
from seqtrain.nn.packed import Layout


class FeedForward(nn.Module):
    def __init__(self, dim: int, ffn_dim: int) -> None:
        super().__init__()
        self.up = Linear(dim, ffn_dim, bias=False)
        self.down = Linear(ffn_dim, dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.up(x).relu_())


class EncoderLayer(nn.Module):
    def __init__(self, dim: int, heads: int, ffn_dim: int, dropout: float) -> None:
        super().__init__()
        self.attention_norm, self.attention = nn.LayerNorm(dim), SelfAttention(dim, heads)
        self.ffn_norm, self.ffn = nn.LayerNorm(dim), FeedForward(dim, ffn_dim)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, layout: Layout, rotation: Tensor) -> Tensor:
        x = self.dropout(self.attention(self.attention_norm(x), layout, rotation, causal=False), x)
        return self.dropout(self.ffn(self.ffn_norm(x)), x)


class DecoderLayer(nn.Module):
    def __init__(self, dim: int, heads: int, ffn_dim: int, dropout: float) -> None:
        super().__init__()
        self.attention_norm, self.attention = nn.LayerNorm(dim), SelfAttention(dim, heads)
        self.cross_norm, self.cross = nn.LayerNorm(dim), CrossAttention(dim, heads)
        self.ffn_norm, self.ffn = nn.LayerNorm(dim), FeedForward(dim, ffn_dim)
        self.dropout = Dropout(dropout)

    def forward(
        self, x: Tensor, layout: Layout, rotation: Tensor, memory: Tensor, memory_layout: Layout
    ) -> Tensor:
        x = self.dropout(self.attention(self.attention_norm(x), layout, rotation, causal=True), x)
        x = self.dropout(self.cross(self.cross_norm(x), layout, memory, memory_layout), x)
        return self.dropout(self.ffn(self.ffn_norm(x)), x)

    def step(self, x: Tensor, rotation: Tensor, past: Cache, memory: Cache, mask: Tensor) -> Tensor:
        x = x + self.attention.step(self.attention_norm(x), rotation, past)
        x = x + self.cross.step(self.cross_norm(x), memory, mask)
        return x + self.ffn(self.ffn_norm(x))
