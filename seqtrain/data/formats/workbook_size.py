"""Measure a workbook before it is unpacked into memory. A tiny file can describe a huge one."""

import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from xml.parsers import expat

_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
_REFERENCE = re.compile(r"([A-Z]{1,3})(\d+)")
Attributes = dict[str, str]


class TooLarge(Exception):
    pass


@dataclass(frozen=True)
class Limits:
    unpacked_bytes: int
    cells: int  # in the rectangles from A1 to each sheet's last cell that holds something
    characters: int  # in all cells, however often a text is repeated

    def __str__(self) -> str:
        return (
            f"{self.cells:,} cells up to the last one that holds something, "
            f"{self.characters:,} characters, and {self.unpacked_bytes:,} bytes unpacked"
        )


LIMITS = Limits(unpacked_bytes=1_000_000_000, cells=20_000_000, characters=500_000_000)


@dataclass
class _Size:
    limits: Limits
    cells: int = 0  # of the earlier sheets
    characters: int = 0
    rows: int = 0
    columns: int = 0

    def add(self, row: int, column: int, characters: int) -> None:
        self.rows = max(self.rows, row)
        self.columns = max(self.columns, column)
        self.characters += characters
        cells = self.cells + self.rows * self.columns
        if cells > self.limits.cells or self.characters > self.limits.characters:
            raise TooLarge

    def next_sheet(self) -> None:
        self.cells += self.rows * self.columns
        self.rows = self.columns = 0


def is_workbook(archive: zipfile.ZipFile) -> bool:
    return any(name == "content.xml" or _SHEET.fullmatch(name) for name in archive.namelist())


def check_size(archive: zipfile.ZipFile, limits: Limits) -> None:
    """Raise `TooLarge` as soon as a limit is passed."""
    if sum(member.file_size for member in archive.infolist()) > limits.unpacked_bytes:
        raise TooLarge
    if "content.xml" in archive.namelist():
        ods = _Ods(limits)
        _scan(archive, "content.xml", ods.start, ods.text)
        return
    shared = _SharedTexts()
    for name in archive.namelist():
        if name.lower() == "xl/sharedstrings.xml":
            _scan(archive, name, shared.start, shared.text)
    size = _Size(limits)
    for name in filter(_SHEET.fullmatch, archive.namelist()):
        sheet = _XlsxSheet(size, shared.lengths)
        _scan(archive, name, sheet.start, sheet.text)
        size.next_sheet()


def _scan(
    archive: zipfile.ZipFile,
    name: str,
    start: Callable[[str, Attributes], None],
    text: Callable[[str], None],
) -> None:
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = lambda tag, found: start(tag.rpartition(":")[2], found)
    parser.CharacterDataHandler = text
    with archive.open(name) as stream:
        parser.ParseFile(stream)


class _SharedTexts:
    def __init__(self) -> None:
        self.lengths: list[int] = []

    def start(self, tag: str, _: Attributes) -> None:
        if tag == "si":
            self.lengths.append(0)

    def text(self, text: str) -> None:
        if self.lengths:
            self.lengths[-1] += len(text)


@dataclass
class _XlsxSheet:
    size: _Size
    shared: list[int]
    row: int = 0
    column: int = 0
    is_shared: bool = False
    tag: str = ""

    def start(self, tag: str, attributes: Attributes) -> None:
        self.tag = tag
        if tag == "row":
            self.row = int(attributes.get("r", self.row + 1))
            self.column = 0
        elif tag == "c":
            self.is_shared = attributes.get("t") == "s"
            self.column += 1
            if place := _REFERENCE.fullmatch(attributes.get("r", "")):
                letters = enumerate(reversed(place[1]))
                self.column = sum((ord(letter) - 64) * 26**power for power, letter in letters)
                self.row = int(place[2])

    def text(self, text: str) -> None:
        if self.tag in ("v", "t") and text.strip():
            length = self.shared[int(text)] if self.is_shared else len(text)
            self.size.add(self.row, self.column, length)


class _Ods:
    """A row, a cell and a space can each stand for any number of them."""

    def __init__(self, limits: Limits) -> None:
        self.size = _Size(limits)
        self.row = self.column = 0
        self.rows_at_once = self.copies = 1

    def start(self, tag: str, attributes: Attributes) -> None:
        if tag == "table":
            self.size.next_sheet()
            self.row = 0
        elif tag == "table-row":
            self.rows_at_once = int(attributes.get("table:number-rows-repeated", 1))
            self.row += self.rows_at_once
            self.column = 0
        elif tag in ("table-cell", "covered-table-cell"):
            columns = int(attributes.get("table:number-columns-repeated", 1))
            self.column += columns
            self.copies = self.rows_at_once * columns
            if "office:value-type" in attributes:
                self.size.add(self.row, self.column, 0)
                self.text(attributes.get("office:string-value", ""))
        elif tag == "s":
            self.size.add(0, 0, self.copies * int(attributes.get("text:c", 1)))

    def text(self, text: str) -> None:
        self.size.add(0, 0, self.copies * len(text.strip()))
