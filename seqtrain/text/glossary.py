"""Read a table of terms, and find them in a text."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import regex

from seqtrain.data.files import Files, Format, Reading, Row, UnclearSheet, regular_file
from seqtrain.data.formats.grid import UnnamedHeader
from seqtrain.data.reader import read_rows
from seqtrain.data.scripts import UNSPACED
from seqtrain.data.transforms.lexicon import WORD, Span
from seqtrain.errors import UserError
from seqtrain.progress import log

_SIDES = ("source", "target")
_LETTER = rf"[^\W{UNSPACED}]"  # of a script that spaces its words
_INSIDE_A_WORD = regex.compile(rf"(?<={_LETTER}){_LETTER}")
_SPACE = regex.compile(r"\s")  # such as a no-break space


class Glossary:
    """A term matches whole words in any case. The longest wins, and then one of the same case."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        self.terms = dict(terms)
        self._by_first_word: dict[str, list[tuple[str, str, int]]] = defaultdict(list)
        for source in sorted(terms, key=len, reverse=True):
            if first := WORD.search(source):
                entry = _SPACE.sub(" ", source), terms[source], first.start()
                self._by_first_word[first[0].lower()].append(entry)

    def find(self, text: str) -> Iterator[tuple[Span, str]]:
        """Yield where each term stands, and what it has to become."""
        text = _SPACE.sub(" ", text)
        done = 0
        for word in WORD.finditer(text):
            fitting = []
            for source, target, offset in self._by_first_word.get(word[0].lower(), ()):
                start = word.start() - offset
                end = word.start() - offset + len(source)
                is_there = start >= done and text[start:end].lower() == source.lower()
                if is_there and not _INSIDE_A_WORD.match(text, end):
                    fitting.append(((len(source), text[start:end] == source), (start, end), target))
            if fitting:
                _, span, target = max(fitting)
                done = span[1]
                yield span, target


def times_used(term: str, output: str) -> int:
    """A term may take an ending, and a capital at the start of a sentence."""
    term, output = _SPACE.sub(" ", term), _SPACE.sub(" ", output)
    found = regex.finditer(regex.escape(term), output, regex.IGNORECASE | regex.FULLCASE)
    return sum(not _INSIDE_A_WORD.match(output, match.start()) for match in found)


def read_glossary(path: str, format: Format) -> Glossary:
    """`format` is how the run reads its tables. Named columns apply if the file has them."""
    stat = regular_file(Path(path), "decode.glossary").stat()
    named = tuple(
        item for item in format.columns.items() if item[0] in _SIDES and not item[1].isdecimal()
    )
    stamp = stat.st_mtime_ns, stat.st_size
    return _read(Path(path), stamp, format.encoding, format.allow, named)


@functools.lru_cache(4)
def _read(
    path: Path,
    stamp: object,
    encoding: str,
    allow: tuple[str, ...],
    named: tuple[tuple[str, str], ...],
) -> Glossary:
    reading = Reading()
    try:
        layout = _layout(path, Format(encoding=encoding, allow=allow), dict(named))
        rows = list(_rows(path, layout, reading))
    except UnclearSheet:
        raise UserError(
            f"decode.glossary: {path} has several sheets that fit. Save the terms in a file of "
            "their own."
        ) from None
    except UserError as error:
        raise UserError(f"decode.glossary: {error}") from None
    reading.log_findings()
    return Glossary(_terms(path, rows))


def _layout(path: Path, plain: Format, named: dict[str, str]) -> Format:
    """The columns are the run's own, or `source` and `target`, or else the first two."""
    first_two = {"source": "1", "target": "2"}
    for columns in (named, {}, first_two):
        try:
            next(_rows(path, replace(plain, columns=columns), Reading()), None)
        except UnnamedHeader:  # such as the names of the two languages
            log.info("decode.glossary: the first row of %s is taken for a header", path.name)
            return replace(plain, columns=first_two, header=True)
        except UserError:
            continue
        return replace(plain, columns=columns)
    return plain  # for reading it to say what is wrong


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
    return {source: row.texts[1] for source, row in first.items()}
