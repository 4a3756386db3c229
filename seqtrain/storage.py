"""Write files and folders so that a reader sees all of one or none of it."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from seqtrain.errors import UserError

Folder = str | os.PathLike[str]

FORMAT = 1
PARTIAL = ".partial"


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
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        remove(partial)
        yield partial
        for written in [*(partial.rglob("*") if partial.is_dir() else []), partial]:
            sync(written)
        os.replace(partial, path)
        sync(path.parent)
    finally:
        remove(partial)


def remove_partial(folder: Path, name: str = "*") -> None:
    """Clear up after killed writers. The caller holds the lock that they held."""
    for leftover in folder.glob(f".{name}.*{PARTIAL}"):
        remove(leftover)


@contextmanager
def text_output(path: Path) -> Iterator[TextIO]:
    """Open a user's output file. Devices and pipes cannot be renamed onto, so they are direct."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the name of a file to write.")
    if path.exists() and (not path.is_file() or path.parts[:2] == ("/", "dev")):
        with path.open("w", encoding="utf-8", newline="\n") as stream:
            yield stream
        return
    with staged(path.resolve()) as partial, partial.open("w", encoding="utf-8", newline="\n") as f:
        yield f


def refuse_overwriting(inputs: Sequence[Path | None], outputs: Sequence[Path | None]) -> None:
    existing = [path for path in inputs if path and path.exists()]
    for output in outputs:
        if output and output.is_file() and any(map(output.samefile, existing)):
            raise UserError(f"{output} is also an input. Choose another name for the output.")


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists. Choose a new or empty folder for the output.")


def write_text(path: Path, text: str) -> None:
    with staged(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format": FORMAT, **content}, ensure_ascii=False, indent=1) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise damaged(path, error) from None
    return without_format(content, path)


class DamagedError(UserError):
    """A file that seqtrain stored is missing or is not what was written."""


def damaged(path: Path, cause: object) -> DamagedError:
    reason = getattr(cause, "strerror", None) or str(cause).strip().partition("\n")[0]
    return DamagedError(f"{path} is missing or damaged ({reason}). Restore it from a copy.")


def without_format(content: Any, path: Path) -> dict[str, Any]:
    """Check the format version of a stored mapping and return the rest of it."""
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise damaged(path, "it has no format version")
    if content["format"] > FORMAT:
        raise UserError(
            f"{path} has format {content['format']}, and this seqtrain reads formats up to "
            f"{FORMAT}. Upgrade seqtrain."
        )
    return {key: value for key, value in content.items() if key != "format"}


def one_line(text: str) -> str:
    """A model can write a line break, which would put all later lines out of step."""
    return " ".join(text.splitlines())
