"""Add a column with the translations to a table. The source column is found as in training."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from seqtrain.data.files import Row
from seqtrain.data.formats import delimited, spreadsheet
from seqtrain.data.formats.grid import TITLE_ROWS, Record, column_name, read_grid, width
from seqtrain.data.formats.source import Source
from seqtrain.data.languages import named_language, same_written_language
from seqtrain.documents.units import Job
from seqtrain.errors import import_extra

_FORMULA = ("=", "+", "-", "@")


def translate_text(job: Job) -> bytes:
    """The new cell goes at the end of its row's last line, so all others stay as they are."""
    source = job.source
    text = job.text("a table")
    if not text.strip():
        return text.encode()
    dialect = delimited.dialect_of(source)
    records = list(delimited.records_of(source, dialect))
    rows = list(delimited.read(_with_source_column(job, records)))
    cells = _new_cells(job, rows, records)
    is_one_column = all(len(own) == 1 for _, own in records)
    if is_one_column and source.path.suffix.lower() == ".csv":  # which shows no separator
        saved = io.StringIO()
        csv.writer(saved).writerows(
            [*own, *map(_as_text, cells.get(n, [""]))] for n, own in records
        )
        return saved.getvalue().encode("utf-8-sig")
    lines = re.findall(r"([^\n]*?)(\r?\n|\Z)" if "\n" in text else r"([^\r]*)(\r|\Z)", text)
    lines = lines[:-1] if lines[-1] == ("", "") else lines
    columns = max(len(own) for _, own in records)
    for (first, own), (following, _) in pairwise([*records, (len(lines) + 1, [])]):
        if first in cells:
            content, end = lines[following - 2]
            padding = dialect.delimiter * (columns - len(own) + 1)
            added = dialect.delimiter.join(_quoted(cell, dialect) for cell in cells[first])
            lines[following - 2] = content + padding + added, end
    written = "".join(content + end for content, end in lines)
    is_plain_utf8 = source.encoding in ("utf-8", "ascii")
    return written.encode("utf-8" if is_plain_utf8 else "utf-8-sig")  # which Excel needs


def translate_workbook(job: Job) -> bytes:
    path = job.source.path
    openpyxl = import_extra("openpyxl", f"translating {path}", "documents")
    names = [sheet.name for sheet in spreadsheet.chosen_sheets(job.source)]
    book = openpyxl.load_workbook(path, rich_text=True)
    for sheet in (book[name] for name in names):
        records, columns = _records_of(sheet)
        job.source.reading.header = None
        read = list(read_grid(_with_source_column(job, records), iter(records), [], "\t"))
        for number, texts in _new_cells(job, read, records).items():
            for place, text in enumerate(texts, columns + 1):
                sheet.cell(number, place, text).data_type = "s"  # never a formula
    saved = io.BytesIO()
    book.save(saved)
    return saved.getvalue()


def _records_of(sheet: Any) -> tuple[list[Record], int]:
    """Also return the last column in use. `iter_rows` would go on to any cell with a style."""
    filled = [cell for cell in sheet._cells.values() if cell.value is not None]
    rows = max((cell.row for cell in filled), default=0)
    columns = max((cell.column for cell in filled), default=0)
    grid = [[""] * columns for _ in range(rows)]
    for cell in filled:
        grid[cell.row - 1][cell.column - 1] = "" if cell.data_type == "f" else str(cell.value)
    return list(enumerate(grid, 1)), columns


def _with_source_column(job: Job, records: Sequence[Record]) -> Source:
    """Unless another is named, it is the one that the header calls by the model's language."""
    source = job.source
    top = [cells for _, cells in records[:TITLE_ROWS] if width(cells)]
    names = {column_name(cell) for cells in top for cell in cells}
    language = job.languages[0]
    if not language or column_name(source.column("source")) in names:
        return source
    headers = (cells for cells in top if width(cells) == max(map(width, top)))
    codes = {cell: named_language(cell) for cell in next(headers, [])}
    fitting = [c for c, code in codes.items() if code and same_written_language(code, language)]
    if len(fitting) != 1 or "source" in source.format.columns:
        return source
    return replace(source, format=replace(source.format, columns={"source": fitting[0]}))


def _new_cells(job: Job, rows: Iterable[Row], records: Sequence[Record]) -> dict[int, list[str]]:
    """By the line on which their row starts, the header's too. A reviewer gets a second column."""
    wanted = [row for row in rows if not row.skipped]
    results = job.translate([[row.texts[0]] for row in wanted])
    cells = {row.line: [r.text, r.note] for row, r in zip(wanted, results, strict=True)}
    if header := job.source.reading.header:
        name = job.languages[1] or "translation"
        name = f"{name} (machine)" if name in header else name
        cells |= {line: [name, "review"] for line, own in records if own == header and width(own)}
    columns = 1 if job.review_below is None else 2
    return {line: own[:columns] for line, own in cells.items()}


def _as_text(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(_FORMULA) else text


def _quoted(text: str, dialect: delimited.Dialect) -> str:
    text = _as_text(text)
    signs = [dialect.delimiter, "\n", "\r", *(['"'] if dialect.quoted else [])]
    needs_quotes = any(sign in text for sign in signs)
    return '"{}"'.format(text.replace('"', '""')) if needs_quotes else text
