"""Hand what a run reports to its loggers, and write its outputs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import methodcaller
from typing import Any, Self

import torch

from seqtrain.data.example import Example
from seqtrain.engine.loggers.logger import Ending, Logger, MetricsRow, surviving
from seqtrain.engine.loggers.metrics_file import MetricsFile
from seqtrain.engine.state import State
from seqtrain.progress import log
from seqtrain.store.files import one_line, write_text
from seqtrain.store.layout import METRICS
from seqtrain.store.run_folder import RunFolder
from seqtrain.tasks.evaluation import Evaluation
from seqtrain.tasks.metrics import WITHOUT_STEPS
from seqtrain.tasks.task import Task

_SAMPLES = 5
_SAMPLE_CHARACTERS = 500
_NOT_PRINTED = ("examples", "target_tokens", "seconds", "bleu_signature", "bleu_lc_signature")
_PRINTED_IF_ANY = ("skipped", "capped", "forced")


class Reporter:
    """Only rank 0 has one. A run depends on metrics.jsonl, but goes on without other loggers."""

    def __init__(
        self, folder: RunFolder, state: State, loggers: Mapping[str, Callable[[], Logger]]
    ) -> None:
        self.folder = folder
        self._metrics = MetricsFile(folder / METRICS, state.metrics_bytes)
        self._loggers: dict[str, Logger] = {}
        for name, make in loggers.items():
            with surviving(name):
                self._loggers[name] = make()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with suppress(OSError):
            self._metrics.close(Ending.by(error))
        for name, logger in self._loggers.items():
            with surviving(name):
                logger.close(Ending.by(error))

    def _send(self, call: Callable[[Logger], None]) -> None:
        call(self._metrics)
        for name, logger in self._loggers.items():
            with surviving(name):
                call(logger)

    def figures(self, update: int, task: Task, examples: Sequence[Example]) -> None:
        """Draw some examples, if the task has a picture of them."""
        with surviving("figures"), torch.no_grad():
            for number, example in enumerate(examples, 1):
                if heatmap := task.heatmap(example):
                    label = f"attention/{number}"
                    self._send(methodcaller("figure", label, update, heatmap))

    def best(self, update: int, metrics: Mapping[str, float | str]) -> None:
        scores = {k: v for k, v in metrics.items() if isinstance(v, float)}
        self._send(lambda logger: logger.best(update, scores))

    def record(
        self, split: str, state: State, values: Mapping[str, Any], name: str | None = None
    ) -> MetricsRow:
        row = MetricsRow(split, name, state.update, state.epoch, values)
        self._send(lambda logger: logger.row(row))
        return row

    def row(
        self, split: str, state: State, values: Mapping[str, Any], name: str | None = None
    ) -> None:
        """Record it, and print it too."""
        row = self.record(split, state, values, name)
        shown = ", ".join(
            f"{key} {_number(value)}"
            for key, value in values.items()
            if key not in _NOT_PRINTED
            and not key.endswith(WITHOUT_STEPS)
            and (value or key not in _PRINTED_IF_ANY)
        )
        log.info("%s, update %d, epoch %d: %s", row.label, state.update, state.epoch, shown)

    def evaluation(self, split: str, state: State, result: Evaluation, name: str | None) -> None:
        self.row(split, state, result.metrics, name)
        if all(output is None for output in result.outputs):
            return
        label = f"{split}.{name}" if name else split
        lines = (one_line(str(output)) + "\n" for output in result.outputs)
        write_text(self.folder / "outputs" / f"{label}.txt", "".join(lines))
        every = -(-len(result.outputs) // _SAMPLES)
        samples = [
            {
                key: text[:_SAMPLE_CHARACTERS]
                for key, text in {**texts, "output": str(output)}.items()
            }
            for texts, output in zip(result.texts[::every], result.outputs[::every], strict=True)
        ]
        self._send(lambda logger: logger.samples(label, state.update, samples))

    def sync(self) -> int:
        """Put all that has been recorded on the disk, and return the size of metrics.jsonl."""
        self._send(lambda logger: logger.flush())
        return self._metrics.size


def _number(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= value < 1e9 else f"{value:.4g}"
    return str(value)
