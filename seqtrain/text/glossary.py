"""Find the terms of a glossary in a text."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import regex

from seqtrain.data.scripts import UNSPACED
from seqtrain.data.transforms.lexicon import WORD, Span

_LETTER = rf"[^\W{UNSPACED}]"  # of a script that spaces its words
_INSIDE_A_WORD = regex.compile(rf"(?<={_LETTER}){_LETTER}")
_SPACE = regex.compile(r"\s")  # such as a no-break space


class Glossary:
    """A term matches whole words. The longest wins, and then one of the same case.

    A term in capitals matches only capitals, and any other matches in any case.
    """

    def __init__(self, terms: Mapping[str, str]) -> None:
        self.terms = dict(terms)
        self.acronyms = {word for term in terms if term.isupper() for word in WORD.findall(term)}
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
                there = text[start:end]
                is_there = there == source if source.isupper() else there.lower() == source.lower()
                if is_there and start >= done and not _INSIDE_A_WORD.match(text, end):
                    fitting.append(((len(source), there == source), (start, end), target))
            if fitting:
                _, span, target = max(fitting)
                done = span[1]
                yield span, target


def times_used(term: str, output: str) -> int:
    """A term may take an ending, and a capital at the start of a sentence."""
    term, output = _SPACE.sub(" ", term), _SPACE.sub(" ", output)
    found = regex.finditer(regex.escape(term), output, regex.IGNORECASE | regex.FULLCASE)
    return sum(not _INSIDE_A_WORD.match(output, match.start()) for match in found)
