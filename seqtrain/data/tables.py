"""Read the wanted columns of a TSV or CSV file, finding its header if it has one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from seqtrain.data.delimited import (
    QuoteError,
    Record,
    column_name,
    find_dialect,
    split_records,
    width,
)
from seqtrain.data.files import Format, Reading, Row
from seqtrain.data.lines import read_lines
from seqtrain.errors import UserError
from seqtrain.progress import count

_TITLE_ROWS = 20
# A first row made of these words alone is more likely a header than an example.
_HEADER_WORD = re.compile(
    r"(source|target|src|tgt|trg|input|output|text|label|word|sentence|translation|original"
    r"|question|answer|prompt|completion|response|summary|article|document|pronunciation|id"
    r"|audio|path|file|transcript|transcription|anchor|positive|negative"
    r"|phonemes|score|english|german|french|spanish|italian|portuguese|dutch|russian|chinese"
    r"|japanese|korean|arabic|hindi|deutsch|englisch|en|de|fr|es|it|pt|nl|ru|zh|ja|ko|ar|hi|cs"
    r"|pl|tr|sv|fi|ro|uk|eng|deu|fra|spa)s?([ _-]?(\d|text|sentence|[a-z]{2}\b(?<=[ _-]..)))?"
)


def read_table(
    path: Path, fields: tuple[str, ...], format: Format, reading: Reading
) -> Iterator[Row]:
    names = [_name(format.columns.get(field, field)) for field in fields]
    dialect = find_dialect(path, format, names)
    records = split_records(read_lines(path, format.encoding, reading.progress), dialect)
    try:
        filled = _without_empty(records, reading)
        top = list(islice(filled, _TITLE_ROWS))
        if not top:
            return
        start, header, columns = _locate(path, top, fields, format)
        reading.notes.append(_describe(path, dialect.delimiter, top, start, header))
        sizes = Counter(width(cells) for _, cells in top[start:])
        expected = width(header) if header else max(sizes.most_common(1)[0][0], max(columns) + 1)
        if header and not header[-1].strip() and sizes[len(header)] * 2 > sizes.total():
            expected = len(header)  # the last columns have no name
        for line, cells in chain(top[start:], filled):
            if cells == header:  # files that were joined end to end
                reading.counts["repeated headers skipped"] += 1
            elif len(cells) <= max(columns) or width(cells) > expected:
                problem = f"{count(len(cells), 'column')} where the table has {expected}"
                reading.on_bad_row(Row(path, line, [dialect.delimiter.join(cells)]), problem)
            else:
                yield Row(path, line, [cells[column] for column in columns])
    except QuoteError as error:
        raise UserError(
            f"{path}, line {error.line}: a cell opens with a quote that does not close at its "
            "end. Fix the line, or set data.quoting=false if quotes are part of the text."
        ) from None


def _name(cell: str) -> str:
    return column_name(unicodedata.normalize("NFC", cell))


def _without_empty(records: Iterator[Record], reading: Reading) -> Iterator[Record]:
    for line, cells in records:
        if line == 1 and re.fullmatch(r'"?sep=.?"?', "".join(cells)):
            continue
        if width(cells):
            yield line, cells
        else:
            reading.counts["empty rows skipped"] += 1


def _locate(
    path: Path, top: list[Record], fields: tuple[str, ...], format: Format
) -> tuple[int, list[str] | None, list[int]]:
    """Return where in `top` the examples start, the header if any, and each field's column."""
    wanted = [_name(format.columns.get(field, field)) for field in fields]
    named = [name for name in wanted if not name.isdecimal()]
    for index, (line, cells) in enumerate(top if format.header is not False else []):
        found = [_name(cell) for cell in cells]
        if set(named or fields) <= set(found):
            for name in named:
                if found.count(name) > 1:
                    raise UserError(
                        f"{path}, line {line}: two columns are called {name!r}. Choose by "
                        "number with data.columns.*."
                    )
            columns = [found.index(name) if name in named else int(name) - 1 for name in wanted]
            return index + 1, cells, columns

    # No header has the wanted names, so columns go by number.
    first = next((n for n, (_, cells) in enumerate(top) if width(cells) >= len(fields)), 0)
    line, cells = top[first if format.header else 0]
    shown = ", ".join(repr(cell[:40]) for cell in top[first][1][:12])
    for field, name in zip(fields, wanted, strict=True):
        if field in format.columns and not name.isdecimal():
            raise UserError(
                f"{path} has no column {format.columns[field]!r} (data.columns.{field}). "
                f"Its first row is {shown}."
            )
    widths = Counter(width(cells) for _, cells in top if width(cells) >= len(fields))
    keys = " and ".join(f"data.columns.{field}" for field in fields)
    if named and widths and (usual := widths.most_common(1)[0][0]) != len(fields):
        raise UserError(
            f"{path} has {max(usual, width(top[first][1]))} columns and no header with "
            f"{' and '.join(named)}. Set {keys} to names or to numbers from 1. Its first row is "
            f"{shown}."
        )
    columns = [int(name) - 1 if name.isdecimal() else n for n, name in enumerate(wanted)]
    if format.header:
        return first + 1, cells, columns
    labels = [_name(cell) for n, cell in enumerate(top[first][1]) if n in columns]
    if format.header is None and len(set(labels)) > 1 and all(map(_HEADER_WORD.fullmatch, labels)):
        raise UserError(
            f"{path}, line {top[first][0]}: {shown} looks like a header. If it is, name the "
            f"columns with {keys}; if it is an example, set data.header=false."
        )
    return 0, None, columns


def _describe(
    path: Path, delimiter: str, top: list[Record], start: int, header: list[str] | None
) -> str:
    if header is None:
        layout = "no header (data.header=true skips the first row)"
    else:
        above = f", {count(start - 1, 'row')} above it skipped" if start > 1 else ""
        layout = f"header on line {top[start - 1][0]}{above}"
    return f"{path.name}: separated by {delimiter!r}, {layout}"
