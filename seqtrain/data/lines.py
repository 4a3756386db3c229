"""Turn the bytes of a text file into lines, whatever its compression, encoding and line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from seqtrain.data.strings import MAX_LINE
from seqtrain.errors import UserError
from seqtrain.progress import Progress

MAX_BLANK_LINES = 2_000_000  # in a row; a spreadsheet can save a million
_CHUNK = 1 << 18
_COMPRESSIONS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_UNREADABLE = {
    b"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Office document. Save it as CSV or text",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip, bzip2 or xz",
}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


def read_lines(
    path: Path, encoding: str = "utf-8", progress: Progress | None = None
) -> Iterator[str]:
    """Yield every line of a file without its line end. `progress` advances by bytes on disk."""
    try:
        if codecs.lookup(encoding).name != "utf-8" and path.is_file() and _is_utf8(path):
            encoding = "utf-8"  # one legacy file must not garble the UTF-8 files beside it
        with path.open("rb") as stream:
            yield from stream_lines(stream, str(path), encoding, progress)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def stream_lines(
    stream: io.BufferedReader, name: str, encoding: str = "utf-8", progress: Progress | None = None
) -> Iterator[str]:
    """Yield the lines of an open stream, each as soon as it has arrived."""
    chunks = _chunks(stream, name, progress)
    head = next(chunks, b"")
    decoder = codecs.getincrementaldecoder(_detect_encoding(head) or encoding)()
    splitter = _Splitter(name)
    for chunk in chain([head], chunks, [b""]):
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            good = error.object[: error.start].decode(error.encoding, "replace")
            raise UserError(
                f"{name}, line {splitter.line_at(good)}: byte 0x{error.object[error.start]:02X} "
                f"is not valid {error.encoding}. Name the file's encoding, for example "
                "data.encoding=cp1252."
            ) from None
        yield from splitter.feed(text)
    yield from splitter.finish()


def _chunks(stream: io.BufferedReader, name: str, progress: Progress | None) -> Iterator[bytes]:
    magic = stream.peek(10)[:10]
    for start, what in _UNREADABLE.items():
        if magic.startswith(start):
            raise UserError(f"{name} is {what}.")
    opener = next((op for pattern, op in _COMPRESSIONS.items() if re.match(pattern, magic)), None)
    plain = opener(stream) if opener else stream
    position = 0
    try:
        while chunk := plain.read1(_CHUNK):
            if progress and stream.seekable():
                progress.advance(stream.tell() - position)
                position = stream.tell()
            yield chunk
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"{name} is damaged or cut short ({error}). Copy it again.") from None


def _is_utf8(path: Path) -> bool:
    """Whether the file has characters beyond ASCII, and the first of them are valid UTF-8."""
    with path.open("rb") as stream:
        for chunk in _chunks(stream, str(path), None):
            if not chunk.isascii():
                try:
                    return not codecs.getincrementaldecoder("utf-8")().decode(chunk).isascii()
                except UnicodeDecodeError:
                    return False
    return False


def _detect_encoding(head: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    # UTF-16 without a mark: spaces and Latin letters leave a zero in every second byte.
    even, odd = head[0:4096:2].count(0), head[1:4096:2].count(0)
    if max(even, odd) > max(1, min(len(head), 4096) // 16, 8 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


class _Splitter:
    """Cuts text at LF. Text with no LF at all and several CRs is from an old Mac."""

    def __init__(self, name: str) -> None:
        self.name, self.lines, self.rest, self.end = name, 0, "", "\n"
        self.blanks = 0

    def line_at(self, text: str) -> int:
        return self.lines + text.count(self.end) + 1

    def feed(self, text: str) -> Iterator[str]:
        if "\0" in text:
            raise UserError(
                f"{self.name}, line {self.line_at(text[: text.index(chr(0))])}: a zero byte, so "
                "this is not text. Remove it, or set data.encoding if the file is UTF-16."
            )
        *lines, self.rest = (self.rest + text).split(self.end)
        yield from self._checked(lines)
        if len(self.rest) > MAX_LINE + 1:
            yield from self._split_old_mac()
        if len(self.rest) > MAX_LINE + 1:
            raise self._too_long()

    def finish(self) -> Iterator[str]:
        yield from self._split_old_mac()
        if self.rest.lstrip("\ufeff"):
            yield from self._checked([self.rest.removesuffix("\x1a")])  # DOS's end-of-file mark

    def _split_old_mac(self) -> Iterator[str]:
        if self.lines == 0 and self.rest.count("\r") > 1:
            self.end = "\r"
            yield from self.feed("")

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
