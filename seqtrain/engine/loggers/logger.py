"""What every logger receives. Only rank 0 has loggers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from seqtrain.tasks.task import Heatmap


@dataclass(frozen=True)
class Row:
    """One line of metrics.jsonl. `name` is that of a named validation set."""

    split: str
    name: str | None
    update: int
    epoch: int
    values: Mapping[str, Any]

    @property
    def label(self) -> str:
        return f"{self.split}/{self.name}" if self.name else self.split

    @property
    def curves(self) -> dict[str, float]:
        """The numbers, by names such as `valid/bleu`."""
        values = {"epoch": self.epoch, **self.values}
        return {f"{self.label}/{key}": v for key, v in values.items() if not isinstance(v, str)}


class Logger:
    """A subclass takes what it has a use for."""

    def row(self, row: Row) -> None:
        """Record metrics."""

    def samples(self, label: str, update: int, samples: list[dict[str, str]]) -> None:
        """Record a few examples, each as its fields and its `output`."""

    def figure(self, label: str, update: int, heatmap: Heatmap) -> None:
        """Record a picture of one example."""

    def best(self, update: int, metrics: Mapping[str, float]) -> None:
        """Record the validation scores of a model that has become the best."""

    def flush(self) -> None:
        """Store all that has been recorded. A checkpoint follows."""

    def close(self) -> None:
        """The run has ended or is interrupted."""
