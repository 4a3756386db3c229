"""Find out what format a file is in. Its content decides, since file endings lie."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from seqtrain.data.files import Files, Format, Row, expand
from seqtrain.data.formats import delimited, po, records, spreadsheet, tmx, wmt, xliff
from seqtrain.data.formats.grid import HEADER_WORD, TITLE_ROWS, column_name
from seqtrain.data.formats.kaldi import kaldi_files
from seqtrain.data.formats.source import Source
from seqtrain.data.lines import read_lines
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


def _bytes(*signatures: bytes) -> Callable[[Source], bool]:
    return lambda source: source.head.startswith(signatures)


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
_PO = r'(?:#.*\n\s*)*+(?:msgctxt\s*".*\n(?:\s*".*\n)*+\s*)?msgid\s*"'
DELIMITED = FileFormat("delimited text", lambda source: True, delimited.read, may_be_text=True)
FORMATS = (
    FileFormat("a Parquet table", _bytes(b"PAR1\x15"), records.read_parquet),
    FileFormat("a workbook or a zip archive", _bytes(b"PK\x03\x04"), spreadsheet.read),
    FileFormat(
        "an Office document",
        _bytes(b"\xd0\xcf\x11\xe0"),
        _refused("is an Office document in an old format. Save it as xlsx or CSV"),
    ),
    FileFormat(
        "a compiled gettext catalogue",
        _bytes(b"\xde\x12\x04\x95", b"\x95\x04\x12\xde"),
        _refused("is a compiled gettext catalogue. Give its PO file, which msgunfmt can restore"),
    ),
    FileFormat(
        "an Arrow table",
        _bytes(b"ARROW1\0", b"\xff\xff\xff\xff"),
        _refused("is an Arrow table. Save it as Parquet, as with a dataset's to_parquet"),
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


def looks_like(source: Source) -> str | None:
    """Name the kind of table that a file seems to be, although it could be lines of text."""
    format = format_of(source)
    if format is not DELIMITED:
        return format.name
    sample = list(islice(read_lines(source.path, source.encoding), TITLE_ROWS))
    ending = re.search(r"\.[ct]sv\b", source.path.name.casefold())
    for delimiter in ("|||", *delimited.DELIMITERS):
        rows = delimited.sample_rows(sample, delimiter)
        sizes = {len(row) for row in rows[1:]}
        for row in rows[:3]:
            names = [column_name(cell) for cell in row]
            if len(set(names)) > 1 and len(row) in sizes and all(map(HEADER_WORD.fullmatch, names)):
                return "a table with a header"
        is_regular = len(sizes) == 1 and min(sizes) > 1 and all(row[0] for row in rows)
        if is_regular and (ending or (delimiter in ("|||", "\t") and len(rows) > 2)):
            return f"a table that is separated by {delimiter!r}"
    return None


def may_be_table(source: Source, known_tables: Sequence[Path]) -> bool:
    """More readily than `looks_like`: it ends as a known table does, or all lines have cells."""
    if any(source.path.suffixes == table.suffixes != [".txt"] for table in known_tables):
        return True
    filled = islice(filter(str.strip, source.lines()), TITLE_ROWS)
    delimiter = source.format.delimiter or "\t"
    return bool(looks_like(source)) or all(delimiter in line for line in filled)


def names_columns(line: str, fields: Sequence[str], format: Format) -> bool:
    """Whether a line is the header or a record of a table with these fields."""
    source, *labels = (column_name(format.columns.get(field, field)) for field in fields)
    with suppress(ValueError, RecursionError):
        record = json.loads(line)
        record = record[0] if isinstance(record, list) and record else record
        if isinstance(record, dict):
            return source.partition(".")[0] in map(column_name, record)
    marks = re.escape(format.delimiter or "\t") + r"|\|\|\||[\t,;|]"
    cells = [column_name(cell.strip(' "')) for cell in re.split(marks, line)]
    others = [cell for cell in cells if cell != source]
    is_header = any(cell in labels or HEADER_WORD.fullmatch(cell) for cell in others)
    return source in cells and not source.isdecimal() and is_header


def tables_at(files: Files, paths: str | list[str], key: str) -> Files:
    """For audio, a folder is in Kaldi's layout or in LJSpeech's."""
    if isinstance(paths, str) and files.starts_with_audio and Path(paths).is_dir():
        if not Path(paths, "metadata.csv").exists():
            return kaldi_files(files, Path(paths), key)
        paths = str(Path(paths, "metadata.csv"))
    return replace(files, tables=expand(paths, key))
