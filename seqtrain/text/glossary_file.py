"""Read a table of terms, in the languages of a model."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from seqtrain.data.files import Files, Format, Reading, Row, UnclearSheet, regular_file
from seqtrain.data.formats.grid import UnnamedHeader
from seqtrain.data.languages import Languages, described, named_language, same_written_language
from seqtrain.data.reader import read_rows
from seqtrain.data.transforms.lexicon import WORD
from seqtrain.errors import UserError
from seqtrain.progress import log
from seqtrain.text.glossary import Glossary

_SIDES = ("source", "target")


def read_glossary(path: str, format: Format, languages: Languages = (None, None)) -> Glossary:
    """`format` is how the run reads its tables. Named columns apply if the file has them."""
    stat = regular_file(Path(path), "decode.glossary").stat()
    named = tuple(
        item for item in format.columns.items() if item[0] in _SIDES and not item[1].isdecimal()
    )
    stamp = stat.st_mtime_ns, stat.st_size
    return _read(Path(path), stamp, format.encoding, format.allow, named, languages)


@functools.lru_cache(4)
def _read(
    path: Path,
    stamp: object,
    encoding: str,
    allow: tuple[str, ...],
    named: tuple[tuple[str, str], ...],
    languages: Languages,
) -> Glossary:
    reading = Reading()
    try:
        layout = _layout(path, Format(encoding=encoding, allow=allow), dict(named), languages)
        rows = list(_rows(path, layout, reading))
    except UnclearSheet:
        raise UserError(
            f"decode.glossary: {path} has several sheets that fit. Save the terms in a file of "
            "their own."
        ) from None
    except UserError as error:
        raise UserError(f"decode.glossary: {error}") from None
    if sum(map(bool, map(_language_of, reading.header or ()))) > 2:  # a term may lack one of many
        gaps = [row for row in rows if not all(row.texts)]
        for row in gaps:
            reading.count_skipped(row._replace(skipped="terms without a translation"))
        rows = [row for row in rows if all(row.texts)]
    reading.log_findings()
    return Glossary(_terms(path, rows))


def _layout(path: Path, plain: Format, named: dict[str, str], languages: Languages) -> Format:
    """The columns are the run's own, or those of its languages, or else the first two."""
    if named and _can_be_read(path, layout := replace(plain, columns=named)):
        return layout
    first_two = replace(plain, columns={"source": "1", "target": "2"})
    if columns := _by_language(path, _names(path, first_two, plain), languages):
        return replace(plain, columns=columns)
    for layout in (plain, first_two):
        try:
            next(_rows(path, layout, Reading()), None)
        except UnnamedHeader:
            log.info("decode.glossary: the first row of %s is taken for a header", path.name)
            return replace(first_two, header=True)
        except UserError:
            continue
        return layout
    return plain  # for reading it to say what is wrong


def _can_be_read(path: Path, format: Format) -> bool:
    with suppress(UserError):
        return bool(next(_rows(path, format, Reading()), None))
    return False


def _names(path: Path, first_two: Format, plain: Format) -> list[str]:
    """What a table's first row or a bilingual file calls its sides."""
    reading = Reading()
    for format in (replace(first_two, header=True), plain):
        with suppress(UserError):
            next(_rows(path, format, reading), None)
    return reading.header or list(reading.codes)


def _language_of(name: str) -> str | None:
    return named_language(name) or named_language(name.partition("(")[0])


def _by_language(path: Path, names: list[str], languages: Languages) -> dict[str, str] | None:
    """None, unless the names are those of several languages. `ID` is rarely Indonesian."""
    codes = {
        name: code
        for name in names
        if (code := _language_of(name)) and (name.lower() != "id" or "id" in languages)
    }
    if len(set(codes.values())) < 2 or set(_SIDES) <= {name.lower() for name in names}:
        return None
    sources, targets = (
        [name for name, code in codes.items() if same_written_language(code, language)]
        for language in languages
    )
    fitting = [(source, target) for source in sources for target in targets if source != target]
    if not fitting or (len(fitting) > 1 and len(codes) > 2):
        raise UserError(
            f"{path} has the columns {', '.join(codes)}, and the model is {described(languages)}. "
            "Call the two that are meant source and target."
        )
    return dict(zip(_SIDES, fitting[0], strict=True))


def _rows(path: Path, format: Format, reading: Reading) -> Iterator[Row]:
    return read_rows(Files(_SIDES, tables=(path,)), format, reading)


def _terms(path: Path, rows: Iterable[Row]) -> dict[str, str]:
    first: dict[str, Row] = {}
    for row in rows:
        source, target = row.texts
        if not (source or target):
            continue
        if not (WORD.search(source) and target):
            raise UserError(
                f"{path}, line {row.line}: a term needs a word on both sides. Fix the line, or "
                "remove it if it is a title."
            )
        if (earlier := first.setdefault(source, row)).texts[1] != target:
            raise UserError(
                f"{path}, line {row.line}: {source!r} has another translation on line "
                f"{earlier.line}. Keep one."
            )
    if not first:
        raise UserError(f"decode.glossary: {path} holds no terms. Check the file.")
    if sum(map(str.isdecimal, first)) > len(first) / 2:
        raise UserError(
            f"decode.glossary: the first column of {path} holds numbers. Give it a header that "
            "calls two columns source and target."
        )
    return {source: row.texts[1] for source, row in first.items()}
