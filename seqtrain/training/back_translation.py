"""The corpora of the stages between the plain model and the last, as JSON Lines."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from seqtrain.config.schema import Config
from seqtrain.data.fields.field_type import FieldSet
from seqtrain.data.files import Files, expand
from seqtrain.data.selection import Selection, sample_rows
from seqtrain.data.strings import Fields
from seqtrain.data.texts import loose_hash
from seqtrain.errors import UserError
from seqtrain.progress import count, log
from seqtrain.store.files import as_json, open_text, staged
from seqtrain.text.identification import commonest_language
from seqtrain.training.sources import Sources, read_texts
from seqtrain.training.teacher import Writer

_IDENTIFIED = 200  # lines that show a language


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
    text = Selection.whole("monolingual", read_texts(files, inputs, config.data), inputs)

    def language(selection: Selection, field: str) -> str:
        rows = sample_rows(selection, _IDENTIFIED, seed=0).tolist()
        return commonest_language(selection.texts.read(field, rows))

    source, target = (language(pairs, name) for name in pairs.fields.names)
    if language(text, inputs.names[0]) == source != target and "languages" not in config.data.allow:
        raise UserError(
            f"data.monolingual: {files.paths[0]} looks like the sources, and has to be in the "
            "language of the targets. If it is, set data.allow=[languages]."
        )
    return text


def usable_lines(text: Selection, sources: Sources, most: int, seed: int) -> Selection:
    """A sample without repeats, and without what occurs in validation or in the test."""
    held = [part for parts in sources.valid.values() for part in parts] + sources.test
    known = {loose_hash(each) for row in rows_of(held) for each in row.values()}
    rows = sample_rows(text, most, seed).tolist()
    hashes = list(map(loose_hash, text.texts.read(text.fields.names[0], rows)))
    usable = {key: row for key, row in zip(hashes, rows, strict=True) if key not in known}
    log.info(
        "data.monolingual: using %s of %s; %s left out for being in validation or the test",
        f"{len(usable):,}", count(len(text.texts), "line"), f"{sum(h in known for h in hashes):,}",
    )  # fmt: skip
    chosen = np.zeros_like(text.chosen)
    chosen[list(usable.values())] = True
    return replace(text, chosen=chosen)


def back_translations(config: Config, text: Selection, minutes: float | None) -> Iterator[Fields]:
    """The teacher of `config` is the reverse model. It begins no further part after `minutes`."""
    started = time.monotonic()
    for table in Writer(config).tables(text):
        with table.open(encoding="utf-8") as lines:
            yield from swapped(row for row in map(json.loads, lines) if row["target"].strip())
        if minutes is not None and time.monotonic() - started > 60 * minutes:
            return
