"""Fetch a public file from the mirror folder or the internet, and check its hash."""

import http.client
import os
import urllib.request
from pathlib import Path

from seqtrain.data.cache import cached, sha256
from seqtrain.errors import UserError
from seqtrain.progress import Progress

_MOST_BYTES = 1 << 30


def fetch(url: str, name: str, expected: str | None) -> Path:
    """`name` is the file's path inside a mirror folder, and `expected` any SHA-256 of it."""
    mirror = os.environ.get("SEQTRAIN_DATA_MIRROR")
    if mirror and (path := Path(mirror).expanduser() / name).is_file():
        _verify(path, str(path), expected)
        return path

    def download(folder: Path) -> None:
        _download(url, folder / Path(name).name, name)
        _verify(folder / Path(name).name, url, expected)

    return cached("downloads", [name, expected], download) / Path(name).name


def _verify(path: Path, origin: str, expected: str | None) -> None:
    if expected and (found := sha256(path)) != expected:
        raise UserError(
            f"{origin} has the SHA-256 {found[:12]}..., not {expected[:12]}..., so it is not the "
            "published file. Fetch it again."
        )


def _download(url: str, path: Path, name: str) -> None:
    try:
        with urllib.request.urlopen(url, timeout=30) as response, path.open("wb") as stream:
            total = int(response.headers.get("Content-Length") or 0) or None
            with Progress(f"downloading {path.name}", total, "bytes") as progress:
                while progress.done < _MOST_BYTES and (chunk := response.read(1 << 16)):
                    progress.advance(stream.write(chunk))
    except (OSError, http.client.HTTPException) as error:
        raise UserError(
            f"cannot download {url} ({getattr(error, 'reason', error)}). Without internet, put "
            f"the file at {name} in a folder, and name that folder in SEQTRAIN_DATA_MIRROR."
        ) from None
