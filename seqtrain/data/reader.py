"""The one reader of examples, for training, references, prediction and the tools."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from seqtrain.data.files import Files, Format, Reading, Row
from seqtrain.data.formats.aligned import read_aligned
from seqtrain.data.formats.bilingual import OTHER_LANGUAGES
from seqtrain.data.formats.chats import read_chats
from seqtrain.data.formats.detection import format_of
from seqtrain.data.formats.kaldi import read_kaldi
from seqtrain.data.formats.recordings import read_recordings
from seqtrain.data.formats.source import Source
from seqtrain.data.strings import join_items, normalize, split_items
from seqtrain.errors import UserError
from seqtrain.progress import Progress, count

_SHOWN_CHARACTERS = 80


def reading_progress(label: str, files: Files) -> Progress:
    return Progress(label, sum(path.stat().st_size for path in files.paths))


def read_rows(files: Files, format: Format, reading: Reading | None = None) -> Iterator[Row]:
    """Yield the examples in order, each with one text for every field."""
    reading = reading or Reading()
    rows = islice(
        (row for row in every_row(files, format, reading) if not row.skipped), files.limit
    )
    if format.lists:
        return _with_lists(rows, files.fields, format, reading)
    return _normalized(rows, files.fields, reading) if format.normalize else rows


def every_row(files: Files, format: Format, reading: Reading) -> Iterator[Row]:
    """Yield each row below any header as it stands in its file, and count the skipped ones."""

    def source(path: Path) -> Source:
        return Source(path, files.fields, format, reading, unused=files.unused)

    if files.tables:
        parts = (_read_table(source(path), files) for path in files.tables)
    elif files.kaldi:
        parts = (read_kaldi(list(map(source, paths))) for paths in _pair_up(files))
    else:
        parts = (read_aligned(list(map(source, p)), _side_names(files, p)) for p in _pair_up(files))
    has_examples = False
    for part in parts:
        is_first = True
        for row in part:
            if row.skipped:
                reading.count_skipped(row)
            elif is_first:
                _note_example(row, files.fields, reading)
                is_first, has_examples = False, True
            yield row
    if not has_examples and f"{OTHER_LANGUAGES} skipped" in reading.counts:
        raise UserError(
            f"{files.paths[0]} has no unit in {' and '.join(format.columns.values())}. Set "
            f"data.columns.* to some of: {', '.join([*reading.codes, 'source', 'target'])}."
        )


def _note_example(row: Row, fields: tuple[str, ...], reading: Reading) -> None:
    def shown(text: str) -> str:
        return repr(text[:_SHOWN_CHARACTERS]) + ("..." if len(text) > _SHOWN_CHARACTERS else "")

    texts = ", ".join(f"{f} {shown(text)}" for f, text in zip(fields, row.texts, strict=True))
    reading.notes.append(f"{row.path.name}: first example, on line {row.line}: {texts}")


def with_references(files: Files, format: Format) -> Files:
    """Add the fields `target 2` and so on, for files that hold several references."""
    if files.kaldi or "target" not in files.fields:
        return files

    def references(paths: tuple[Path, ...]) -> int:
        sources = (Source(path, files.fields, format, Reading()) for path in paths)
        return min(format_of(source).references(source) for source in sources)

    first = files.fields.index("target")
    if files.tables:
        named = sum(field.startswith("target ") for field in format.columns)
        number = 1 + named if named else references(files.tables)
        aligned = files.aligned
    else:
        targets = [side for side in files.aligned[first:] for _ in range(references(side))]
        number = len(targets)
        aligned = (*files.aligned[:first], *targets)
    if number <= len(files.fields) - first:
        return files
    fields = (*files.fields[: first + 1], *(f"target {n}" for n in range(2, number + 1)))
    return replace(files, fields=fields, aligned=aligned)


def _side_names(files: Files, paths: tuple[Path, ...]) -> list[str]:
    """Each file's field. A file that comes again among the targets gives its next reference."""
    names = []
    targets = []
    for field, path in zip(files.fields, paths, strict=True):
        if field.startswith("target"):
            targets.append(path)
            field = f"target {targets.count(path)}".removesuffix(" 1")
        names.append(field)
    return names


def _count_changes(field: str, old: str, new: str, reading: Reading) -> None:
    reading.counts[f"{field} texts trimmed"] += old != old.strip()
    reading.counts[f"{field} texts changed to NFC"] += new != old.strip()


def _with_lists(
    rows: Iterator[Row], fields: tuple[str, ...], format: Format, reading: Reading
) -> Iterator[Row]:
    def clean(field: str, text: str) -> str:
        old = split_items(text) if field in format.lists else [text]
        new = list(map(normalize, old)) if format.normalize else old
        for before, after in zip(old, new, strict=True):
            if before != after:
                _count_changes(field, before, after, reading)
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


def _read_table(source: Source, files: Files) -> Iterator[Row]:
    read = format_of(source).read
    if files.holds_chats:
        return read_chats(source, read)
    return read_recordings(source, read) if files.starts_with_audio else read(source)


def _pair_up(files: Files) -> Iterator[tuple[Path, ...]]:
    if len({len(side) for side in files.aligned}) > 1:
        sides = zip(files.fields, files.aligned, strict=True)
        counts = " but ".join(f"{field} has {count(len(side), 'file')}" for field, side in sides)
        raise UserError(f"{counts}, starting with {files.paths[0]}. Give each file its partner.")
    return zip(*files.aligned, strict=True)
