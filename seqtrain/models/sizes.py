"""The size of model, and of its training, that suits a corpus and a budget."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Size:
    tokens: float  # suits a corpus of up to this many
    dim: int
    ffn_dim: int
    encoder_layers: int
    decoder_layers: int
    batch_tokens: int
    dropout: float
    epochs: int

    @property
    def flops_per_token(self) -> float:
        layers = self.encoder_layers + self.decoder_layers
        matrices = layers * (4 * self.dim + 2 * self.ffn_dim) + self.decoder_layers * 4 * self.dim
        return 6 * self.dim * (matrices + 40 * self.dim)

    @property
    def weights(self) -> float:
        return self.flops_per_token / 6


SIZES = (
    Size(1e5, 96, 256, 3, 2, 1024, 0.2, 60),
    Size(2e6, 128, 384, 4, 2, 2048, 0.15, 24),
    Size(2e7, 256, 1024, 6, 3, 8192, 0.1, 20),
    Size(5e8, 512, 2048, 6, 6, 25_000, 0.1, 12),
    Size(math.inf, 1024, 4096, 6, 6, 100_000, 0.1, 4),
)


@dataclass(frozen=True)
class Scale:
    """What automatic values go by."""

    tokens: int  # in the training corpus
    flops: float | None = None  # what a budget in minutes buys

    @property
    def size(self) -> Size:
        size = next(size for size in SIZES if self.tokens <= size.tokens)
        if self.flops is None:
            return size
        # The largest model that still sees ten tokens for each weight.
        affordable = [s for s in SIZES if self.flops / s.flops_per_token > 10 * s.weights]
        return min(size, affordable[-1] if affordable else SIZES[0], key=lambda s: s.dim)

    def dropout(self, shape: Size) -> float:
        """Less of it, if the budget buys a model of this shape only a few epochs."""
        size = self.size
        if self.flops is None:
            return size.dropout
        epochs = self.flops / shape.flops_per_token / self.tokens
        if epochs >= size.epochs / 2:
            return size.dropout
        return min(size.dropout, 0.1) if epochs > 5 else 0.0
