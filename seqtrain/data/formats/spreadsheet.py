"""Read the sheets of an xlsx or ods workbook."""

import datetime
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

from seqtrain.data.files import Row, UnclearSheet
from seqtrain.data.formats import workbook_size
from seqtrain.data.formats.grid import TITLE_ROWS, column_name, read_grid
from seqtrain.data.formats.source import Source
from seqtrain.errors import UserError, import_extra

_ALL = "all"
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, ExpatError, EOFError, RuntimeError, ValueError, LookupError,
    OSError,
)  # fmt: skip


def read(source: Source) -> Iterator[Row]:
    sheets = chosen_sheets(source)
    for sheet in (sheet for sheet in sheets if sheet.start is not None):
        rows = _rows(source, sheet)
        yield from (row._replace(id=sheet.name) for row in rows) if len(sheets) > 1 else rows


def chosen_sheets(source: Source) -> list[Any]:
    """The sheets that `data.sheet` stands for, of a workbook that is within the limits."""
    check_archive(source.path, workbook_size.LIMITS)
    calamine = import_extra("python_calamine", f"reading {source.path}", "spreadsheet")
    try:
        with source.path.open("rb") as stream:  # without a name, it goes by the content
            workbook = calamine.CalamineWorkbook.from_filelike(stream)
            return _choose_sheets(source, workbook, calamine.SheetVisibleEnum.Visible)
    except calamine.CalamineError as error:
        raise UserError(f"{source.path} is a damaged workbook ({error}). Save it again.") from None


def _rows(source: Source, sheet: Any) -> Iterator[Row]:
    by_number = any(map(str.isdecimal, source.format.columns.values()))
    margin = [""] * sheet.start[1] if by_number else []  # numbers count from the sheet's column A
    rows = ([*margin, *map(_text, row)] for row in sheet.iter_rows())
    return read_grid(source, enumerate(rows, 1), ["a workbook", f"sheet {sheet.name!r}"], "\t")


def check_archive(path: Path, limits: workbook_size.Limits) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            if workbook_size.is_workbook(archive):
                workbook_size.check_size(archive, limits)
                return
    except workbook_size.TooLarge:
        raise UserError(
            f"{path} is over the limit for a workbook: {limits}. Delete any stray cell, or save "
            "the sheet as CSV."
        ) from None
    except _DAMAGE:
        pass
    raise UserError(
        f"{path} is no workbook, or a damaged one. Unpack it if it is a zip archive, or save the "
        "sheet as CSV."
    )


def _choose_sheets(source: Source, workbook: Any, visible: Any) -> list[Any]:
    names = workbook.sheet_names
    wanted = source.format.sheet
    known = {str(number): name for number, name in enumerate(names, 1)}
    known |= {name.casefold(): name for name in names}
    if wanted == _ALL and _ALL in known and names[1:]:
        raise UserError(
            f"{source.path} has a sheet that is called {known[_ALL]}. Choose it by its number, "
            f"data.sheet={names.index(known[_ALL]) + 1}, or rename it to read all sheets."
        )
    if wanted is not None and wanted.casefold() in known:
        return [workbook.get_sheet_by_name(known[wanted.casefold()])]
    if wanted is not None and wanted.casefold() != _ALL:
        raise UserError(
            f"{source.path} has no sheet {wanted!r}. Set data.sheet to one of: {', '.join(names)}."
        )
    shown = [entry.name for entry in workbook.sheets_metadata if entry.visible == visible]
    sheets = [sheet for sheet in map(workbook.get_sheet_by_name, shown) if sheet.start is not None]
    fits = [_fit(source, sheet) for sheet in sheets]
    if wanted:  # a sheet with too few columns holds notes
        return [sheet for sheet, fit in zip(sheets, fits, strict=True) if any(fit)] or sheets
    best = [sheet for sheet, fit in zip(sheets, fits, strict=True) if fit == max(fits)]
    if len(best) > 1 and "sheets" not in source.format.allow:
        raise UnclearSheet(
            f"{source.path} has several sheets that fit: {', '.join(s.name for s in best)}. Set "
            f"data.sheet to one of them, or data.sheet={_ALL}."
        )
    if others := [sheet.name for sheet in sheets if sheet is not best[0]]:
        source.note(f"the sheets {', '.join(others)} are not read (data.sheet)")
    return best[:1]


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
