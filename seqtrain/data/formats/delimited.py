"""Read a TSV or CSV file, after finding its separator and whether it quotes its cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from seqtrain.data.files import Row
from seqtrain.data.formats.grid import Record, column_name, read_grid, width
from seqtrain.data.formats.source import Source
from seqtrain.data.lines import read_lines
from seqtrain.data.strings import MAX_LINE
from seqtrain.errors import UserError

DELIMITERS = "\t,;|"
_MOSES = "|||"
_SAMPLE_LINES = 200


class QuoteError(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


@dataclass(frozen=True)
class Dialect:
    """`spaced` says that spaces before a cell do not count, as in `a, "b"`."""

    delimiter: str
    quoted: bool = False
    spaced: bool = True
    stray_quotes: bool = True  # whether an unquoted cell may hold a quote after its start

    def well_formed(self) -> re.Pattern[str]:
        """What a record with quotes has to match. The csv module would drop misplaced ones."""
        mark = re.escape(self.delimiter)
        spaces = "" if self.delimiter == " " else " *+"
        plain = rf'(?!{spaces}")[^{mark}]*+' if self.stray_quotes else rf'[^{mark}"]*+'
        cell = rf'(?>{spaces}"(?:[^"]++|"")*+"{spaces}|{plain})'
        return re.compile(rf"{cell}(?:{mark}{cell})*+")


def dialect_of(source: Source) -> Dialect:
    return _find_dialect(source, _sample(source))


def _sample(source: Source) -> list[str]:
    return list(islice(read_lines(source.path, source.encoding), _SAMPLE_LINES))


def read(source: Source) -> Iterator[Row]:
    sample = _sample(source)
    if not any(map(str.strip, sample)) and len(sample) < _SAMPLE_LINES:
        return
    dialect = _find_dialect(source, sample)
    has_quotes = dialect.quoted and (dialect.delimiter not in ",;" or '"' in "".join(sample))
    quotes = "quoted cells" if has_quotes else "no quoted cells"
    facts = ["delimited text", source.encoding, f"separated by {dialect.delimiter!r}", quotes]
    try:
        yield from read_grid(source, records_of(source, dialect), facts, dialect.delimiter)
    except QuoteError as error:
        raise source.error(
            error.line,
            "a cell opens with a quote that does not close at its end. Fix the line, or set "
            "data.quoting=false if quotes are part of the text.",
        ) from None


def records_of(source: Source, dialect: Dialect) -> Iterator[Record]:
    """In a TSV, a quotation that runs over several whole rows looks like one quoted cell."""
    may_be_rows = source.format.quoting is None and dialect.delimiter not in ",;"
    warned = False
    for number, cells, lines in _split(source.lines(), dialect):
        if number == 1 and re.fullmatch(r'"?sep=.?"?', "".join(cells)):
            continue
        rows = [line.split(dialect.delimiter) for line in lines] if len(lines) > 1 else []
        if not (may_be_rows and rows and all(len(row) == len(cells) > 1 for row in rows)):
            yield number, cells
            continue
        yield from enumerate(rows, number)
        if not warned:
            source.warn(
                f", line {number}: a quotation runs over {len(rows)} lines, which are read as "
                "rows. If it is one cell, set data.quoting=true."
            )
            warned = True


def _split(lines: Iterable[str], dialect: Dialect) -> Iterator[tuple[int, list[str], list[str]]]:
    """Yield each record's line number, its cells and its lines."""
    numbered = enumerate(lines, 1)
    well_formed = dialect.well_formed()
    for number, line in numbered:
        if dialect.quoted and '"' in line:
            cells, taken = _quoted_cells(chain([(number, line)], numbered), dialect)
            if not well_formed.fullmatch("\n".join(taken)):
                raise QuoteError(number)
            yield number, cells, taken
        elif len(dialect.delimiter) > 1:
            yield number, [cell.strip(" ") for cell in line.split(dialect.delimiter)], [line]
        else:
            yield number, line.split(dialect.delimiter), [line]


