"""Print rows of cells for a terminal, a spreadsheet, a program or a paper."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from seqtrain.progress import printable
from seqtrain.store.files import as_json

Cells = dict[str, Any]  # of one row, by column
_IN_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$",
    "[": "{[}", "*": "{*}", **{char: f"\\{char}" for char in "&%$#_{}"},
}  # fmt: skip


@dataclass(frozen=True)
class Spread:
    """A score over several runs. One run has no deviation."""

    mean: float
    deviation: float | None

    def __str__(self) -> str:
        digits = 2 if abs(self.mean) >= 1 else 4
        if self.deviation:  # which is never shown as 0
            digits = min(6, max(digits, -math.floor(math.log10(self.deviation))))
        numbers = [self.mean] if self.deviation is None else [self.mean, self.deviation]
        return " ± ".join(f"{number:.{digits}f}" for number in numbers)


def _texts(rows: list[Cells]) -> list[list[str]]:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.4g}"
        return "-" if value is None else printable(str(value)).replace("\n", "\\n")

    return [list(map(cell, rows[0])), *(list(map(cell, row.values())) for row in rows)]


def _numbers(rows: list[Cells]) -> list[Cells]:
    """With a mean and its deviation in two columns."""
    spread = {name for row in rows for name in row if isinstance(row[name], Spread)}

    def columns(name: str, value: Any) -> Cells:
        if name not in spread:
            return {name: value}
        return {name: value and value.mean, f"{name}/sd": value and value.deviation}

    return [{k: v for item in row.items() for k, v in columns(*item).items()} for row in rows]


def _table(rows: list[Cells]) -> Iterator[str]:
    def width(text: str) -> int:
        return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)

    lines = _texts(rows)
    widths = [max(map(width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (text + " " * (size - width(text)) for text, size in zip(line, widths, strict=True))
        yield "  ".join(cells).rstrip()


def _markdown(rows: list[Cells]) -> Iterator[str]:
    head, *body = (
        [re.sub(r"[\\`*_<>\[\]|~&$]", r"\\\g<0>", t) for t in line] for line in _texts(rows)
    )
    for line in (head, ["---"] * len(head), *body):
        yield f"| {' | '.join(line)} |"


def _latex(rows: list[Cells]) -> Iterator[str]:
    escapes = str.maketrans(_IN_LATEX)
    head, *body = (" & ".join(t.translate(escapes) for t in line) + r" \\" for line in _texts(rows))
    is_number = (isinstance(value, int | float | Spread) for value in rows[0].values())
    yield rf"\begin{{tabular}}{{{''.join('r' if right else 'l' for right in is_number)}}}"
    yield from (r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}")


def _csv(rows: list[Cells]) -> Iterator[str]:
    def cell(value: object) -> object:
        """A spreadsheet would take these for formulas, unless an apostrophe comes first."""
        if not isinstance(value, str):
            return value
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value

    rows = _numbers(rows)
    for values in [list(rows[0]), *(list(row.values()) for row in rows)]:
        line = io.StringIO()
        csv.writer(line).writerow(map(cell, values))
        yield line.getvalue().removesuffix("\r\n")


FORMATS: dict[str, Callable[[list[Cells]], Iterator[str]]] = {
    "table": _table,
    "markdown": _markdown,
    "latex": _latex,
    "csv": _csv,
    "json": lambda rows: iter([as_json(_numbers(rows))]),
}
ENDINGS = {".md": "markdown", ".tex": "latex", ".csv": "csv", ".json": "json"}
