"""What a model predicts for each target token: states before the output layer, or logits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from seqtrain.nn.loss import linear_cross_entropy, log_prob_chunks
from seqtrain.nn.soft_targets import SoftTargets, soft_loss, soft_loss_of_logits


@dataclass(frozen=True)
class States:
    """Their logits are only ever formed for some tokens at a time."""

    values: Tensor  # [tokens, dim]
    weight: Tensor  # [vocabulary, dim]

    def cross_entropy(self, labels: Tensor, smoothing: float) -> Tensor:
        return linear_cross_entropy(self.values, self.weight, labels, smoothing)

    def soft_loss(self, others: Sequence[Tensor], targets: SoftTargets) -> dict[str, Tensor]:
        """`others` are the values of further passes over the same tokens."""
        return soft_loss([self.values, *others], self.weight, targets)

    def log_probs(self) -> Iterator[Tensor]:
        return log_prob_chunks(self.values, self.weight)


@dataclass(frozen=True)
class Logits:
    values: Tensor  # [tokens, vocabulary]

    def cross_entropy(self, labels: Tensor, smoothing: float) -> Tensor:
        logits = self.values.float()
        return F.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)

    def soft_loss(self, others: Sequence[Tensor], targets: SoftTargets) -> dict[str, Tensor]:
        return soft_loss_of_logits([self.values, *others], targets)

    def log_probs(self) -> Iterator[Tensor]:
        yield self.values.log_softmax(1, dtype=torch.float32)
