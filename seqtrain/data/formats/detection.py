"""The table of formats. A file's content decides which one it is in, since file endings lie."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from seqtrain.data.files import Row
from seqtrain.data.formats import delimited, po, records, spreadsheet, tmx, wmt, xliff
from seqtrain.data.formats.source import Source
from seqtrain.errors import UserError


@dataclass(frozen=True)
class FileFormat:
    """`side` reads one field's lines and texts from a file that is given as a line-aligned one."""

    name: str
    matches: Callable[[Source], object]
    read: Callable[[Source], Iterator[Row]]
    may_be_text: bool = False  # whether users' own texts can look like this
    side: Callable[[Source, str], list[tuple[int, str]]] | None = None
    references: Callable[[Source], int] = lambda source: 1


def _bytes(signature: bytes) -> Callable[[Source], bool]:
    return lambda source: source.head.startswith(signature)


def _text(pattern: str) -> Callable[[Source], object]:
    """A typed `data.delimiter` says that a file which merely starts like this is a table."""
    return lambda source: not source.format.delimiter and re.match(pattern, source.start)


_PROLOG = r"(?:<\?.*?\?>\s*|<!--.*?-->\s*|<!DOCTYPE(?:[^>\[]|\[.*?\])*+>\s*)*+"


def _markup(pattern: str) -> Callable[[Source], object]:
    return lambda source: re.match(_PROLOG + pattern, source.start, re.I | re.S)


def _refused(cause: str) -> Callable[[Source], Iterator[Row]]:
    def read(source: Source) -> Iterator[Row]:
        raise UserError(f"{source.path} {cause}.")

    return read


_KEY = r'"(?:[^"\\]|\\.)*"\s*:'
_PO = r'(?:#.*\n\s*)*+(?:msgctxt\s+".*\n(?:\s*".*\n)*+\s*)?msgid\s+"'
DELIMITED = FileFormat("delimited text", lambda source: True, delimited.read, may_be_text=True)
FORMATS = (
    FileFormat("a Parquet table", _bytes(b"PAR1\x15"), records.read_parquet),
    FileFormat("a workbook or a zip archive", _bytes(b"PK\x03\x04"), spreadsheet.read),
    FileFormat(
        "an Office document",
        _bytes(b"\xd0\xcf\x11\xe0"),
        _refused("is an Office document in an old format. Save it as xlsx or CSV"),
    ),
    FileFormat("TMX", _markup(r"<tmx[\s>]"), tmx.read),
    FileFormat("XLIFF", _markup(r"<(\w+:)?xliff[\s>]"), xliff.read),
    FileFormat(
        "a WMT test set",
        _markup(r"(?:<(?:srcset|refset|tstset|mteval|dataset)[\s>]|<doc\s[^>]*docid=)(?=.*<seg)"),
        wmt.read,
        side=wmt.read_side,
        references=wmt.count_references,
    ),
    FileFormat(
        "XML",
        _text(r"<\?xml\s[^>]*>\s*<"),
        _refused("is XML, but not TMX, XLIFF or a WMT test set. Convert it to JSON Lines"),
        may_be_text=True,
    ),
    FileFormat("gettext PO", lambda source: re.match(_PO, source.start), po.read),
    FileFormat("JSON Lines", _text(rf"\{{[ \t]*{_KEY}"), records.read_json_lines, may_be_text=True),
    FileFormat("a JSON array", _text(rf"\[\s*\{{\s*{_KEY}"), records.read_array, may_be_text=True),
    FileFormat(
        "JSON",
        _text(r"[\[{]\s*\n"),
        _refused("is JSON, but neither JSON Lines nor an array of objects. Convert it to one"),
        may_be_text=True,
    ),
    FileFormat(
        "JSON below a comment",
        _text(rf"(?:(?:```|//|#).*\n\s*)++\[?\s*\{{\s*{_KEY}"),
        _refused("has a comment or a code fence above its JSON. Remove it"),
        may_be_text=True,
    ),
    FileFormat(
        "Python dicts",
        _text(r"\[?\s*\{\s*'[^'\n]*'\s*:[^\t\n]*(\n|$)"),
        _refused("holds Python dicts, not JSON. Write each with json.dumps in place of str"),
        may_be_text=True,
    ),
    DELIMITED,
)


def format_of(source: Source) -> FileFormat:
    return next(format for format in FORMATS if format.matches(source))
