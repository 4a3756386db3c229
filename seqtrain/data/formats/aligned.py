"""Read line-aligned files, and notice one that is really in another format."""

import re
from collections.abc import Iterator
from itertools import islice, zip_longest

from seqtrain.data.files import Row
from seqtrain.data.formats.delimited import DELIMITERS, sample_rows
from seqtrain.data.formats.detection import DELIMITED, format_of
from seqtrain.data.formats.grid import HEADER_WORD, TITLE_ROWS, column_name
from seqtrain.data.formats.source import Source
from seqtrain.data.lines import read_lines
from seqtrain.errors import UserError
from seqtrain.progress import count

_ADVICE = "Give it as a table, with .path or --path"


def read_side(source: Source, field: str) -> tuple[Iterator[str], list[int] | None]:
    """Return a file's texts, and their lines unless each line is one text."""
    format = format_of(source)
    if format.side:
        segments = format.side(source, field)
        return (text for _, text in segments), [line for line, _ in segments]
    if not format.may_be_text:
        raise UserError(f"{source.path} is {format.name}, not lines of text. {_ADVICE}.")
    kind = kind_of_table(source) if format is DELIMITED else format.name
    if kind:
        source.warn(f" looks like {kind}, but each whole line is read as one text. {_ADVICE}.")
    source.note("lines of text", source.encoding)
    return source.lines(), None


def kind_of_table(source: Source) -> str | None:
    sample = list(islice(read_lines(source.path, source.encoding), TITLE_ROWS))
    ending = re.search(r"\.[ct]sv\b", source.path.name.casefold())
    for delimiter in ("|||", *DELIMITERS):
        rows = sample_rows(sample, delimiter)
        sizes = {len(row) for row in rows[1:]}
        for row in rows[:3]:
            names = [column_name(cell) for cell in row]
            if len(set(names)) > 1 and len(row) in sizes and all(map(HEADER_WORD.fullmatch, names)):
                return "a table with a header"
        is_regular = len(sizes) == 1 and min(sizes) > 1 and all(row[0] for row in rows)
        if is_regular and (ending or (delimiter in ("|||", "\t") and len(rows) > 2)):
            return f"a table that is separated by {delimiter!r}"
    return None


def read_aligned(sources: list[Source], fields: list[str]) -> Iterator[Row]:
    """Blank lines at the very end do not count, so blank rows wait until a full one follows."""
    sides = [read_side(source, field) for source, field in zip(sources, fields, strict=True)]
    path, lines = sources[0].path, sides[0][1]
    given = 0
    last_filled = [0] * len(sides)
    uneven = False
    for number, texts in enumerate(zip_longest(*(texts for texts, _ in sides)), 1):
        filled = [side for side, text in enumerate(texts) if text and not text.isspace()]
        for side in filled:
            last_filled[side] = number
        uneven = uneven or (bool(filled) and None in texts)
        if filled and not uneven:
            for blank in range(given + 1, number):
                yield Row(path, lines[blank - 1] if lines else blank, [""] * len(sides))
            yield Row(path, lines[number - 1] if lines else number, list(texts))
            given = number
    if uneven:
        short, long = last_filled.index(min(last_filled)), last_filled.index(max(last_filled))
        first, second = sorted([short, long])
        raise UserError(
            f"{sources[first].path} has {count(last_filled[first], 'line')} but "
            f"{sources[second].path} has {last_filled[second]:,}. Line-aligned files need the "
            "same number."
        )
