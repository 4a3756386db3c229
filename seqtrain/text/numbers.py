"""Compare the numbers of a text with those of its translation."""

import unicodedata
from collections import Counter

import regex

_MINUS = r"(?<![^\s(])[-\u2212\u2013]"
NUMBER = regex.compile(rf"(?:{_MINUS}|(?<![A-Za-z])[A-Za-z]*+)\d++(?:[.,:]\d++)*+[A-Z]*|\d++")
WITH_SEPARATORS = regex.compile(r"\d{1,3}(?:([.,])\d{3})(?:\1\d{3})*(?:(?!\1)[.,]\d+)?|\d+[.,]\d+")
_SIGNED = regex.compile(rf"({_MINUS})?(\d++(?:[.,:]\d++)*+)")
_BETWEEN_THOUSANDS = regex.compile(r"(?<=\d)[.,'\u2019 \xa0\u202f](?=\d{3}(?!\d))")


def numbers_in(text: str) -> Counter[str]:
    """Whatever their script and their separators. `1,5` is one number, and a date is three."""
    found: Counter[str] = Counter()
    for minus, number in _SIGNED.findall(_BETWEEN_THOUSANDS.sub("", text)):
        parts = "".join(str(unicodedata.digit(char, ".")) for char in number).split(".")
        parts[0] = f"-{parts[0]}" if minus else parts[0]
        found.update([".".join(parts)] if len(parts) == 2 else parts)
    return found


def with_swapped_separators(item: str) -> str:
    """A date or a version such as `1.2.3` stays as it is."""
    return item.translate(str.maketrans(".,", ",.")) if WITH_SEPARATORS.fullmatch(item) else item


def kind_of(number: str) -> str:
    """Some corpora spell small numbers out."""
    return "digit" if len(number) == 1 else "number"
