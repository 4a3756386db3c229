"""Where things lie in a run folder, and which of its checkpoints are whole."""

import re
import shlex
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from seqtrain.errors import UserError
from seqtrain.progress import log
from seqtrain.storage import DamagedError, damaged, read_json

CONFIG = "config.yaml"
WEIGHTS = "model.safetensors"
OPTIMIZER = "optimizer.safetensors"
STATE = "state.json"
ENTRIES = (
    CONFIG, "train.log", "metrics.jsonl", "data_report.json", "tensorboard", "checkpoints",
    "model", "vocab", "outputs",
)  # fmt: skip


def checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as stream:
        while chunk := stream.read(1 << 22):
            value = zlib.crc32(chunk, value)
    return value


def read_checkpoint(folder: Path) -> dict[str, Any]:
    """Return a checkpoint's record, once its files have proved to be as they were written."""
    record = read_json(folder / STATE)
    for name in (WEIGHTS, OPTIMIZER):
        try:
            if checksum(folder / name) != record["checksums"][name]:
                raise damaged(folder / name, "its checksum has changed")
        except (OSError, KeyError) as error:
            raise damaged(folder / name, error) from None
    return record


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def resume_command(self) -> str:
        return f"seqtrain resume {shlex.quote(str(self.path))}"

    def checkpoint(self, update: int) -> Path:
        return self.path / "checkpoints" / f"update-{update:08d}"

    def checkpoints(self) -> dict[int, Path]:
        """All checkpoints by update, oldest first."""
        names = (re.fullmatch(r"update-(\d+)", p.name) for p in self.path.glob("checkpoints/*"))
        return {update: self.checkpoint(update) for update in sorted(int(n[1]) for n in names if n)}

    def newest_checkpoint(self) -> tuple[Path, dict[str, Any]] | None:
        """The newest whole checkpoint and its record, or None if the run has saved none."""
        checkpoints = self.checkpoints()
        for folder in reversed(checkpoints.values()):
            try:
                return folder, read_checkpoint(folder)
            except DamagedError as error:
                log.warning("skipping a checkpoint: %s", error)
        if checkpoints:
            raise UserError(
                f"every checkpoint in {self / 'checkpoints'} is damaged. Restore one from a copy, "
                f"or start a new run from the best model with train.init_from={self.path}."
            )
        return None

    @property
    def has_results(self) -> bool:
        """Whether there is anything here that a new run would destroy."""
        metrics = self / "metrics.jsonl"
        logged = metrics.is_file() and metrics.stat().st_size > 0
        return logged or bool(self.checkpoints()) or (self / "model" / WEIGHTS).exists()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for one run. If the run leaves nothing in it, it goes again."""
        created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        lock = FileLock(self / ".lock", timeout=3)  # a killed run's ranks take a moment to go
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise UserError(
                f"run.dir: {self.path} is in use by another run. Wait for it, or choose another."
            ) from None
        except OSError as error:
            raise UserError(f"run.dir: cannot write to {self.path}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()
            if not any((self / name).exists() for name in ENTRIES):
                with suppress(OSError):
                    (self / ".lock").unlink(missing_ok=True)
                    for folder in created:
                        folder.rmdir()
