"""The one reader of examples, for training, references, prediction and the tools."""

import re
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path

from seqtrain.data.files import Files, Format, Reading, Row
from seqtrain.data.kaldi import read_kaldi
from seqtrain.data.lines import read_lines
from seqtrain.data.records import read_json_lines, read_parquet
from seqtrain.data.strings import join_items, normalize, split_items
from seqtrain.data.tables import read_table
from seqtrain.errors import UserError
from seqtrain.progress import Progress, count

_JSON_OBJECT = re.compile(r'\s*\{\s*"(?:[^"\\]|\\.)*"\s*:')
_JSON_DOCUMENT = re.compile(r'\s*(\[|\{|\[\s*\{\s*(".*)?)\s*$')


def reading_progress(label: str, files: Files) -> Progress:
    return Progress(label, sum(path.stat().st_size for path in files.paths))


def read_rows(files: Files, format: Format, reading: Reading | None = None) -> Iterator[Row]:
    """Yield the examples in order, each with one text for every field."""
    reading = reading or Reading()
    if files.tables:
        parts = (_read_any_table(path, files.fields, format, reading) for path in files.tables)
    elif files.kaldi:
        parts = (read_kaldi(scp, text, format, reading) for scp, text in _pair_up(files))
    else:
        parts = (_read_aligned(paths, format, reading) for paths in _pair_up(files))
    rows = islice(chain.from_iterable(parts), files.limit)
    if format.lists:
        return _with_lists(rows, files.fields, format, reading)
    return _normalized(rows, files.fields, reading) if format.normalize else rows


def _count_changes(field: str, old: str, new: str, reading: Reading) -> None:
    reading.counts[f"{field} texts trimmed"] += old != old.strip()
    reading.counts[f"{field} texts changed to NFC"] += new != old.strip()


def _with_lists(
    rows: Iterator[Row], fields: tuple[str, ...], format: Format, reading: Reading
) -> Iterator[Row]:
    def clean(field: str, text: str) -> str:
        old = split_items(text) if field in format.lists else [text]
        new = list(map(normalize, old)) if format.normalize else old
        for pair in zip(old, new, strict=True) if old != new else ():
            _count_changes(field, *pair, reading)
        return join_items(new) if field in format.lists else new[0]

    for row in rows:
        try:
            texts = list(map(clean, fields, row.texts))
        except (ValueError, RecursionError):
            reading.on_bad_row(row, 'a list has to be JSON with only texts, as in ["a", "b"]')
        else:
            yield row._replace(texts=texts)


def _normalized(rows: Iterator[Row], fields: tuple[str, ...], reading: Reading) -> Iterator[Row]:
    for row in rows:
        texts = [normalize(text) for text in row.texts]
        if texts == row.texts:
            yield row
            continue
        for field, old, new in zip(fields, row.texts, texts, strict=True):
            _count_changes(field, old, new, reading)
        yield row._replace(texts=texts)


def _read_any_table(
    path: Path, fields: tuple[str, ...], format: Format, reading: Reading
) -> Iterator[Row]:
    """Go by the content, since file endings lie."""
    with path.open("rb") as stream:
        if stream.read(5) == b"PAR1\x15":
            return read_parquet(path, fields, format, reading)
    first = next((line for line in read_lines(path, format.encoding) if line.strip()), "")
    if not first:
        return iter(())
    if format.delimiter is None and _JSON_OBJECT.match(first):
        return read_json_lines(path, fields, format, reading)
    if format.delimiter is None and _JSON_DOCUMENT.match(first):
        raise UserError(
            f"{path} is one JSON document, not JSON Lines. Write one object on each line, for "
            "example with: jq -c '.[]'"
        )
    return read_table(path, fields, format, reading)


def _pair_up(files: Files) -> Iterator[tuple[Path, ...]]:
    if len({len(side) for side in files.aligned}) > 1:
        sides = zip(files.fields, files.aligned, strict=True)
        counts = " but ".join(f"{field} has {count(len(side), 'file')}" for field, side in sides)
        raise UserError(f"{counts}, starting with {files.paths[0]}. Give each file its partner.")
    return zip(*files.aligned, strict=True)


def _read_aligned(paths: tuple[Path, ...], format: Format, reading: Reading) -> Iterator[Row]:
    """Blank lines at the very end do not count, so blank rows wait until a full one follows."""
    rows = zip_longest(*(read_lines(path, format.encoding, reading.progress) for path in paths))
    given = 0
    last_filled = [0] * len(paths)
    uneven = False
    for line, texts in enumerate(rows, 1):
        filled = [side for side, text in enumerate(texts) if text and not text.isspace()]
        for side in filled:
            last_filled[side] = line
        uneven = uneven or (bool(filled) and None in texts)
        if filled and not uneven:
            for blank in range(given + 1, line):
                yield Row(paths[0], blank, [""] * len(paths))
            yield Row(paths[0], line, list(texts))
            given = line
    if uneven:
        short, long = last_filled.index(min(last_filled)), last_filled.index(max(last_filled))
        first, second = sorted([short, long])
        raise UserError(
            f"{paths[first]} has {count(last_filled[first], 'line')} but {paths[second]} has "
            f"{last_filled[second]:,}. Line-aligned files need the same number."
        )