def _quoted_cells(
    numbered: Iterator[tuple[int, str]], dialect: Dialect
) -> tuple[list[str], list[str]]:
    """Read one record, and return its cells and its lines."""
    taken: list[str] = []

    def feed() -> Iterator[str]:
        size = 0
        for _, line in numbered:
            if taken and size > MAX_LINE:
                return
            taken.append(line)
            size += len(line) + 1
            yield line.replace("\r", "\0") + "\n"  # csv would end a line at a CR

    spaced = dialect.spaced and dialect.delimiter != " "
    limit = csv.field_size_limit(3 * MAX_LINE)
    try:
        cells = next(csv.reader(feed(), delimiter=dialect.delimiter, skipinitialspace=spaced))
    finally:
        csv.field_size_limit(limit)
    return [cell.replace("\0", "\r") for cell in cells], taken


def _find_dialect(source: Source, sample: list[str]) -> Dialect:
    format = source.format
    delimiter = format.delimiter or _find_delimiter(source, sample)
    if len(delimiter) > 1:
        return Dialect(delimiter.strip(" ") or delimiter)
    quoted = format.quoting
    if quoted is None:
        quoted = delimiter in ",;" or _is_spreadsheet_quoted(source, delimiter)
    padded = re.compile(rf'(^|{re.escape(delimiter)}) +"')
    return Dialect(delimiter, quoted, format.normalize or any(map(padded.search, sample)))


def _is_spreadsheet_quoted(source: Source, delimiter: str) -> bool:
    """Whether some cells have quotes, and every one of them is a well-formed quoted cell."""
    lines = read_lines(source.path, source.encoding)
    try:
        records = _split(lines, Dialect(delimiter, quoted=True, stray_quotes=False))
        return sum('"' in taken[0] for _, _, taken in records) > 0
    except QuoteError:
        return False


def sample_rows(sample: list[str], delimiter: str) -> list[list[str]]:
    """Split some lines as well as can be done, and leave out the empty rows."""
    rows: list[list[str]] = []
    try:
        for _, cells, _ in _split(sample, Dialect(delimiter, quoted=len(delimiter) == 1)):
            rows.append(cells)
    except QuoteError as error:
        rows += [line.split(delimiter) for line in sample[error.line - 1 :]]
    return [cells for cells in rows if width(cells)]


def _is_in_moses_format(sample: list[str], names: set[str]) -> bool:
    """Columns that are given by number may count on single bars, with empty cells between them."""
    rows = sample_rows(sample, _MOSES)
    if not rows or any(map(str.isdecimal, names)) or any("\t" in line for line in sample):
        return False
    return sum(len(row) > 1 for row in rows) * 2 > len(rows) and not any(
        "|" in cell for cell in rows[0]
    )


def _find_delimiter(source: Source, sample: list[str]) -> str:
    if sample and (declared := re.fullmatch(r'"?sep=(.)"?', sample[0])):  # Excel's own hint
        return declared[1]
    names = {column_name(source.column(field)) for field in source.fields}
    if _is_in_moses_format(sample, names):
        return _MOSES
    regularity: dict[str, float] = {}
    for delimiter in DELIMITERS:
        rows = sample_rows(sample, delimiter)
        if any(len(row) > 1 and names <= set(map(column_name, row)) for row in rows[:20]):
            return delimiter
        sizes = Counter(len(row) for row in rows if len(row) > 1)
        if sizes.total() * 2 >= len(rows) > 0:
            regularity[delimiter] = max(sizes.values()) / len(rows)
    has_one_column = column_name(sample[0]) in names or (len(names) == 1 and not regularity)
    if len(names) > 1 and regularity:
        has_one_column = False  # that is a title
    if "\t" in regularity or has_one_column:
        return "\t"  # ordinary text has commas, but no tabs
    best = [mark for mark, share in regularity.items() if share == max(regularity.values())]
    if len(best) != 1:
        cause = f"both {best[0]!r} and {best[1]!r} fit" if best else "no separator fits its lines"
        raise UserError(
            f"{source.path}: cannot tell how the columns are separated: {cause}. Set "
            "data.delimiter, or give line-aligned files as .source and .target instead of .path."
        )
    return best[0]
