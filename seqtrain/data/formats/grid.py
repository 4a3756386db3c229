"""Read the wanted columns of rows of cells, finding the header if there is one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, tee

from seqtrain.data.files import EMPTY_ROWS, Row, UnclearColumns
from seqtrain.data.formats.source import Source
from seqtrain.errors import UserError
from seqtrain.progress import count

Record = tuple[int, list[str]]  # the line that it starts on, and its cells


class UnnamedHeader(UnclearColumns):
    """The first row looks like a header, but not with the names that were asked for."""


TITLE_ROWS = 20
# A first row made of these words alone is more likely a header than an example.
HEADER_WORD = re.compile(
    r"(source|target|src|tgt|trg|input|output|text|label|word|sentence|translation|original"
    r"|question|answer|prompt|completion|response|summary|article|document|pronunciation|id"
    r"|audio|path|file|transcript|transcription|anchor|positive|negative"
    r"|phonemes|score|english|german|french|spanish|italian|portuguese|dutch|russian|chinese"
    r"|japanese|korean|arabic|hindi|deutsch|englisch|en|de|fr|es|it|pt|nl|ru|zh|ja|ko|ar|hi|cs"
    r"|pl|tr|sv|fi|ro|uk|eng|deu|fra|spa)s?([ _-]?(\d|text|sentence|[a-z]{2}\b(?<=[ _-]..)))?"
)


@dataclass(frozen=True)
class _Layout:
    columns: list[int]  # of each field
    header: list[str] | None = None
    start: int = 0  # the number of rows above the first example


def width(cells: list[str]) -> int:
    """The number of cells up to the last one that holds something."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def column_name(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell).split()).casefold()


def read_grid(
    source: Source, records: Iterator[Record], facts: list[str], delimiter: str
) -> Iterator[Row]:
    """`facts` are what the format has to say of the file in the report."""
    records, ahead = tee(records)
    top = list(islice((record for record in ahead if width(record[1])), TITLE_ROWS))
    del ahead  # or it would keep all later records
    if not top:
        yield from (source.skipped(line, EMPTY_ROWS) for line, _ in records)
        return
    layout = _by_header(source, top) or _by_number(source, top)
    header, columns = layout.header, layout.columns
    source.note(*facts, _describe(layout, top))
    source.reading.header = source.reading.header or header
    sizes = Counter(width(cells) for _, cells in top[layout.start :])
    expected = width(header) if header else max(sizes.most_common(1)[0][0], max(columns) + 1)
    if header and not header[-1].strip() and sizes[len(header)] * 2 > sizes.total():
        expected = len(header)  # the last columns have no name
    names = [column_name(cell) for cell in header or []]
    optional = [names.index(name) if name in names else None for name in source.optional]
    header_line = top[layout.start - 1][0] if header else 0
    if not header:
        _refuse_cut_prose(source, top, delimiter)
    for line, cells in records:
        if line <= header_line:
            continue
        if not width(cells):
            yield source.skipped(line, EMPTY_ROWS)
        elif cells == header:  # files that were joined end to end
            yield source.skipped(line, "repeated headers")
        elif len(cells) <= max(columns) or width(cells) > expected:
            problem = f"{count(len(cells), 'column')} where the table has {expected}"
            source.bad_row(line, delimiter.join(cells), problem)
        else:
            texts = [cells[column] for column in columns]
            texts += ["" if n is None or n >= len(cells) else cells[n] for n in optional]
            yield Row(source.path, line, texts)


def _refuse_cut_prose(source: Source, top: list[Record], delimiter: str) -> None:
    """Where one column is wanted, lines of text with a comma each look like a table of two."""
    format = source.format
    if len(source.fields) > 1 or format.delimiter or format.columns or delimiter not in ",;":
        return
    is_spaced = any(cell.startswith(" ") for _, cells in top for cell in cells[1:])
    if is_spaced or ".csv" not in source.path.name.casefold():
        raise UserError(
            f"{source.path} has no header, so {delimiter!r} may separate its columns or be part of "
            f"its texts. Set data.delimiter='{delimiter}', or give one text a line as --input."
        )


