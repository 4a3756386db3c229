"""The interface between the engine and a job."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeVar

import torch
from torch import Tensor, nn

from seqtrain.data.example import Example, is_thread_safe
from seqtrain.data.ragged import Array
from seqtrain.data.strings import Fields
from seqtrain.errors import UserError
from seqtrain.nn.transfer import to_device
from seqtrain.progress import warn_once
from seqtrain.tasks.config import TaskConfig
from seqtrain.tasks.metrics import HIGHER_IS_BETTER, Metrics

T = TypeVar("T")


@dataclass(frozen=True)
class Heatmap:
    """Attention, as the mean of its heads.

    Attributes:
        weights: `[rows, columns]`. Each row sums to 1.
        rows: The target's tokens, with EOS.
        columns: The source's tokens, with EOS.
    """

    weights: Array
    rows: list[str]
    columns: list[str]


class Update(Protocol):
    """One rank's share of an update, as the engine hands it to `Task.backward`.

    Attributes:
        batches: This rank's micro-batches, on its device. There may be none.
        real_batches: How many of them count. Any further ones only keep sharded ranks in step.
        counts: Each loss term's divisor, over the whole update on all ranks.
    """

    batches: Sequence[Any]
    real_batches: int
    counts: Mapping[str, float]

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
    """One model, and what it means to train and use it.

    A subclass gives at least `collate`, `counts` and `forward`. Parameters of its own are trained
    and stored with the model's.

    Attributes:
        Config: Its keys and its fields, as a subclass of `TaskConfig`.
        higher_is_better: The names of metrics that `train.best_by` maximises.
        lower_is_better: Those that it minimises.
        padding: How far padding may take a micro-batch beyond its token limit, as a factor.
        hypotheses: How many times an example counts towards the limit of a prediction batch.
    """

    Config: ClassVar[Any] = TaskConfig
    higher_is_better: frozenset[str] = HIGHER_IS_BETTER
    lower_is_better: frozenset[str] = frozenset({"ppl", "draft_ppl", "capped"})
    padding = 1.0
    hypotheses = 1
    least_size = 0  # what an example costs in a micro-batch, however short it is
    cpu_tokens = 4096  # the micro-batch that `auto` starts from on a CPU

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    @property
    def device(self) -> torch.device:
        """Where its parameters are."""
        return next(self.parameters()).device

    def to_device(self, batch: T) -> T:
        """Return a batch on the task's device. `predict` needs this, since it gets examples."""
        return to_device(batch, self.device)

    @property
    def collates_ahead(self) -> bool:
        """Whether `collate` may run on another thread, during the update before."""
        return is_thread_safe(self.collate)

    def cost(self, example: Example) -> int:
        """Return how many tokens an example counts as in a micro-batch."""
        return max(example.size, self.least_size)

    def direction_of(self, metric: str) -> bool | None:
        """Return whether a higher value of a metric is better, or None if that is not declared."""
        if metric in self.higher_is_better:
            return True
        return False if metric == "loss" or metric in self.lower_is_better else None

    def output_metrics(self, outputs: Sequence[Any], texts: Sequence[Fields]) -> Metrics:
        """Return those scores that any subset of the outputs has, such as one corpus's."""
        return {}

    def calibrate(self, examples: Iterable[Example]) -> None:
        """Measure what a new model has to know of a spread of the training examples."""

    def collate(self, examples: Sequence[Example]) -> Any:
        """Make a micro-batch of CPU tensors, held in dataclasses, dicts, lists or tuples.

        Take random numbers from each example's `random()`, and they are the same on any devices.
        The global generators are seeded too, but for the micro-batch as a whole.
        """
        raise NotImplementedError

    def counts(self, examples: Sequence[Example]) -> dict[str, float]:
        """Return what these examples add to the divisor of each loss term."""
        raise NotImplementedError

    def target_tokens(self, examples: Sequence[Example]) -> int:
        """Return how many tokens these examples count as in the log: the targets', if any."""
        return sum(len(e.ids["target"]) + 1 if "target" in e.ids else e.size for e in examples)

    def forward(self, batch: Any) -> dict[str, Tensor]:
        """Return each loss term, summed over the micro-batch, and any sums that metrics need."""
        raise NotImplementedError

    def backward(self, update: Update) -> list[dict[str, Tensor]]:
        """Turn micro-batches into gradients, and return the sums of those that count."""
        sums = []
        for number in range(len(update.batches)):
            terms = update.forward(number)
            names = self._loss_names(terms, update.counts)
            losses = [terms[name] / max(1, update.counts[name]) for name in names]
            update.backward(number, sum(losses[1:], losses[0]))
            sums.append({name: terms[name].detach() for name in names})
        return sums[: update.real_batches]

    def _loss_names(self, terms: Mapping[str, Tensor], counts: Mapping[str, float]) -> list[str]:
        missing = [name for name in counts if name not in terms]
        problem = f"{type(self).__name__}.forward returns no loss term {', '.join(missing)}"
        if len(missing) == len(counts):
            raise UserError(f"{problem}. Return the terms that `counts` names.")
        if missing:
            warn_once(f"{problem}, so that is not trained.")
        return [name for name in counts if name in terms]

    def sums(self, batch: Any) -> dict[str, Tensor]:
        """Return what validation adds up: the loss terms, and whatever `metrics` needs."""
        return self(batch)

    def predict(self, examples: Sequence[Example]) -> list[Any]:
        """Return one output for each example. Those that are not None are logged as text."""
        return [None] * len(examples)

    def predicted_as(self, texts: Sequence[Fields]) -> list[int]:
        """Return for each example of a split the place of the one whose output it shares."""
        return list(range(len(texts)))

    def metrics(
        self, sums: Mapping[str, float], outputs: Sequence[Any], texts: Sequence[Fields]
    ) -> Metrics:
        """Score a whole split.

        Args:
            sums: What `sums` has returned, added up over the split.
            outputs: What `predict` has returned for each example, in order.
            texts: Each example's fields, as they were read.
        """
        return {}

    def decoding_gap(self, examples: Sequence[Example]) -> float:
        """Return how far the scores of a search are from those of training, as a share."""
        return 0.0

    def heatmap(self, example: Example) -> Heatmap | None:
        """Return a picture of a validation example, if there is one."""
        return None

    def show(self, example: Example) -> Iterator[str]:
        """Yield lines that show a training example in `seqtrain check`, if it needs showing."""
        return iter(())

    def answers(self, examples: Sequence[Example]) -> list[Any]:
        """Return what a user gets for each input. By default, the outputs of `predict`."""
        return self.predict(examples)

    def as_line(self, answer: Any) -> str:
        """Return an answer as `seqtrain predict` writes it."""
        return str(answer)

    def as_python(self, answers: list[Any]) -> Any:
        """Return the answers as `Model.predict` does: by default, a list of their lines."""
        return [self.as_line(answer) for answer in answers]
