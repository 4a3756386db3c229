"""One file, as the reader of a format gets it."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from seqtrain.data.files import Format, Reading, Row
from seqtrain.data.lines import encoding_of, first_bytes, read_lines, read_text
from seqtrain.data.strings import MAX_LINE
from seqtrain.errors import UserError

MAX_RECORD = 10 * MAX_LINE  # characters in one unit or object, with its markup
MAX_WHOLE_FILE = 100_000_000  # characters, in the formats that do not stream
_DECLARED_ENCODING = re.compile(
    r"""\A<\?xml[^>]*\sencoding\s*=\s*["']([\w-]+)|^"Content-Type:.*charset=([\w-]+)\\n""", re.M
)


@dataclass(frozen=True)
class Source:
    """A row has a text for each of `fields`, and then for each of `optional`.

    Attributes:
        optional: Names of columns that are read if the file has them, and are blank otherwise.
        unused: Fields that the file may hold although they are not wanted, such as the answer.
        nested: Fields whose value may be a list of objects, which is read as JSON text.
    """

    path: Path
    fields: tuple[str, ...]
    format: Format
    reading: Reading
    optional: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()
    nested: tuple[str, ...] = ()

    @cached_property
    def head(self) -> bytes:
        return first_bytes(self.path)

    @cached_property
    def start(self) -> str:
        """The ASCII characters of the head, which are enough to tell a format in any encoding."""
        text = self.head[: 1 << 16].replace(b"\0", b"").decode("ascii", "ignore")
        return re.sub(r"\r\n?", "\n", text).lstrip()

    @cached_property
    def encoding(self) -> str:
        """An XML declaration or a PO header may name it, in place of `data.encoding`."""
        named = self.format.encoding
        if self.format.force_encoding:
            return named
        if declared := _DECLARED_ENCODING.search(self.start):
            with suppress(LookupError, UnicodeError):
                name = codecs.lookup(declared[1] or declared[2]).name
                if "<".encode(name) == b"<" and name not in ("utf-8", "ascii"):
                    named = name
        return encoding_of(self.path, named)

    def column(self, field: str) -> str:
        return self.format.columns.get(field, field)

    def lines(self) -> Iterator[str]:
        return read_lines(self.path, self.encoding, self.reading.progress)

    def text(self) -> Iterator[str]:
        return read_text(self.path, self.encoding, self.reading.progress)

    def whole_text(self, format: str) -> str:
        pieces = []
        size = 0
        for piece in self.text():
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_WHOLE_FILE:
                raise UserError(
                    f"{self.path} is over the limit of {MAX_WHOLE_FILE:,} characters for "
                    f"{format}. Split it into several files."
                )
        return "".join(pieces).lstrip("\ufeff")

    def note(self, *facts: str) -> None:
        """Tell the user how the file has been read."""
        self.reading.notes.append(f"{self.path.name}: {', '.join(facts)}")

    def warn(self, message: str) -> None:
        self.reading.warnings.append(f"{self.path}{message}")

    def skipped(self, line: int, what: str, id: str | None = None) -> Row:
        return Row(self.path, line, [""] * len(self.fields + self.optional), id, what)

    def bad_row(self, line: int, text: str, problem: str) -> None:
        self.reading.on_bad_row(Row(self.path, line, [text]), problem)

    def error(self, line: int, message: str) -> UserError:
        return UserError(f"{self.path}, line {line}: {message}")
