"""Keep what is costly to make in folders that are named by what went into them."""

import hashlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from seqtrain.errors import UserError
from seqtrain.progress import Progress
from seqtrain.storage import remove_partial, staged, write_text

_LAYOUT = 2  # raise this when readers, tokenizers or cached files change
_LARGE_FILE = 1 << 26


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "seqtrain"
    return Path(os.environ.get("SEQTRAIN_CACHE") or home).expanduser().absolute()


def digest(ingredients: object) -> str:
    return hashlib.sha256(json.dumps(ingredients, sort_keys=True).encode()).hexdigest()[:32]


def sha256(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def fingerprint(path: Path) -> str:
    """The hash of a file's content. A large file is hashed again only once it has been touched."""
    stat = path.stat()
    if stat.st_size < _LARGE_FILE or time.time() - stat.st_ctime < 2:
        return sha256(path)
    identity = [str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]

    def hash_once(folder: Path) -> None:
        with Progress(f"hashing {path.name}"):
            write_text(folder / "sha256", sha256(path))

    return (cached("hashes", identity, hash_once) / "sha256").read_text()


def cached(kind: str, ingredients: object, build: Callable[[Path], None]) -> Path:
    """Return the folder for these ingredients. Of several processes, one builds and others wait."""
    folder = cache_folder() / kind / digest([_LAYOUT, ingredients])
    if folder.is_dir():
        return folder
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with Progress("waiting for another process to fill the cache"):
            lock.acquire()
    except OSError as error:
        raise UserError(
            f"cannot write to the cache {cache_folder()}: {error.strerror}. Set SEQTRAIN_CACHE "
            "to another folder."
        ) from None
    try:
        if not folder.is_dir():
            remove_partial(folder.parent, folder.name)
            with staged(folder) as partial:
                partial.mkdir()
                build(partial)
    finally:
        lock.release()
    return folder
