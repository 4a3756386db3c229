"""Write files and folders so that a reader sees all of one or none of it."""

import errno
import json
import math
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import yaml

from seqtrain.errors import UserError

Folder = str | os.PathLike[str]

FORMAT = 2
PARTIAL = ".partial"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def sync(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or folder, then sync it and rename it to `path`."""
    path = path.absolute()
    exists = path.is_dir()  # an empty folder may be a mount point, which cannot be renamed onto
    partial = (path if exists else path.parent) / f".{path.name}.{os.getpid()}{PARTIAL}"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        remove(partial)
        yield partial
        for written in [*(partial.rglob("*") if partial.is_dir() else []), partial]:
            sync(written)
        if exists:
            for entry in partial.iterdir():
                entry.rename(path / entry.name)
        else:
            _replace(partial, path)
        sync(path.parent)
    finally:
        remove(partial)


def _replace(partial: Path, path: Path) -> None:
    try:
        os.replace(partial, path)
    except OSError as error:
        if error.errno != errno.EBUSY:  # a single file that is mounted into a container
            raise
        shutil.copyfile(partial, path)


def checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as stream:
        while chunk := stream.read(1 << 22):
            value = zlib.crc32(chunk, value)
    return value


def remove_partial(folder: Path, name: str = "*") -> None:
    """Clear up after killed writers. The caller holds the lock that they held."""
    for leftover in folder.glob(f".{name}.*{PARTIAL}"):
        remove(leftover)


def open_text(path: Path) -> TextIO:
    """Only a file name that is not UTF-8 can fail to encode. Its escapes are valid in JSON too."""
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n")


def write_text(path: Path, text: str) -> None:
    with staged(path) as partial, open_text(partial) as stream:
        stream.write(text)


def as_json(record: object) -> str:
    """Valid JSON on one line, even for readers that also break lines at U+2028."""
    record = _without_nan(record)
    text = json.dumps(record, ensure_ascii=False)
    return text if len(text.splitlines()) == 1 else json.dumps(record)


def _without_nan(value: object) -> object:
    """JSON has no word for a number that is not finite, so such a number becomes null."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format": FORMAT, **content}, ensure_ascii=False, indent=1) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """For a file that is the same in all formats."""
    return read_versioned(path)[1]


def read_versioned(
    path: Path, parse: Callable[[str], Any] = json.loads
) -> tuple[int, dict[str, Any]]:
    """Return the format version of a stored mapping, and the rest of it."""
    try:
        content = parse(path.read_text(encoding="utf-8"))
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise damaged(path, error) from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise damaged(path, "it has no format version")
    if content["format"] > FORMAT:
        raise UserError(
            f"{path} has format {content['format']}, and this seqtrain reads formats up to "
            f"{FORMAT}. Upgrade seqtrain."
        )
    return content.pop("format"), content


class DamagedError(UserError):
    """A file that seqtrain stored is missing or is not what was written."""


def damaged(path: Path, cause: object) -> DamagedError:
    reason = getattr(cause, "strerror", None) or str(cause).strip().partition("\n")[0]
    return DamagedError(f"{path} is missing or damaged ({reason}). Restore it from a copy.")


def one_line(text: str) -> str:
    """A model can write a line break, which would put all later lines out of step."""
    return " ".join(text.splitlines())
