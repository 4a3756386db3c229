"""Take an ICU message apart, so that each branch of a plural or a choice is translated."""

from collections.abc import Iterator
from typing import NamedTuple

import regex

START = regex.compile(r"\{\s*\w+\s*,\s*(?P<kind>plural|selectordinal|select)\s*,")
_CHOICE = regex.compile(
    START.pattern + r"(?:\s*offset:\s*\d+)?(?:\s*=?[\w-]+\s*\{(?P<branch>(?&inside))\})+\s*\}"
    r"(?(DEFINE)(?P<inside>(?:[^{}]++|\{(?&inside)\})*+))"
)
_WORDS_IN_BRACES = regex.compile(r"(?<![{$%#])\{(\p{L}++ \p{L}[^{}|=]*+)\}")
_BETWEEN_FORMS = regex.compile(r" \| (?![^{}]{0,200}+\})")  # and not inside braces


class Piece(NamedTuple):
    syntax: str  # which stands before the text, and stays as it is
    text: str
    in_plural: bool = False  # where `#` stands for the number


def pieces_of(text: str, syntax: str = "", in_plural: bool = False) -> Iterator[Piece]:
    """A text without such syntax is one piece."""
    done = 0
    for choice in _CHOICE.finditer(text):
        yield from _of_plain(text[done : choice.start()], syntax, in_plural)
        done = choice.start()
        for start, end in choice.spans("branch"):
            counts = in_plural or choice["kind"] != "select"
            yield from pieces_of(text[start:end], text[done:start], counts)
            done = end
        syntax = text[done : choice.end()]
        done = choice.end()
    yield from _of_plain(text[done:], syntax, in_plural)


def _of_plain(text: str, syntax: str, in_plural: bool) -> Iterator[Piece]:
    """Several words in braces are no placeholder. A broken message stays whole."""
    first, *others = [text] if START.search(text) else _WORDS_IN_BRACES.split(text)
    yield from _of_forms(first, syntax, in_plural)
    for number, part in enumerate(others):
        yield from _of_forms(part, "{}"[number % 2], in_plural)


def _of_forms(text: str, syntax: str, in_plural: bool) -> Iterator[Piece]:
    """Some libraries write a plural as `one file | many files`."""
    for number, form in enumerate(_BETWEEN_FORMS.split(text)):
        yield Piece(" | " if number else syntax, form, in_plural)
