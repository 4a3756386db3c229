"""Take an ICU message apart, so that each branch of a plural or a choice is translated."""

import regex

from seqtrain.documents.units import Mark

Piece = list[str | Mark] | Mark  # a text to translate, or syntax between two such
_CHOICE = regex.compile(
    r"\{\s*\w+\s*,\s*(?P<kind>plural|selectordinal|select)\s*,(?:\s*offset:\s*\d+)?"
    r"(?:\s*=?[\w-]+\s*\{(?P<branch>(?&inside))\})+\s*\}"
    r"(?(DEFINE)(?P<inside>(?:[^{}]++|\{(?&inside)\})*+))"
)


def pieces_of(text: str, has_number: bool = False) -> list[Piece]:
    """In a plural's branch, `#` stands for the number."""
    pieces: list[Piece] = []
    done = 0
    for choice in _CHOICE.finditer(text):
        pieces.append(_plain(text[done : choice.start()], has_number))
        done = choice.start()
        for start, end in choice.spans("branch"):
            pieces.append(Mark(text[done:start]))
            pieces += pieces_of(text[start:end], has_number or choice["kind"] != "select")
            done = end
        pieces.append(Mark(text[done : choice.end()]))
        done = choice.end()
    return [*pieces, _plain(text[done:], has_number)]


def _plain(text: str, has_number: bool) -> list[str | Mark]:
    parts = regex.split("(#)", text) if has_number else [text]
    return [Mark(part) if part == "#" and has_number else part for part in parts]
