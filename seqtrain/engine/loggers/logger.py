"""What every logger receives. Only rank 0 has loggers."""

import enum
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from seqtrain.progress import warn_once
from seqtrain.tasks.task import Heatmap


@dataclass(frozen=True)
class MetricsRow:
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


class Ending(enum.Enum):
    FINISHED = enum.auto()
    INTERRUPTED = enum.auto()
    FAILED = enum.auto()

    @classmethod
    def by(cls, error: BaseException | None) -> "Ending":
        if error is None:
            return cls.FINISHED
        return cls.INTERRUPTED if isinstance(error, KeyboardInterrupt) else cls.FAILED


class Logger:
    """A subclass takes what it has a use for."""

    def row(self, row: MetricsRow) -> None:
        """Record metrics."""

    def samples(self, label: str, update: int, samples: list[dict[str, str]]) -> None:
        """Record a few examples, each as its fields and its `output`."""

    def figure(self, label: str, update: int, heatmap: Heatmap) -> None:
        """Record a picture of one example."""

    def best(self, update: int, metrics: Mapping[str, float]) -> None:
        """Record the validation scores of a model that has become the best."""

    def flush(self) -> None:
        """Store all that has been recorded. A checkpoint follows."""

    def close(self, ending: Ending) -> None:
        """Record how the run has ended."""


@contextmanager
def surviving(name: str) -> Iterator[None]:
    """A run goes on without any logger but metrics.jsonl."""
    try:
        yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        warn_once(f"the {name} logger has failed, and the run goes on: {cause}", topic=name)
