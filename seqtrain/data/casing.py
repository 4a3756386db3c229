"""Letter case, where a language differs from Unicode's general rules."""

import unicodedata
from dataclasses import dataclass

import regex

_TWO_KINDS_OF_I = ("tr", "az")
_DOTLESS_I = "\u0131"
# In capitals, Greek has no accents. A diaeresis then shows that two vowels stay apart.
_GREEK_VOWELS_APART = regex.compile(
    r"(?<=[\u0391\u0395\u039f\u03a5])\u0301([\u0399\u03a5])(?!\u0308)"
)
_GREEK_ACCENTS = regex.compile(r"(?<=\p{Greek}\u0308?)[\u0300\u0301\u0313\u0314\u0342]+")
_GREEK = regex.compile(r"\p{Greek}[\p{Greek}\p{M}]+")  # a word of one letter keeps its accent


@dataclass(frozen=True)
class Casing:
    has_dotless_i: bool = False

    @classmethod
    def of_language(cls, language: str | None) -> "Casing":
        return cls((language or "").partition("-")[0] in _TWO_KINDS_OF_I)

    @classmethod
    def of_text(cls, text: str) -> "Casing":
        """A few Turkish names do not make a text Turkish."""
        return cls(text.count(_DOTLESS_I) > text.count("i") / 10)

    def upper(self, text: str) -> str:
        text = text.replace("i", "İ") if self.has_dotless_i else text
        return _GREEK.sub(_without_accents, text.upper())

    def lower(self, text: str) -> str:
        text = text.replace("I", _DOTLESS_I) if self.has_dotless_i else text
        return text.replace("İ", "i").lower()


def _without_accents(word: regex.Match[str]) -> str:
    letters = _GREEK_VOWELS_APART.sub("\\1\u0308", unicodedata.normalize("NFD", word[0]))
    return unicodedata.normalize("NFC", _GREEK_ACCENTS.sub("", letters))
