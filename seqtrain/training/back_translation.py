"""The corpora of the stages between the plain model and the last, as JSON Lines."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from seqtrain.config.schema import Config
from seqtrain.data.fields.field_type import FieldSet
from seqtrain.data.files import Files, Format, Reading, expand
from seqtrain.data.formats.detection import format_of, looks_like
from seqtrain.data.formats.source import Source
from seqtrain.data.selection import Selection, sample_rows
from seqtrain.data.strings import Fields
from seqtrain.data.texts import Texts, loose_hash
from seqtrain.errors import UserError
from seqtrain.progress import count, log
from seqtrain.store.files import as_json, open_text, staged
from seqtrain.text.identification import commonest_language
from seqtrain.training.sources import Sources, read_texts
from seqtrain.training.teacher import Writer

_JUDGED = 200  # lines that show what a file holds


def rows_of(selections: Sequence[Selection]) -> Iterator[Fields]:
    for selection in selections:
        names = selection.texts.fields
        rows = np.flatnonzero(selection.chosen).tolist()
        for texts in zip(*(selection.texts.read(name, rows) for name in names), strict=True):
            yield dict(zip(names, texts, strict=True))


def swapped(rows: Iterable[Fields]) -> Iterator[Fields]:
    """The first field of a row is its source. Any further references are left out."""
    for row in rows:
        name = next(iter(row))
        yield {name: row["target"], "target": row[name]}


def write_table(path: Path, rows: Iterable[Fields]) -> str:
    """A table that is there already stays, since a run may have begun on it."""
    if not path.exists():
        path.parent.mkdir(0o700, exist_ok=True)
        with staged(path) as partial, open_text(partial) as stream:
            stream.writelines(as_json(row) + "\n" for row in rows)
    return str(path)


def read_monolingual(config: Config, sources: Sources) -> Selection | None:
    """Its lines stand in the source field, for the reverse model to read."""
    if not config.data.monolingual:
        return None
    (pairs,) = sources.train
    inputs = FieldSet(pairs.fields.inputs, {})
    files = Files(inputs.names, aligned=(expand(config.data.monolingual, "data.monolingual"),))
    for path in files.paths:
        file = Source(path, inputs.names, config.data.format(), Reading())
        if not format_of(file).side and (kind := looks_like(file)):
            raise UserError(
                f"data.monolingual: {path} looks like {kind}. Give a file that holds nothing but "
                "one sentence a line."
            )
    text = Selection.whole("monolingual", read_texts(files, inputs, config.data), inputs)
    lines = _sample(text, inputs.names[0], _JUDGED)
    if _evaluated(sources).issuperset(map(loose_hash, lines)):
        raise UserError(
            f"data.monolingual: the lines of {files.paths[0]} are those of the validation or test "
            "data. Give other text."
        )
    source, target = (commonest_language(_sample(pairs, f, _JUDGED)) for f in pairs.fields.names)
    is_like_sources = source != target and commonest_language(lines) == source
    if is_like_sources and "languages" not in config.data.allow:
        raise UserError(
            f"data.monolingual: {files.paths[0]} looks like the sources, and has to be in the "
            "language of the targets. If it is, set data.allow=[languages]."
        )
    log.info("data.monolingual: %s, such as %r", count(len(text.texts), "line"), lines[0][:80])
    return text


def _sample(selection: Selection, field: str, most: int, seed: int = 0) -> list[str]:
    return list(selection.texts.read(field, sample_rows(selection, most, seed).tolist()))


def _evaluated(sources: Sources) -> set[bytes]:
    held = [part for parts in sources.valid.values() for part in parts] + sources.test
    return {loose_hash(each) for row in rows_of(held) for each in row.values()}


def usable_lines(text: Selection, sources: Sources, most: int, seed: int) -> Iterator[Fields]:
    """A sample without repeats, and without what occurs in validation or in the test."""
    (field,) = text.fields.names
    sample = {loose_hash(line): line for line in _sample(text, field, most, seed)}
    evaluated = _evaluated(sources)
    usable = [line for key, line in sample.items() if key not in evaluated]
    log.info(
        "data.monolingual: of a sample of %s, %s left out for being in validation or the test",
        count(len(sample), "line"), f"{len(sample) - len(usable):,}",
    )  # fmt: skip
    np.random.default_rng(seed).shuffle(usable)  # since time may run out before the last
    return ({field: line} for line in usable)


def back_translations(config: Config, lines: Path, minutes: float | None) -> Iterator[Fields]:
    """The teacher of `config` is the reverse model. It begins no further part after `minutes`."""
    started = time.monotonic()
    inputs = config.fields("predict")
    texts = Texts(Files(inputs.names, tables=(lines,)), Format(normalize=config.data.normalize))
    for table in Writer(config).tables(Selection.whole("monolingual", texts, inputs)):
        with table.open(encoding="utf-8") as rows:
            yield from swapped(row for row in map(json.loads, rows) if row["target"].strip())
        if minutes is not None and time.monotonic() - started > 60 * minutes:
            return
