"""The files or the stream that a command reads for a model."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from pathlib import Path

from seqtrain.config.schema import Config
from seqtrain.config.tree import keys_of
from seqtrain.data.fields.field_type import FieldSet
from seqtrain.data.files import EMPTY_ROWS, Files, Reading, Row, regular_file
from seqtrain.data.formats.aligned import read_side
from seqtrain.data.formats.detection import names_columns
from seqtrain.data.formats.records import json_rows
from seqtrain.data.formats.source import Source
from seqtrain.data.lines import stream_lines
from seqtrain.data.reader import every_row
from seqtrain.data.strings import Fields
from seqtrain.errors import UserError
from seqtrain.store.config_file import read_config_file
from seqtrain.store.layout import CONFIG
from seqtrain.store.outputs import Outputs
from seqtrain.training.named_files import named_files
from seqtrain.training.sources import tables_of
from seqtrain.training.trained import Trained

_TITLE_ROWS = 3


@dataclass(frozen=True)
class GivenFiles:
    """A table, or a file for each input and one or more of references."""

    table: Path | None
    sources: Sequence[Path]
    targets: Sequence[Path] = ()

    def __bool__(self) -> bool:
        return bool(self.table or self.sources or self.targets)

    def of(self, field_set: FieldSet) -> Files:
        if self.table:
            return tables_of(str(self.table), "--path", field_set)
        inputs = list(field_set.inputs)
        if len(self.sources) != len(inputs) or not self.targets:
            each = f"one --source for each of {', '.join(inputs)}, and " if inputs else ""
            raise UserError(f"give {each}--target; or a table as --path.")
        names = (*field_set.names, *(f"target {n}" for n in range(2, len(self.targets) + 1)))
        sides = [(regular_file(path, "--source"),) for path in self.sources]
        sides += [(regular_file(path, "--target"),) for path in self.targets]
        return Files(names, aligned=tuple(sides))

    def table_for(self, inputs: Sized) -> Path | None:
        """One file for several inputs can only be a table."""
        is_table = len(self.sources) == 1 < len(inputs) and not self.targets
        return self.table or (self.sources[0] if is_table else None)


@dataclass(frozen=True)
class Item:
    """One input, which gets one output."""

    texts: Fields
    row: Row | None = None  # if it comes from a table


def items_of(files: Files, config: Config, reading: Reading) -> Iterator[Item]:
    """Skipped rows come too, so that later outputs stay in their place."""
    pending: list[Row] = []  # which count only if another row follows
    for row in every_row(files, config.data.format(), reading):
        pending.append(row)
        if row.skipped != EMPTY_ROWS:
            for held in pending:
                texts = dict(zip(files.fields, held.texts, strict=True))
                yield Item(texts, held if files.tables or files.kaldi else None)
            pending.clear()


def count_rows(read: Callable[[Reading], Iterable[Item]]) -> int:
    """A first pass, which finds faults before any work and tells the user what is odd."""
    reading = Reading()
    total = sum(1 for _ in read(reading))
    reading.log_findings()
    return total


class PredictionInput:
    """One field comes as lines. Several come as aligned files, or as JSON Lines on stdin."""

    def __init__(self, given: GivenFiles, config: Config, stdin_encoding: bool) -> None:
        """`stdin_encoding` says that `data.encoding` is meant for stdin, and not from training."""
        self._config = config
        self._paths = list(given.sources)
        self._types = config.fields("predict").inputs
        self._fields = tuple(self._types)
        self._labels = tuple(config.fields("train").labels)
        self._stdin_encoding = stdin_encoding
        self._table = None
        if table := given.table_for(self._fields):
            files = tables_of(
                str(table), "--path" if given.table else "--input", FieldSet(self._types, {})
            )
            self._table = replace(files, unused=self._labels)
        named = self._table.paths if self._table else self._paths
        self.files = named or [Path("/dev/stdin")]
        self.listing = named[0] if named else Path("stdin")
        self.can_be_read_twice = bool(named) and all(map(Path.is_file, named))

    def items(self, reading: Reading) -> Iterator[Item]:
        if self._table:
            return items_of(self._table, self._config, reading)
        return map(Item, self._lines(reading))

    def _lines(self, reading: Reading) -> Iterator[Fields]:
        fields, paths = self._fields, self._paths
        if len(fields) == 1 and paths and all(map(self._types[fields[0]].is_value, paths)):
            return ({fields[0]: str(path.absolute())} for path in paths)
        if len(paths) not in (0, len(fields)):
            raise UserError(f"--input: give one file, or one for each of {', '.join(fields)}.")
        columns = [lines_of(path, self._config, reading) for path in paths] or [self._stdin()]
        if len(fields) == 1:
            return ({fields[0]: line} for line in self._unless_a_table(columns[0]))
        if paths:
            return _side_by_side(columns, fields, paths)
        source = Source(self.listing, fields, self._config.data.format(), reading)
        rows = json_rows(source, columns[0])
        return (dict(zip_longest(fields, row.texts, fillvalue="")) for row in rows)

    def _stdin(self) -> Iterator[str]:
        # Python would wait at exit for the lock of sys.stdin itself.
        stdin = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
        if not self._stdin_encoding:
            return stream_lines(stdin, "stdin")
        data = self._config.data
        return stream_lines(stdin, "stdin", data.encoding, data.force_encoding)

    def _unless_a_table(self, lines: Iterator[str]) -> Iterator[str]:
        """A stream is judged by its first line alone, which has to be answered at once."""
        top = list(islice(lines, _TITLE_ROWS if self.can_be_read_twice else 1))
        fields = (*self._fields, *self._labels)
        if any(names_columns(line, fields, self._config.data.format()) for line in top):
            raise UserError(
                f"{self.listing} is a table with the run's columns, and --input takes one text a "
                "line. Give it as --path, for one output a row."
            )
        yield from chain(top, lines)


def lines_of(path: Path, config: Config, reading: Reading) -> Iterator[str]:
    """The lines of a file, or of a pipe."""
    data = config.data
    if path.is_file():
        yield from read_side(Source(path, (), data.format(), reading), "source")[0]
        return
    try:
        with path.open("rb") as stream:
            yield from stream_lines(stream, str(path), data.encoding, data.force_encoding)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def _side_by_side(
    columns: list[Iterator[str]], fields: tuple[str, ...], paths: list[Path]
) -> Iterator[Fields]:
    for number, texts in enumerate(zip_longest(*columns), 1):
        if None in texts:
            raise UserError(
                f"{paths[texts.index(None)]} has no line {number}. Line-aligned files need the "
                "same number."
            )
        yield dict(zip(fields, texts, strict=True))


def with_prefixes(items: Iterable[Item], path: Path, config: Config) -> Iterator[Item]:
    prefixes = lines_of(path, config, Reading())
    for number, (item, prefix) in enumerate(zip_longest(items, prefixes), 1):
        if item is None or prefix is None:
            raise UserError(
                f"{path}, line {number}: it needs one line, even a blank one, for each input line."
            )
        yield replace(item, texts={**item.texts, "prefix": prefix})


def outputs_beside(inputs: Sequence[Path | None], loaded: Sequence[Trained]) -> Outputs:
    """Protect a command's inputs, and all that its models and their runs are made from."""
    others: list[Path] = []
    for system in loaded:
        others += [path for folder in system.folders for path in folder.iterdir()]
        others += named_files(keys_of(system.config))
        for folder in (folder for folder in system.folders if (folder / CONFIG).is_file()):
            others += named_files(read_config_file(folder)[0])  # as before any override
    return Outputs(inputs, others)
