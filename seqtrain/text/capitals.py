"""Tell a sentence in capitals from acronyms, and turn it into ordinary text."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import regex

from seqtrain.data.casing import Casing

LETTERS = regex.compile(r"(?<!\w)[\p{L}\p{M}]++(?!\w)")  # a word without digits
_UNCASED = regex.compile(r"[\p{Lo}\p{Lm}]")
_FEWEST_CAPITALS = 4


@dataclass(frozen=True)
class Capitals:
    """`spellings` has the usual form of the known words. That of an acronym is in capitals.

    `acronyms` are further ones, from a glossary. They say nothing about any other word.
    """

    casing: Casing = field(default_factory=Casing)
    spellings: Mapping[str, str] = field(default_factory=dict)
    acronyms: Collection[str] = ()

    def _is_acronym(self, word: str) -> bool:
        return self.spellings.get(word) == word or word in self.acronyms

    def are_all_of(self, text: str) -> bool:
        """Words that the corpus lacks are more likely acronyms. German keeps its ß."""
        if not text.replace("ß", "").isupper() or _UNCASED.search(text):
            return False
        words = [word for word in LETTERS.findall(text) if not self._is_acronym(word)]
        is_ordinary = any(w in self.spellings for w in words) if self.spellings else len(words) > 1
        return is_ordinary and sum(map(str.isupper, text)) >= _FEWEST_CAPITALS

    def folded(self, text: str) -> str:
        """In lower case but for the acronyms, and with the accents that capitals leave out."""

        def word(found: regex.Match[str]) -> str:
            if self._is_acronym(found[0]):
                return found[0]
            return self.casing.lower(self.spellings.get(found[0], found[0]))

        return regex.sub(r"\w+", word, text)
