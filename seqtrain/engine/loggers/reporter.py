"""Hand what a run reports to its loggers, and write its outputs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from seqtrain.engine.evaluation import Evaluation
from seqtrain.engine.loggers.logger import Logger, Row
from seqtrain.engine.loggers.metrics_file import MetricsFile
from seqtrain.engine.state import State
from seqtrain.folders.run import METRICS, RunFolder
from seqtrain.progress import log
from seqtrain.storage import one_line, write_text

_SAMPLES, _SAMPLE_CHARACTERS = 5, 500
_NOT_PRINTED = ("examples", "target_tokens", "seconds", "bleu_signature")
_PRINTED_IF_ANY = ("skipped", "capped")


class Reporter:
    """Only rank 0 has one. A run depends on metrics.jsonl, but goes on without other loggers."""

    def __init__(self, folder: RunFolder, state: State, loggers: Sequence[Logger]) -> None:
        self.folder, self._loggers = folder, loggers
        self._metrics = MetricsFile(folder / METRICS, state.metrics_bytes)
        self._failed: set[Logger] = set()

    def _send(self, call: Callable[[Logger], None]) -> None:
        call(self._metrics)
        for logger in self._loggers:
            try:
                call(logger)
            except Exception as error:
                if logger not in self._failed:
                    log.warning(
                        "%s has failed, and the run goes on: %s", type(logger).__name__, error
                    )
                self._failed.add(logger)

    def row(
        self, split: str, state: State, values: Mapping[str, Any], name: str | None = None
    ) -> None:
        row = Row(split, name, state.update, state.epoch, values)
        self._send(lambda logger: logger.row(row))
        shown = ", ".join(
            f"{key} {_number(value)}"
            for key, value in values.items()
            if key not in _NOT_PRINTED and (value or key not in _PRINTED_IF_ANY)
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

    def close(self) -> None:
        with suppress(OSError):
            self._send(lambda logger: logger.close())


def _number(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= value < 1e9 else f"{value:.4g}"
    return str(value)
