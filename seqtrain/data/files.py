"""Describe where a set of examples lies and how its files are to be read."""

import glob
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from seqtrain.data.languages import Languages
from seqtrain.errors import UserError
from seqtrain.progress import Progress, log

# The keys that say how files are read, which every command that reads files takes.
READING_KEYS = (
    "data.columns", "data.encoding", "data.force_encoding", "data.delimiter", "data.header",
    "data.quoting", "data.sheet", "data.allow",
)  # fmt: skip
EMPTY_ROWS = "empty rows"


@dataclass(frozen=True)
class Files:
    """Either line-aligned files for each field, or tables that hold all fields."""

    fields: tuple[str, ...]
    aligned: tuple[tuple[Path, ...], ...] = ()  # [field][file]
    tables: tuple[Path, ...] = ()
    limit: int | None = None
    kaldi: bool = False  # the aligned files go by utterance, not by line
    starts_with_audio: bool = False
    holds_chats: bool = False
    unused: tuple[str, ...] = ()  # fields that tables may have too, such as the answer

    @cached_property
    def paths(self) -> list[Path]:
        return [*(path for side in self.aligned for path in side), *self.tables]


@dataclass(frozen=True)
class Format:
    """The `data.*` keys that settle how files are read. None means: find out from the file."""

    columns: dict[str, str] = field(default_factory=dict)
    encoding: str = "utf-8"
    normalize: bool = True
    delimiter: str | None = None
    header: bool | tuple[str, ...] | None = None  # or the names in a known one
    quoting: bool | None = None
    lists: tuple[str, ...] = ()
    force_encoding: bool = False
    sheet: str | None = None
    allow: tuple[str, ...] = ()


class Row(NamedTuple):
    path: Path
    line: int
    texts: Sequence[str]  # blank, if it is skipped
    id: str | None = None  # in the formats that have one
    skipped: str | None = None  # why, as the name of all such rows: "empty rows"

    @property
    def origin(self) -> str:
        return f"{self.path}, line {self.line}"


class UnclearColumns(UserError):
    """A file has several columns or languages that could be meant."""


class UnclearSheet(UserError):
    """A workbook has several sheets that could be meant."""


def refuse_row(row: Row, problem: str) -> None:
    raise UserError(
        f"{row.path}, line {row.line}: {problem}. Fix the line, or set such lines aside with "
        "`seqtrain tool clean_corpus`."
    )


@dataclass
class Reading:
    """What a reader tells its caller beside the rows."""

    progress: Progress | None = None
    on_bad_row: Callable[[Row, str], None] = refuse_row
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    first_skipped: dict[str, str] = field(default_factory=dict)  # where, by the name of the count
    header: list[str] | None = None  # of the first table that has one
    codes: dict[str, None] = field(default_factory=dict)  # of all languages, chosen or not
    languages: dict[Languages, str] = field(default_factory=dict)  # with where each is first named

    def count_skipped(self, row: Row) -> None:
        self.counts[f"{row.skipped} skipped"] += 1
        self.first_skipped.setdefault(f"{row.skipped} skipped", row.origin)

    def log_findings(self) -> None:
        """For commands that have no report: say what was skipped, and what looks wrong."""
        for what, place in self.first_skipped.items():
            log.warning("%s: %s (first: %s)", what, f"{self.counts[what]:,}", place)
        for finding in self.warnings:
            log.warning("%s", finding)


def regular_file(path: Path, key: str) -> Path:
    if not path.exists():
        raise UserError(f"{key}: {path} does not exist. Check the path.")
    if not path.is_file():
        raise UserError(f"{key}: {path} is a folder or a pipe. Give a regular file.")
    return path


def expand(patterns: str | Sequence[str], key: str) -> tuple[Path, ...]:
    """Return the files that paths and globs name. A file of exactly that name wins over a glob."""
    paths: list[Path] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        path = Path(pattern).expanduser()
        found = [] if path.exists() else sorted(map(Path, _matches(path)), key=natural_order)
        paths += [regular_file(match, key) for match in found or [path]]
    if not paths:
        raise UserError(f"{key} is an empty list. Give at least one file.")
    for path, times in Counter(paths).items():
        if times > 1:
            raise UserError(f"{key} names {path} {times} times. Name each file once.")
    return tuple(paths)


def _matches(path: Path) -> list[str]:
    # Folders that exist are taken literally, even with brackets in their names.
    base = next((parent for parent in path.parents if parent.is_dir()), Path())
    return glob.glob(str(Path(glob.escape(str(base))) / path.relative_to(base)), recursive=True)


def natural_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]
