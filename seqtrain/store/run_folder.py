"""A run folder: its lock, and which of its checkpoints are whole."""

import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from seqtrain.errors import UserError
from seqtrain.progress import log
from seqtrain.store.config_file import read_config_file
from seqtrain.store.files import DamagedError, checksum, damaged, read_versioned, staged
from seqtrain.store.layout import (
    CONFIG,
    ENTRIES,
    METRICS,
    OPTIMIZER,
    PLAIN,
    STAGES,
    STATE,
    WEIGHTS,
    parts_of,
)
from seqtrain.store.migration import checkpoint_from_format_1


def read_record(checkpoint: Path) -> dict[str, Any]:
    """A checkpoint's state.json, in today's format."""
    format, record = read_versioned(checkpoint / STATE)
    if format == 1:
        folder = checkpoint.parent.parent
        keys, run = read_config_file(folder)
        # Once a resume has rewritten the config, it may name test data that has not been scored.
        is_as_it_ended = read_versioned(folder / CONFIG, yaml.safe_load)[0] == 1
        try:
            checkpoint_from_format_1(record, keys, run.test_data(keys) if is_as_it_ended else None)
        except (KeyError, TypeError, AttributeError) as error:
            raise damaged(checkpoint / STATE, error) from None
    return record


def read_checkpoint(folder: Path) -> dict[str, Any]:
    """Return a checkpoint's record, once its files have proved to be as they were written."""
    record = read_record(folder)
    present = [path.name for kind in (WEIGHTS, OPTIMIZER) for path in parts_of(folder / kind)]
    for name in dict.fromkeys([*present, *record.get("checksums", ())]):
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

    def stage(self, name: str) -> "RunFolder":
        return RunFolder(self.path / STAGES / name)

    @property
    def first_stage(self) -> "RunFolder":
        """The run whose config is that of the command: itself, unless it is made in stages."""
        return self.stage(PLAIN) if (self.stage(PLAIN) / CONFIG).exists() else self

    @property
    def last_stage(self) -> "RunFolder":
        """The run that this one leads up to, or else itself."""
        is_stage = self.path.parent.name == STAGES and (self.path.parent / PLAIN / CONFIG).exists()
        return RunFolder(self.path.parent.parent) if is_stage else self

    @property
    def resume_command(self) -> str:
        command = f"seqtrain resume {shlex.quote(str(self.last_stage.path))}"
        with suppress(UserError):
            if read_config_file(self.path)[1].code:
                return f"{command} --trust"
        return command

    @property
    def elsewhere(self) -> str:
        """Where to start anew, as the object of "Choose"."""
        if (self / "model" / WEIGHTS).is_file():
            return f"another run.dir, with train.init_from={self.path} to start from its model"
        return "another run.dir"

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
                f"every checkpoint in {self / 'checkpoints'} is damaged. Restore one from a copy. "
                f"Or choose {self.elsewhere}."
            )
        return None

    def unlink_shared(self) -> None:
        """Replace links by copies, so that writing to the run changes nothing outside it."""
        for link in (self / "checkpoints", *self.checkpoints().values()):
            if link.is_symlink():
                raise UserError(
                    f"run.dir: {link} is a link, and a run removes old checkpoints. Put the folder "
                    "itself there. To keep a run on another disk, link the whole run folder."
                )
        for path in (self / name for name in ENTRIES):
            appended_to = path.name in (METRICS, "train.log") and path.is_file()
            if not (path.is_symlink() or (appended_to and path.stat().st_nlink > 1)):
                continue
            if not path.exists():
                path.unlink()
            elif path.is_dir():
                target = path.resolve()
                path.unlink()
                with staged(path) as partial:
                    shutil.copytree(target, partial)
            else:
                with staged(path) as partial:
                    shutil.copyfile(path, partial)
            log.info("%s was a link, and is now the run's own", path)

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
