"""Take an ICU message apart, so that each branch of a plural or a choice is translated."""

from collections.abc import Iterator

import regex

from seqtrain.documents.units import Mark, Unit

Piece = list[str | Mark] | Mark  # a text to translate, or syntax between two such
_STAND_IN = "\ufffc"
_CHOICE = regex.compile(
    r"\{\s*\w+\s*,\s*(?P<kind>plural|selectordinal|select)\s*,(?:\s*offset:\s*\d+)?"
    r"(?:\s*=?[\w-]+\s*\{(?P<branch>(?&inside))\})+\s*\}"
    r"(?(DEFINE)(?P<inside>(?:[^{}]++|\{(?&inside)\})*+))"
)


def pieces_of(unit: Unit) -> Iterator[Piece]:
    """Marks may stand inside a branch, so the whole unit is parsed with a character for each."""
    texts = (regex.split(f"({_STAND_IN})", p) if isinstance(p, str) else [p] for p in unit)
    parts = [Mark(_STAND_IN) if part == _STAND_IN else part for own in texts for part in own]
    marks = (part for part in parts if isinstance(part, Mark))
    whole = "".join(part if isinstance(part, str) else _STAND_IN for part in parts)
    for piece in _pieces(whole, has_number=False):
        if isinstance(piece, Mark):
            yield piece
        else:
            yield [next(marks) if part == _STAND_IN else part for part in piece]


def _pieces(text: str, has_number: bool) -> Iterator[Piece]:
    """In a plural's branch, `#` stands for the number."""
    done = 0
    for choice in _CHOICE.finditer(text):
        yield _plain(text[done : choice.start()], has_number)
        done = choice.start()
        for start, end in choice.spans("branch"):
            yield Mark(text[done:start])
            yield from _pieces(text[start:end], has_number or choice["kind"] != "select")
            done = end
        yield Mark(text[done : choice.end()])
        done = choice.end()
    yield _plain(text[done:], has_number)


def _plain(text: str, has_number: bool) -> list[str | Mark]:
    parts = regex.split(f"([{_STAND_IN}#])" if has_number else f"({_STAND_IN})", text)
    return [Mark(part) if part == "#" and has_number else part for part in parts]
