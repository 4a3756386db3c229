"""Fetch a public file from the mirror folder or the internet, and check its hash."""

import glob
import http.client
import os
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from seqtrain.errors import UserError
from seqtrain.progress import Progress
from seqtrain.store.cache import cache_folder, cached, sha256
from seqtrain.store.files import DISK_FULL

_MOST_BYTES = 1 << 30
_ATTEMPTS = 3


class WrongFile(UserError):
    """A file is not the published one."""


class _CutShort(Exception):
    pass


def fetch(url: str, name: str, verify: Callable[[Path], object]) -> Path:
    """Return the file, which `verify` has accepted by not raising `WrongFile`.

    `name` is its path inside a mirror folder. A download that fails is not kept.
    """
    mirror = os.environ.get("SEQTRAIN_DATA_MIRROR")
    if mirror and (path := Path(mirror).expanduser() / name).is_file():
        verify(path)
        return path
    for earlier in (cache_folder() / "downloads").glob(f"*/{glob.escape(Path(name).name)}"):
        with suppress(WrongFile):
            verify(earlier)
            return earlier

    def download(folder: Path) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                _download(url, folder / Path(name).name, name)
                verify(folder / Path(name).name)
                return
            except (_CutShort, WrongFile) as error:
                if not attempts_left:
                    raise _failed(url, name, error) from None

    path = cached("downloads", [name, url], download) / Path(name).name
    verify(path)  # another process may have downloaded it
    return path


def has_hash(expected: str) -> Callable[[Path], None]:
    def verify(path: Path) -> None:
        if (found := sha256(path)) != expected:
            raise WrongFile(
                f"{path} has the SHA-256 {found[:12]}..., not {expected[:12]}..., so it is not the "
                "published file. Fetch it again."
            )

    return verify


def _failed(url: str, name: str, cause: object) -> UserError:
    return UserError(
        f"cannot download {url} ({cause}). Try again. Without internet, put the file at {name} in "
        "a folder, and name that folder in SEQTRAIN_DATA_MIRROR."
    )


def _download(url: str, path: Path, name: str) -> None:
    try:
        with urllib.request.urlopen(url, timeout=30) as response, path.open("wb") as stream:
            total = int(response.headers.get("Content-Length") or 0) or None
            with Progress(f"downloading {path.name}", total, "bytes") as progress:
                while progress.done < _MOST_BYTES and (chunk := response.read(1 << 16)):
                    progress.advance(stream.write(chunk))
    except (ConnectionResetError, TimeoutError, http.client.HTTPException) as error:
        raise _CutShort(f"it was cut short: {error}") from None
    except OSError as error:
        if error.errno in DISK_FULL:
            raise
        raise _failed(url, name, getattr(error, "reason", error)) from None
    if total and progress.done < total:
        raise _CutShort(f"it was cut short at {progress.done:,} of {total:,} bytes")
