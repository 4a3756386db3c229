"""The files or the stream that a command reads for a model."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path

from seqtrain.config.schema import Config
from seqtrain.data.fields.field_type import FieldSet
from seqtrain.data.files import Files, Reading, regular_file
from seqtrain.data.kaldi import kaldi_files
from seqtrain.data.lines import read_lines, stream_lines
from seqtrain.data.reader import read_rows
from seqtrain.data.records import json_rows
from seqtrain.data.strings import Fields
from seqtrain.errors import UserError


def given_files(options: Namespace, field_set: FieldSet) -> Files:
    """From `--path`, or from a `--source` for each input and one or more `--target`."""
    fields, sources = field_set.names, list(field_set.inputs)
    if options.path and field_set.types[fields[0]].is_path and options.path.is_dir():
        return kaldi_files(options.path, fields, "--path", None)
    if options.path:
        return Files(fields, tables=(regular_file(options.path, "--path"),))
    if len(options.source) != len(sources) or not options.target:
        each = f"one --source for each of {', '.join(sources)}, and " if sources else ""
        raise UserError(f"give {each}--target; or a table as --path.")
    names = (*fields, *(f"target {n}" for n in range(2, len(options.target) + 1)))
    sides = [(regular_file(path, "--source"),) for path in options.source]
    sides += [(regular_file(path, "--target"),) for path in options.target]
    return Files(names, aligned=tuple(sides))


def rows_of(files: Files, config: Config) -> Iterator[Fields]:
    for row in read_rows(files, config.data.format()):
        yield dict(zip(files.fields, row.texts, strict=True))


def prediction_rows(options: Namespace, config: Config) -> Iterator[Fields]:
    """One field comes as lines. Several come as aligned files, as a table, or as JSON on stdin."""
    paths, encoding, types = options.input, config.data.encoding, config.fields("predict").inputs
    fields = tuple(types)
    if len(fields) == 1 and paths and all(map(types[fields[0]].is_value, paths)):
        return ({fields[0]: str(path.absolute())} for path in paths)
    if len(paths) not in (0, 1, len(fields)):
        raise UserError(f"--input: give one file, or one for each of {', '.join(fields)}.")
    if len(paths) > 1:
        return _side_by_side([read_lines(path, encoding) for path in paths], fields, paths)
    if paths and len(fields) > 1:
        return rows_of(Files(fields, tables=(regular_file(paths[0], "--input"),)), config)
    if paths:
        lines = read_lines(paths[0], encoding)
    else:
        typed = any(key.startswith("data.encoding") for key in options.overrides)
        # Python would wait at exit for the lock of sys.stdin itself.
        stdin = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
        lines = stream_lines(stdin, "stdin", encoding if typed else "utf-8")
    if len(fields) == 1:
        return ({fields[0]: line} for line in lines)
    rows = json_rows(lines, Path("stdin"), fields, config.data.format(), Reading())
    return (dict(zip_longest(fields, row.texts, fillvalue="")) for row in rows)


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


def with_prefixes(rows: Iterable[Fields], path: Path, encoding: str) -> Iterator[Fields]:
    for number, (row, prefix) in enumerate(zip_longest(rows, read_lines(path, encoding)), 1):
        if row is None or prefix is None:
            raise UserError(
                f"{path}, line {number}: it needs one line, even a blank one, for each input line."
            )
        yield {**row, "prefix": prefix}
