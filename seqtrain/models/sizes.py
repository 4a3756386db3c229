"""The size of model, and of its training, that suits a corpus and a budget."""

import math
from dataclasses import dataclass

from seqtrain.vocab.vocabulary import Vocabulary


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
    Size(4e5, 128, 384, 4, 2, 1024, 0.2, 24),
    Size(2e6, 128, 384, 4, 2, 2048, 0.15, 24),
    Size(2e7, 256, 1024, 6, 3, 8192, 0.1, 20),
    Size(5e8, 512, 2048, 6, 6, 25_000, 0.1, 12),
    Size(math.inf, 1024, 4096, 6, 6, 100_000, 0.1, 4),
)


_WIDEST_STUDENT = 256
_FEW_EPOCHS = 5
_LIGHT_DROPOUT = 0.1
_WANTED_UPDATES = 3000


@dataclass(frozen=True)
class Scale:
    """What automatic values go by."""

    vocabulary: Vocabulary
    tokens: int  # in the training corpus
    flops: float | None = None  # what a budget in minutes buys
    epochs: float | None = None  # what a typed number of epochs or updates allows
    is_student: bool = False
    runs_in_bfloat16: bool = False

    @property
    def size(self) -> Size:
        size = next(size for size in SIZES if self.tokens <= size.tokens)
        if self.is_student and size.dim > _WIDEST_STUDENT:
            size = next(size for size in SIZES if size.dim == _WIDEST_STUDENT)
        if self.flops is None:
            return size
        # The largest model that still sees ten tokens for each weight.
        affordable = [s for s in SIZES if self.flops / s.flops_per_token > 10 * s.weights]
        return min(size, affordable[-1] if affordable else SIZES[0], key=lambda s: s.dim)

    def budget_in_epochs(self, shape: Size) -> float:
        """How often a model of this shape will see the corpus, under the nearest limit."""
        by_time = self.flops and self.flops / shape.flops_per_token / self.tokens
        return min(filter(None, (self.epochs, by_time)), default=self.size.epochs)

    def dropout(self, shape: Size, is_needed: bool) -> float:
        """Dropout only slows a model down that has no time to overfit."""
        size = self.size
        epochs = self.budget_in_epochs(shape)
        if epochs >= size.epochs / 2:
            return size.dropout
        return min(size.dropout, _LIGHT_DROPOUT) if epochs > _FEW_EPOCHS or is_needed else 0.0

    def batch_tokens(self) -> int:
        """A short run gains more from many updates than from large ones."""
        size = self.size
        is_short = self.budget_in_epochs(size) * self.tokens < _WANTED_UPDATES * size.batch_tokens
        has_budget = self.epochs or self.flops
        tokens = size.batch_tokens // 2 if is_short and has_budget else size.batch_tokens
        return min(tokens, max(256, self.tokens // 8))