def _by_header(source: Source, top: list[Record]) -> _Layout | None:
    """The header is the first row that has the wanted names."""
    if source.format.header is False:
        return None
    wanted = [column_name(source.column(field)) for field in source.fields]
    named = [name for name in wanted if not name.isdecimal()]
    for index, (line, cells) in enumerate(top):
        found = [column_name(cell) for cell in cells]
        if set(named or source.fields) <= set(found):
            if twice := [name for name in named if found.count(name) > 1]:
                raise source.error(
                    line,
                    f"two columns are called {twice[0]!r}. Choose by number with data.columns.*.",
                )
            columns = [found.index(name) if name in named else int(name) - 1 for name in wanted]
            return _Layout(columns, cells, index + 1)
    return None


def _by_number(source: Source, top: list[Record]) -> _Layout:
    fields, format = source.fields, source.format
    full = [n for n, (_, cells) in enumerate(top) if width(cells) >= len(fields)]
    first = full[0] if full else 0
    line, cells = top[first]
    shown = ", ".join(repr(cell[:40]) for cell in cells[:12])
    wanted = [column_name(source.column(field)) for field in fields]
    for field, name in zip(fields, wanted, strict=True):
        if field in format.columns and not name.isdecimal():
            raise UnclearColumns(
                f"{source.path} has no column {format.columns[field]!r} (data.columns.{field}). "
                f"Its first row is {shown}."
            )
    if max(len(cells) for _, cells in top) < len(fields):
        raise UserError(
            f"{source.path} has {count(len(cells), 'column')}, but {' and '.join(fields)} need "
            f"{len(fields)}. Add the others, or check data.delimiter. Its first row is {shown}."
        )
    widths = Counter(width(top[n][1]) for n in full)
    usual = widths.most_common(1)[0][0] if widths else len(fields)
    keys = " and ".join(f"data.columns.{field}" for field in fields)
    named = [name for name in wanted if not name.isdecimal()]
    if named and usual not in (len(fields), len(fields) + len(source.unused)):
        raise UnclearColumns(
            f"{source.path} has {max(usual, width(cells))} columns and no header with "
            f"{' and '.join(named)}. Set {keys} to names or to numbers from 1. Its first row is "
            f"{shown}."
        )
    columns = [int(name) - 1 if name.isdecimal() else n for n, name in enumerate(wanted)]
    if max(columns) >= usual:  # the file lacks the unused columns, so the later ones move up
        absent = [int(n) - 1 for n in map(source.column, source.unused) if n.isdecimal()]
        columns = [column - sum(gap < column for gap in absent) for column in columns]
    used = range(len(cells)) if source.unused else columns
    labels = [column_name(cell) for n, cell in enumerate(cells) if n in used]
    has_header_words = len(set(labels)) > 1 and all(map(HEADER_WORD.fullmatch, labels))
    if isinstance(format.header, tuple):
        is_header = has_header_words or set(labels) <= set(map(column_name, format.header))
        return _Layout(columns, cells, first + 1) if is_header else _Layout(columns)
    if format.header:
        return _Layout(columns, cells, first + 1)
    if format.header is None and has_header_words:
        raise UnnamedHeader(
            f"{source.path}, line {line}: {shown} looks like a header. If it is, name the columns "
            f"with {keys}; if it is an example, set data.header=false."
        )
    return _Layout(columns)


def _describe(layout: _Layout, top: list[Record]) -> str:
    if layout.header is None:
        return "no header (data.header=true skips the first row)"
    above = f", {count(layout.start - 1, 'row')} above it skipped" if layout.start > 1 else ""
    return f"header on line {top[layout.start - 1][0]}{above}"
