"""The interface between the engine and a job."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from seqtrain.data.corpus import Example, is_thread_safe
from seqtrain.data.fields import Fields

Metrics = dict[str, float | str]


class Update(Protocol):
    """One rank's share of an update, as the engine hands it to `Task.backward`."""

    batches: Sequence[Any]  # may be empty
    real_batches: int  # any further ones only keep sharded ranks in step, and count for nothing
    counts: Mapping[str, float]  # of each loss term, over the whole update

    def forward(self, number: int) -> dict[str, Tensor]:
        """Run the task on one of the micro-batches.

        A second call has new dropout masks, unless torch's generator is put back as it was.
        """

    def backward(self, number: int, loss: Tensor) -> None:
        """Add to the gradients. Call it once for each micro-batch, in order."""

    def gather(self, rows: Tensor) -> tuple[Tensor, int]:
        """Join all ranks' rows, however many each has. Also return where this rank's begin."""

    def together(self) -> AbstractContextManager[None]:
        """Guard work that precedes a `gather`: if memory runs out on one rank, all ranks leave."""


class Task(nn.Module):
    """One model, and what it means to train and use it."""

    higher_is_better: frozenset[str] = frozenset({"accuracy", "bleu", "chrf", "spearman"})
    padding = 1.0  # how far padding may take a micro-batch beyond its token limit, as a factor
    cpu_tokens = 4096  # the micro-batch that `auto` starts from on a CPU
    hypotheses = 1  # how many times an example counts towards the limit of a prediction batch

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def collates_ahead(self) -> bool:
        """Whether `collate` may run on another thread, during the update before."""
        return is_thread_safe(self.collate)

    def calibrate(self, examples: Iterable[Example]) -> None:
        """Measure what a new model has to know of a spread of the training examples."""

    def collate(self, examples: Sequence[Example]) -> Any:
        """Make a micro-batch of CPU tensors, held in dataclasses, dicts, lists or tuples."""
        raise NotImplementedError

    def counts(self, examples: Sequence[Example]) -> dict[str, float]:
        """Return what these examples add to the divisor of each loss term."""
        raise NotImplementedError

    def target_tokens(self, examples: Sequence[Example]) -> int:
        return sum(len(example.ids["target"]) + 1 for example in examples)

    def forward(self, batch: Any) -> dict[str, Tensor]:
        """Return each loss term, summed over the micro-batch, and any sums that metrics need."""
        raise NotImplementedError

    def backward(self, update: Update) -> list[dict[str, Tensor]]:
        """Turn micro-batches into gradients, and return the sums of those that count."""
        sums = []
        for number in range(len(update.batches)):
            terms = update.forward(number)
            losses = [terms[name] / max(1, count) for name, count in update.counts.items()]
            update.backward(number, sum(losses[1:], losses[0]))
            sums.append({name: terms[name].detach() for name in update.counts})
        return sums[: update.real_batches]

    def sums(self, batch: Any) -> dict[str, Tensor]:
        """Return what validation adds up: the loss terms, and whatever `metrics` needs."""
        return self(batch)

    def predict(self, examples: Sequence[Example]) -> list[Any]:
        """Return one output for each example. Those that are not None are logged as text."""
        return [None] * len(examples)

    def metrics(
        self, sums: Mapping[str, float], outputs: Sequence[Any], texts: Sequence[Fields]
    ) -> Metrics:
        """Score a whole split. `texts` holds each example's fields as they were read."""
        return {}
