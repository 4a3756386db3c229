"""metrics.jsonl: the record of a run, with each update once."""

import os
import shutil
from pathlib import Path

from seqtrain.engine.loggers.logger import Ending, Logger, MetricsRow
from seqtrain.store.files import as_json, staged


class MetricsFile(Logger):
    """It starts by forgetting whatever follows the first `kept_bytes`."""

    def __init__(self, path: Path, kept_bytes: int) -> None:
        self._path = path
        self._stream = path.open("a+b")
        self._stream.truncate(min(kept_bytes, self._stream.tell()))
        self._stream.seek(0, os.SEEK_END)

    @property
    def size(self) -> int:
        return self._stream.tell()

    def row(self, row: MetricsRow) -> None:
        named = {"set": row.name} if row.name else {}
        head = {"split": row.split, **named, "update": row.update, "epoch": row.epoch}
        self._stream.write(as_json({**head, **row.values}).encode() + b"\n")
        self._stream.flush()

    def flush(self) -> None:
        if not self._path.exists():  # it was deleted, but the open file still has all of it
            with self._stream as old, staged(self._path) as partial, partial.open("wb") as new:
                old.seek(0)
                shutil.copyfileobj(old, new)
            self._stream = self._path.open("a+b")
        os.fsync(self._stream.fileno())

    def close(self, ending: Ending) -> None:
        self._stream.close()
