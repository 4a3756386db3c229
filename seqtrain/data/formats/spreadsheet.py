"""Read one sheet of an xlsx or ods workbook."""

import datetime
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from seqtrain.data.files import Row
from seqtrain.data.formats.grid import TITLE_ROWS, column_name, read_grid
from seqtrain.data.formats.source import Source
from seqtrain.errors import UserError, import_extra

MAX_UNPACKED_BYTES = 1_000_000_000  # a sheet is held in memory
MAX_CELLS = 50_000_000  # in the rectangle that holds them
_LAST_CELL = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,8})"')


def read(source: Source) -> Iterator[Row]:
    _check_archive(source)
    calamine = import_extra("python_calamine", f"reading {source.path}", "spreadsheet")
    try:
        with source.path.open("rb") as stream:  # without a name, it goes by the content
            workbook = calamine.CalamineWorkbook.from_filelike(stream)
            sheet = _choose_sheet(source, workbook, calamine.SheetVisibleEnum.Visible)
    except calamine.CalamineError as error:
        raise UserError(f"{source.path} is a damaged workbook ({error}). Save it again.") from None
    if sheet.start is not None:
        margin = [""] * sheet.start[1]  # columns go by their number in the sheet
        rows = ([*margin, *map(_text, row)] for row in sheet.iter_rows())
        facts = ["a workbook", f"sheet {sheet.name!r}"]
        if not any(map(str.isdecimal, source.format.columns.values())):
            margin.clear()
        yield from read_grid(source, enumerate(rows, 1), facts, "\t")


def _check_archive(source: Source) -> None:
    try:
        with zipfile.ZipFile(source.path) as archive:
            names = archive.namelist()
            size = sum(member.file_size for member in archive.infolist())
            sheets = [name for name in names if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name)]
            starts = [archive.open(name).read(4096) for name in sheets]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError):
        names = []
        size = 0
        starts = []
    if not starts and "content.xml" not in names:
        raise UserError(
            f"{source.path} is a zip archive, or a workbook that is damaged. Unpack it, or save "
            "the sheet as CSV."
        )
    if size > MAX_UNPACKED_BYTES or max(map(_cells, starts), default=0) > MAX_CELLS:
        raise UserError(
            f"{source.path} is over the limit for a workbook: {MAX_UNPACKED_BYTES:,} bytes "
            f"unpacked, and {MAX_CELLS:,} cells in a sheet. Save the sheet as CSV."
        )


def _cells(sheet_start: bytes) -> int:
    if not (last := _LAST_CELL.search(sheet_start)):
        return 0
    columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(last[1])))
    return int(columns * int(last[2]))


def _choose_sheet(source: Source, workbook: Any, visible: Any) -> Any:
    names = workbook.sheet_names
    wanted = source.format.sheet
    if wanted is not None:
        known = {str(number): name for number, name in enumerate(names, 1)}
        known |= {name.casefold(): name for name in names}
        if wanted.casefold() not in known:
            raise UserError(
                f"{source.path} has no sheet {wanted!r}. Set data.sheet to one of: "
                f"{', '.join(names)}."
            )
        return workbook.get_sheet_by_name(known[wanted.casefold()])
    shown = [entry.name for entry in workbook.sheets_metadata if entry.visible == visible]
    sheets = (sheet for sheet in map(workbook.get_sheet_by_name, shown) if sheet.start is not None)
    fits = {sheet.name: _fit(source, sheet) for sheet in sheets}
    chosen = max(fits, key=fits.__getitem__, default=names[0])
    if len(fits) > 1:
        source.warn(
            f" has the sheets {', '.join(fits)}, and only {chosen} is read. Choose with data.sheet."
        )
    return workbook.get_sheet_by_name(chosen)


def _fit(source: Source, sheet: Any) -> tuple[bool, bool]:
    """Whether a sheet has the wanted header, and whether it has enough columns."""
    wanted = {column_name(source.column(field)) for field in source.fields}
    top = (map(column_name, map(_text, row)) for row in sheet.to_python(nrows=TITLE_ROWS))
    return any(wanted <= set(names) for names in top), sheet.width >= len(wanted)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e15 else f"{value:.15g}"
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value)
