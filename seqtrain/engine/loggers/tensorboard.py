"""TensorBoard's event file.

Events are written in the caller's thread. torch's SummaryWriter has a thread of its own, which
dies with a traceback if the folder is deleted.
"""

import html
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from seqtrain.engine.loggers.logger import Logger, Row
from seqtrain.progress import printable


def as_text(text: str) -> str:
    """TensorBoard renders Markdown and HTML, but leaves this alone."""
    return "<pre>" + html.escape(printable(text)).replace("\n", "&#10;") + "</pre>"


class TensorBoard(Logger):
    """Points after `update` that an earlier attempt has written are hidden."""

    def __init__(
        self, folder: Path, update: int, hyperparameters: Mapping[str, Any], best_by: str
    ) -> None:
        self._folder, self._best_by = folder, best_by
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
        for part in summary.hparams(self._hyperparameters, {f"valid/{self._best_by}": 0}):
            self._write(step=first_update, summary=part)

    def _write(self, **content: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **content).SerializeToString())

    def _add(self, update: int, *summaries: Any) -> None:
        if not self._path.exists():
            self.close()
            self._open(update)
        for part in summaries:
            self._write(step=update, summary=part)

    def row(self, row: Row) -> None:
        self._add(row.update, *(summary.scalar(tag, value) for tag, value in row.curves.items()))

    def samples(self, label: str, update: int, samples: list[dict[str, str]]) -> None:
        blocks = ("\n".join(f"{field}: {text}" for field, text in s.items()) for s in samples)
        self._add(update, summary.text(f"{label}/samples", as_text("\n\n".join(blocks))))

    def close(self) -> None:
        self._records.close()
