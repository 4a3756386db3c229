"""Turn the bytes of a file into text and lines, whatever its compression and encoding."""

import codecs
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import chardet
from xopen import xopen

from seqtrain.data.strings import MAX_LINE
from seqtrain.errors import UserError
from seqtrain.progress import Progress

MAX_BLANK_LINES = 2_000_000  # in a row; a spreadsheet can save a million
_CHUNK = 1 << 18
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@contextmanager
def _opened(path: Path) -> Iterator[io.BufferedReader]:
    """The stream has no name, so that xopen goes by the content and not by the ending."""
    try:
        with path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as stream:
            yield stream
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def _chunks(stream: io.BufferedReader, name: str, progress: Progress | None) -> Iterator[bytes]:
    position = 0
    try:
        is_pzstd = stream.peek(4).startswith(b"P*M\x18")  # which starts with a frame to skip
        plain: Any = xopen(stream, "rb", threads=0, format="zst" if is_pzstd else None)
        while chunk := plain.read1(_CHUNK):
            if progress and stream.seekable():
                progress.advance(stream.tell() - position)
                position = stream.tell()
            yield chunk
    except Exception as error:  # each decompressor has errors of its own
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise UserError(f"{name} is damaged or cut short ({error}). Copy it again.") from None


def first_bytes(path: Path) -> bytes:
    """The start of a file, decompressed."""
    with _opened(path) as stream:
        return next(_chunks(stream, str(path), None), b"")


def encoding_of(path: Path, named: str) -> str:
    """A UTF encoding if the file is in one, so that one legacy file does not garble the others."""
    with _opened(path) as stream:
        telling = (c for c in _chunks(stream, str(path), None) if b"\0" in c or not c.isascii())
        return _detected(next(telling, b""), named)


def _detected(sample: bytes, named: str) -> str:
    """The library only has to tell the UTF encodings from all others, for which one stands in."""
    found = chardet.detect(
        sample, max_bytes=_CHUNK, include_encodings=[*_UNICODE, "ascii", "cp1252"]
    )["encoding"]
    return codecs.lookup(found if found and found.lower().startswith("utf") else named).name


def read_text(path: Path, encoding: str, progress: Progress | None = None) -> Iterator[str]:
    """Yield a file's text in pieces. `progress` advances by bytes on disk."""
    with _opened(path) as stream:
        yield from _decoded(_chunks(stream, str(path), progress), str(path), encoding)


def _decoded(chunks: Iterable[bytes], name: str, encoding: str) -> Iterator[str]:
    line = 1
    try:
        for text in codecs.iterdecode(chunks, encoding):
            if "\0" in text:
                line += text.count("\n", 0, text.index("\0"))
                raise UserError(
                    f"{name}, line {line}: a zero byte, so this is not text. Remove it, or set "
                    "data.encoding if the file is UTF-16."
                )
            line += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        line += error.object[: error.start].decode(encoding, "replace").count("\n")
        raise UserError(
            f"{name}, line {line}: byte 0x{error.object[error.start]:02X} is not valid "
            f"{encoding}. Name the file's encoding, for example data.encoding=cp1252. A file "
            "that mixes encodings, or is cut short, has to be saved again."
        ) from None
    except UnicodeError as error:
        raise UserError(f"{name} is not {encoding} ({error}). Set data.encoding.") from None


def read_lines(
    path: Path, encoding: str = "utf-8", progress: Progress | None = None
) -> Iterator[str]:
    """Yield every line of a file in exactly this encoding, without its line end."""
    return _Splitter(str(path)).split(read_text(path, encoding, progress))


def stream_lines(
    stream: io.BufferedReader, name: str, encoding: str = "utf-8", force: bool = False
) -> Iterator[str]:
    """Yield the lines of a stream that can be read only once, each as soon as it has arrived."""
    chunks = _chunks(stream, name, None)
    head = next(chunks, b"")
    if not force:
        encoding = _detected(head, encoding)
    yield from _Splitter(name).split(_decoded(chain([head], chunks), name, encoding))


class _Splitter:
    """Cuts text at LF. Text with no LF at all and several CRs is from an old Mac."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lines = 0
        self.rest = ""
        self.end = "\n"
        self.blanks = 0

    def split(self, texts: Iterable[str]) -> Iterator[str]:
        for text in texts:
            yield from self._feed(text)
        yield from self._split_old_mac()
        if self.rest.lstrip("\ufeff"):
            yield from self._checked([self.rest.removesuffix("\x1a")])  # DOS's end-of-file mark

    def _feed(self, text: str) -> Iterator[str]:
        *lines, self.rest = (self.rest + text).split(self.end)
        yield from self._checked(lines)
        if len(self.rest) > MAX_LINE + 1:
            yield from self._split_old_mac()
        if len(self.rest) > MAX_LINE + 1:
            raise self._too_long()

    def _split_old_mac(self) -> Iterator[str]:
        if self.lines == 0 and self.rest.count("\r") > 1:
            self.end = "\r"
            yield from self._feed("")

    def _checked(self, lines: Iterable[str]) -> Iterator[str]:
        for raw in lines:
            line = raw.rstrip("\r").lstrip("\ufeff")
            if len(line) > MAX_LINE:
                raise self._too_long()
            self.lines += 1
            self.blanks = 0 if line.strip() else self.blanks + 1
            if self.blanks > MAX_BLANK_LINES:
                raise UserError(
                    f"{self.name}, line {self.lines}: more than the limit of {MAX_BLANK_LINES:,} "
                    "blank lines in a row. Check the file."
                )
            yield line

    def _too_long(self) -> UserError:
        return UserError(
            f"{self.name}, line {self.lines + 1}: longer than the limit of {MAX_LINE:,} "
            "characters. Put one example on each line."
        )
