"""Compare the numbers of a text with those of its translation."""

import unicodedata
from collections import Counter

import regex

NUMBER = regex.compile(r"(?<![A-Za-z])[A-Za-z]*+\d++(?:[.,:]\d++)*+[A-Z]*|\d++")  # or `MP3`
WITH_SEPARATORS = regex.compile(r"\d{1,3}(?:([.,])\d{3})(?:\1\d{3})*(?:(?!\1)[.,]\d+)?|\d+[.,]\d+")
_BETWEEN_THOUSANDS = regex.compile(r"(?<=\d)[.,'\u2019 \xa0\u202f](?=\d{3}(?!\d))")


def numbers_in(text: str) -> Counter[str]:
    """Whatever their script and their separators. `1,5` is one number, and a date is three."""
    found: Counter[str] = Counter()
    for number in regex.findall(r"\d++(?:[.,:]\d++)*+", _BETWEEN_THOUSANDS.sub("", text)):
        parts = "".join(str(unicodedata.digit(char, ".")) for char in number).split(".")
        found.update([".".join(parts)] if len(parts) == 2 else parts)
    return found


def with_swapped_separators(item: str) -> str:
    """A date or a version such as `1.2.3` stays as it is."""
    return item.translate(str.maketrans(".,", ",.")) if WITH_SEPARATORS.fullmatch(item) else item


def kind_of(number: str) -> str:
    """Some corpora spell small numbers out."""
    return "digit" if len(number) == 1 else "number"
