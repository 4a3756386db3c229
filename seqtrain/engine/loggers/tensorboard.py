"""TensorBoard's event file.

Events are written in the caller's thread. torch's SummaryWriter has a thread of its own, which
dies with a traceback if the folder is deleted.
"""

import html
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from seqtrain.engine.loggers.logger import Ending, Logger, MetricsRow
from seqtrain.engine.loggers.picture import draw
from seqtrain.progress import printable
from seqtrain.store.files import DamagedError, read_json, write_json
from seqtrain.tasks.task import Heatmap

_HISTORY = "outputs.json"
_MOST_CHANGES = 30


def as_text(text: str) -> str:
    """TensorBoard renders Markdown and HTML, but leaves this alone."""
    return "<pre>" + html.escape(printable(text)).replace("\n", "&#10;") + "</pre>"


def _changes(sample: dict[str, str], number: int, history: list[tuple[int, list[str]]]) -> str:
    """An example, and its output at each update where that has changed."""
    lines = [f"{field}: {text}" for field, text in sample.items() if field != "output"]
    outputs = [(update, found[number]) for update, found in history if number < len(found)]
    changes = [next(same) for _, same in groupby(outputs, lambda pair: pair[1])]
    lines += [f"{update:>8,}  {output}" for update, output in changes[-_MOST_CHANGES:]]
    return "\n".join(lines)


class TensorBoard(Logger):
    """Points after `update` that an earlier attempt has written are hidden."""

    def __init__(self, folder: Path, update: int, hyperparameters: Mapping[str, Any]) -> None:
        self._folder = folder
        self._history: dict[str, list[tuple[int, list[str]]]] = {}  # of each label's outputs
        with suppress(DamagedError):
            for label, earlier in read_json(folder / _HISTORY).items():
                self._history[label] = [(n, outputs) for n, outputs in earlier if n <= update]
        self._hyperparameters = {
            key: value if isinstance(value, int | float) else printable(str(value))
            for key, value in hyperparameters.items()
        }
        self._open(update + 1)

    def _open(self, first_update: int) -> None:
        self._folder.mkdir(exist_ok=True)
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)  # files are read in order of name
        self._path = self._folder / f"events.out.tfevents.{seconds}.{nanoseconds:09}.{os.getpid()}"
        self._records = RecordWriter(self._path.open("wb", buffering=0))
        self._write(step=first_update, file_version="brain.Event:2")
        self._write(step=first_update, session_log=SessionLog(status=SessionLog.START))
        # Without a description of the experiment, the HParams tab takes its columns from all runs
        # of a sweep. With one, it would go by the first run that it finds.
        _, start, _ = summary.hparams(self._hyperparameters, {})
        self._write(step=first_update, summary=start)

    def _write(self, **content: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **content).SerializeToString())

    def _add(self, update: int, *summaries: Any) -> None:
        if not self._path.exists():
            self._records.close()
            self._open(update)
        for part in summaries:
            self._write(step=update, summary=part)

    def row(self, row: MetricsRow) -> None:
        self._add(row.update, *(summary.scalar(tag, value) for tag, value in row.curves.items()))

    def samples(self, label: str, update: int, samples: list[dict[str, str]]) -> None:
        blocks = ("\n".join(f"{field}: {text}" for field, text in s.items()) for s in samples)
        self._add(update, summary.text(f"{label}/samples", as_text("\n\n".join(blocks))))
        history = self._history.setdefault(label, [])
        history.append((update, [sample["output"] for sample in samples]))
        blocks = (_changes(sample, number, history) for number, sample in enumerate(samples))
        self._add(update, summary.text(f"{label}/changes", as_text("\n\n".join(blocks))))
        write_json(self._folder / _HISTORY, self._history)

    def figure(self, label: str, update: int, heatmap: Heatmap) -> None:
        self._add(update, summary.image(label, draw(heatmap), dataformats="HWC"))

    def best(self, update: int, metrics: Mapping[str, float]) -> None:
        """The HParams tab shows each curve's last value, and these are the saved model's."""
        self._add(update, *(summary.scalar(f"best/{key}", value) for key, value in metrics.items()))

    def close(self, ending: Ending) -> None:
        self._records.close()
