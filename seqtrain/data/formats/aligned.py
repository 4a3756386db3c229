"""Read line-aligned files, and notice one that is really in another format."""

from collections.abc import Iterator
from itertools import zip_longest

from seqtrain.data.files import Row
from seqtrain.data.formats.detection import format_of, looks_like
from seqtrain.data.formats.source import Source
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
    kind = looks_like(source)
    if kind:
        source.warn(f" looks like {kind}, but each whole line is read as one text. {_ADVICE}.")
    source.note("lines of text", source.encoding)
    return source.lines(), None


def read_aligned(sources: list[Source], fields: list[str]) -> Iterator[Row]:
    """Blank lines at the very end do not count, so blank rows wait until a full one follows."""
    first, last = sources[0], sources[-1]
    if (
        first is not last
        and first.path == last.path
        and not format_of(first).side
        and looks_like(first)
    ):
        raise UserError(
            f"{first.path} is {looks_like(first)}, not one side of each pair. {_ADVICE}."
        )
    sides = [read_side(source, field) for source, field in zip(sources, fields, strict=True)]
    path = sources[0].path
    lines = sides[0][1]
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
        one, other = sorted([short, long])
        raise UserError(
            f"{sources[one].path} has {count(last_filled[one], 'line')} but "
            f"{sources[other].path} has {last_filled[other]:,}. Line-aligned files need the "
            "same number."
        )
