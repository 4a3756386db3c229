"""Write a command's results. They never replace what it reads, or anything of a run's."""

import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TextIO

from seqtrain.errors import RunError, UserError
from seqtrain.store.files import DISK_FULL, open_text, staged
from seqtrain.store.kinds import enclosing_run, is_stored_file

_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/\w+/fd/\d+")
_DISK_FULL_IN_WORDS = re.compile("|".join(map(os.strerror, DISK_FULL)))  # from Rust and C++


class Outputs:
    """An output gets its name only when it is whole, and an earlier one stays until then.

    Args:
        inputs: The files that the results come from. If one is private, so are new outputs.
        others: Further files that the command or its model depends on.
    """

    def __init__(self, inputs: Iterable[Path | None] = (), others: Iterable[Path] = ()) -> None:
        own = _files(inputs)
        self._protected = own + _files(others)
        self._mask = 0o777
        for status in own:
            if not status.st_mode & stat.S_IRGRP:
                self._mask &= ~stat.S_IRWXG
            if not status.st_mode & stat.S_IROTH:
                self._mask &= ~stat.S_IRWXO

    def check_file(self, path: Path | None) -> None:
        """Call this before long work, if the file is written only afterwards."""
        if path is None or _is_stream(path):
            return
        if path.is_dir():
            raise UserError(f"{path} is a folder. Give the name of a file to write.")
        _require_outside_runs(path)
        if not path.exists():
            return
        if is_stored_file(path):
            raise UserError(
                f"{path} belongs to a run or model. Choose another name for the output."
            )
        if any(os.path.samestat(path.stat(), status) for status in self._protected):
            raise UserError(f"{path} is also an input. Choose another name for the output.")

    @contextmanager
    def text(self, path: Path | None) -> Iterator[TextIO]:
        """No path means stdout."""
        self.check_file(path)
        if path is None or _is_stream(path):
            with open_text(path) if path else nullcontext(sys.stdout) as stream:
                yield stream
            return
        with _naming_a_full_disk(path), staged(path.resolve()) as partial:
            partial.touch(0o666 & self._mask)
            with open_text(partial) as stream:
                if path.exists():
                    with suppress(OSError):  # only a member may give a file to a group
                        os.chown(partial, -1, path.stat().st_gid)
                    partial.chmod(stat.S_IMODE(path.stat().st_mode))
                yield stream

    def check_folder(self, path: Path) -> None:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise UserError(f"{path} already exists. Choose a new or empty folder for the output.")
        _require_outside_runs(path)

    @contextmanager
    def folder(self, path: Path) -> Iterator[Path]:
        """Yield an empty folder to fill."""
        self.check_folder(path)
        with _naming_a_full_disk(path), staged(path) as partial:
            partial.mkdir(self._mask)
            yield partial
            for file in partial.rglob("*"):
                file.chmod(file.stat().st_mode & self._mask)


def _files(paths: Iterable[Path | None]) -> list[os.stat_result]:
    return [path.stat() for path in paths if path and path.is_file()]


def _is_stream(path: Path) -> bool:
    """Devices and pipes cannot be renamed onto."""
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    return is_special or bool(_DESCRIPTOR.fullmatch(str(path)))


def _require_outside_runs(output: Path) -> None:
    if run := enclosing_run(output, ("checkpoints", "vocab")):
        raise UserError(f"{output} is part of the run {run}. Choose another name for the output.")


@contextmanager
def _naming_a_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except (UserError, RunError):
        raise
    except Exception as error:
        if not (cause := _DISK_FULL_IN_WORDS.search(str(error))):
            raise
        raise RunError(f"cannot write {path}: {cause[0]}. Make room, or write elsewhere.") from None
