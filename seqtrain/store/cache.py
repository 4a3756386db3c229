"""Keep what is costly to make in folders that are named by what went into them."""

import errno
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from seqtrain.errors import RunError, UserError
from seqtrain.progress import Progress, log
from seqtrain.store.files import (
    DISK_FULL,
    DamagedError,
    checksum,
    read_json,
    remove,
    remove_partial,
    staged,
    write_json,
    write_text,
)

_LAYOUT = 4  # raise this when readers, tokenizers or cached files change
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
    identity = [str(path.resolve()), *_identity(path)]

    def hash_once(folder: Path) -> None:
        with Progress(f"hashing {path.name}"):
            write_text(folder / "sha256", sha256(path))

    return (cached("hashes", identity, hash_once) / "sha256").read_text()


def cached(kind: str, ingredients: object, build: Callable[[Path], None]) -> Path:
    """Return the folder for these ingredients, building it if it is missing or damaged.

    Of several processes, one builds and the others wait.
    """
    folder = entry(kind, ingredients)
    if _is_whole(folder):
        return folder
    with _locked(folder):
        if not _is_whole(folder):
            if folder.exists():
                log.info("the cache's entry %s cannot be trusted, so it is made again", folder)
                remove(folder)
            remove_partial(folder.parent, folder.name)
            with staged(folder) as partial:
                partial.mkdir(0o700)  # it holds the user's texts
                build(partial)
                files = (path for path in partial.rglob("*") if path.is_file())
                manifest = {str(path.relative_to(partial)): _stamp(path) for path in files}
                write_json(folder.with_suffix(".json"), {"files": manifest})
    return folder


def entry(kind: str, ingredients: object) -> Path:
    return cache_folder() / kind / digest([_LAYOUT, ingredients])


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    lock = FileLock(folder.with_suffix(".lock"))
    elsewhere = "SEQTRAIN_CACHE to another folder."
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with Progress("waiting for another process to fill the cache"):
            lock.acquire()
    except OSError as error:
        if error.errno == errno.EMFILE:
            raise
        raise UserError(
            f"cannot write to the cache {cache_folder()}: {error.strerror}. Set {elsewhere}"
        ) from None
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise RunError(
            f"cannot write to the cache {cache_folder()}: {error.strerror}. Make room, or set "
            + elsewhere
        ) from None
    finally:
        lock.release()


def _stamp(path: Path) -> list[int]:
    return [checksum(path), *_identity(path)]


def _is_whole(folder: Path) -> bool:
    """Small files are checked every time, and large ones once they have been touched."""
    try:
        manifest = read_json(folder.with_suffix(".json"))["files"]
        touched = False
        for name, (expected, *identity) in manifest.items():
            now = _identity(folder / name)
            if (now[0] < _LARGE_FILE or now != identity) and checksum(folder / name) != expected:
                return False
            touched |= now != identity and now[0] >= _LARGE_FILE
            manifest[name] = [expected, *now]
    except (DamagedError, FileNotFoundError, NotADirectoryError, KeyError, ValueError, TypeError):
        return False
    if touched:  # as after a copy
        with suppress(OSError):
            write_json(folder.with_suffix(".json"), {"files": manifest})
    return folder.is_dir()


def _identity(path: Path) -> list[int]:
    stat = path.stat()
    return [stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns]
