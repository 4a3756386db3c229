"""Split the lines of a TSV or CSV file into cells, and find out which dialect it is in."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from seqtrain.data.files import Format
from seqtrain.data.lines import read_lines
from seqtrain.data.strings import MAX_LINE
from seqtrain.errors import UserError

DELIMITERS = "\t,;|"
_SAMPLE_LINES = 200
_QUOTED_PART = re.compile(r'(?:[^"]++|"")*+')

Record = tuple[int, list[str]]  # the line that it starts on, and its cells


class QuoteError(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoted: bool


def split_records(
    lines: Iterable[str], dialect: Dialect, *, stray_quotes: bool = True
) -> Iterator[Record]:
    """Yield the records. `stray_quotes` lets an unquoted cell hold a quote after its start."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if dialect.quoted and '"' in line:
            yield number, _split_quoted(number, line, numbered, dialect.delimiter, stray_quotes)
        else:
            yield number, line.split(dialect.delimiter)


def _split_quoted(
    number: int, line: str, more: Iterator[tuple[int, str]], delimiter: str, stray_quotes: bool
) -> list[str]:
    cells: list[str] = []
    start, size = 0, len(line)
    while start <= len(line):
        opening = _after_spaces(line, start, delimiter)
        if not line.startswith('"', opening):
            end = line.find(delimiter, start)
            end = len(line) if end < 0 else end
            cells.append(line[start:end])
            if not stray_quotes and '"' in cells[-1]:
                raise QuoteError(number)
        else:
            parts, start = [], opening + 1
            while (end := _closing_quote(line, start)) == len(line):  # it goes on in the next line
                parts.append(line[start:])
                following = next(more, None)
                if following is None or size > MAX_LINE:
                    raise QuoteError(number)
                line, start, size = following[1], 0, size + len(following[1]) + 1
            cells.append("\n".join([*parts, line[start:end]]).replace('""', '"'))
            end = _after_spaces(line, end + 1, delimiter)
            if end < len(line) and line[end] != delimiter:
                raise QuoteError(number)
        start = end + 1
    return cells


def _closing_quote(line: str, start: int) -> int:
    match = _QUOTED_PART.match(line, start)
    return match.end() if match else start


def _after_spaces(line: str, start: int, delimiter: str) -> int:
    while delimiter != " " and line.startswith(" ", start):
        start += 1
    return start


def width(cells: list[str]) -> int:
    """The number of cells up to the last one that holds something."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def column_name(cell: str) -> str:
    return " ".join(cell.split()).casefold()


def find_dialect(path: Path, format: Format, names: list[str]) -> Dialect:
    """Choose the delimiter and the quoting. `names` are the columns that a header would have."""
    sample = list(islice(read_lines(path, format.encoding), _SAMPLE_LINES))
    delimiter = format.delimiter or _find_delimiter(path, sample, names)
    if format.quoting is not None:
        return Dialect(delimiter, format.quoting)
    return Dialect(delimiter, delimiter in ",;" or _is_spreadsheet_quoted(path, format, delimiter))


def _is_spreadsheet_quoted(path: Path, format: Format, delimiter: str) -> bool:
    """Whether every cell with a quote in it is a well-formed quoted cell."""
    lines = read_lines(path, format.encoding)
    try:
        for _ in split_records(lines, Dialect(delimiter, True), stray_quotes=False):
            pass
    except QuoteError:
        return False
    return True


def _sample_rows(sample: list[str], delimiter: str) -> list[list[str]]:
    rows: list[list[str]] = []
    try:
        for _, cells in split_records(sample, Dialect(delimiter, True)):
            rows.append(cells)
    except QuoteError as error:
        rows += [line.split(delimiter) for line in sample[error.line - 1 :]]
    return [cells for cells in rows if width(cells)]


def _find_delimiter(path: Path, sample: list[str], names: list[str]) -> str:
    if sample and (declared := re.fullmatch(r'"?sep=(.)"?', sample[0])):  # Excel's own hint
        return declared[1]
    regularity: dict[str, float] = {}
    for delimiter in DELIMITERS:
        rows = _sample_rows(sample, delimiter)
        if any(len(row) > 1 and set(names) <= set(map(column_name, row)) for row in rows[:20]):
            return delimiter
        sizes = Counter(len(row) for row in rows if len(row) > 1)
        if sizes.total() * 2 >= len(rows) > 0:
            regularity[delimiter] = max(sizes.values()) / len(rows)
    if "\t" in regularity or (not regularity and len(names) == 1):
        return "\t"  # ordinary text has commas, but no tabs
    best = [mark for mark, share in regularity.items() if share == max(regularity.values())]
    if len(best) != 1:
        cause = f"both {best[0]!r} and {best[1]!r} fit" if best else "no separator fits its lines"
        raise UserError(
            f"{path}: cannot tell how the columns are separated: {cause}. Set data.delimiter, "
            "or give line-aligned files as .source and .target instead of .path."
        )
    return best[0]
