"""Teach a model to copy: placeholders for protected spans, and the terms of a glossary."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.random import Generator

from seqtrain.data.transforms.lexicon import WORD, Link, Span, links
from seqtrain.data.transforms.markers import PLACEHOLDERS, with_hint
from seqtrain.data.transforms.transform import Draw, Pair, PairTransform

# What becomes of a word. The placeholders stand for a value, an emoji, a link and a pair of tags.
_AROUND_A_WORD = ("{0}", "{0}", "{0} {word}", "{word} {0}", "{0}{word}{1}")
_AROUND_A_TEXT = ("{0} {word}", "{word} {0}", "{word} {0}", "{0}{word}{1}")
_ANYWHERE = 0.3  # the share of examples with one placeholder that has no part in the sentence
_AT_THE_ENDS = 0.2  # the share of examples with a placeholder before or after all else
_ONE_MORE = 0.4  # the chance of each further placeholder or hint
_MADE_UP_TERMS = 0.5


def _replaced(text: str, changes: Iterable[tuple[Span, str]]) -> str:
    for (start, end), new in sorted(changes, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def _some(found: Sequence[Link], most: int, power: float, random: Generator) -> list[Link]:
    """Draw a few links, by their length to a power: long words are those that carry content."""
    number = min(most, int(random.geometric(1 - _ONE_MORE)))
    lengths = np.array([end - start for (start, end), _ in found])
    keys = power * np.log(lengths) + random.gumbel(size=len(found))
    return [found[place] for place in sorted(np.argsort(-keys)[:number])]


class Placeholders(PairTransform):
    def change(self, source: str, target: str, random: Generator, draw: Draw) -> Pair:
        free = [PLACEHOLDERS[number] for number in random.permutation(len(PLACEHOLDERS))]
        found = links(self.lexicon, source, target)
        if found and " " in source and random.random() < _ANYWHERE:
            return _inserted(free[0], source, target, found, random)
        chosen = _some(found, len(free) // 2 - 1, 1, random)
        if chosen and random.random() < _AT_THE_ENDS / 2:
            chosen = []
        patterns = [_AROUND_A_WORD[random.integers(len(_AROUND_A_WORD))] for _ in chosen]
        at_ends = not chosen or random.random() < _AT_THE_ENDS / 2
        whole = _AROUND_A_TEXT[random.integers(len(_AROUND_A_TEXT))] if at_ends else "{word}"

        def changed(text: str, spans: list[Span]) -> str:
            changes = (
                (span, pattern.format(*free[2 * number :], word=text[slice(*span)]))
                for number, (span, pattern) in enumerate(zip(spans, patterns, strict=True))
            )
            return whole.format(*free[-2:], word=_replaced(text, changes))

        return (
            changed(source, [link.source for link in chosen]),
            changed(target, [link.target for link in chosen]),
        )


def _inserted(
    placeholder: str, source: str, target: str, found: Sequence[Link], random: Generator
) -> Pair:
    """Between any two words of the source, and beside the nearest linked word in the target."""
    place = int(random.choice([place for place, char in enumerate(source) if char == " "]))
    nearest = min(found, key=lambda link: min(abs(edge - place) for edge in link.source))
    start, end = nearest.target
    if nearest.source[0] > place:
        target = f"{target[:start]}{placeholder} {target[start:]}"
    else:
        target = f"{target[:end]} {placeholder}{target[end:]}"
    return f"{source[:place]} {placeholder}{source[place:]}", target


class Hints(PairTransform):
    def change(self, source: str, target: str, random: Generator, draw: Draw) -> Pair:
        """A model would ignore hints that only said what it knows, so some name another word."""
        changes = []
        for link in reversed(
            _some(_phrases(links(self.lexicon, source, target), random), 3, 3, random)
        ):
            term = target[slice(*link.target)]
            if random.random() < _MADE_UP_TERMS:
                term = _word_like(term, draw()[1], random)
                changes.append((link.target, term))
            source = with_hint(source, *link.source, term)
        return source, _replaced(target, changes)


def _phrases(found: Sequence[Link], random: Generator) -> list[Link]:
    """Join some links whose words follow each other on both sides."""
    joined: list[Link] = []
    for link in found:
        last = joined[-1] if joined else None
        follows = last and all(0 <= b[0] - a[1] <= 1 for a, b in zip(last, link, strict=True))
        if last and follows and random.random() < 0.25:
            joined[-1] = Link((last.source[0], link.source[1]), (last.target[0], link.target[1]))
        else:
            joined.append(link)
    return joined


def _word_like(term: str, text: str, random: Generator) -> str:
    """One of a text's longer words, with the term's case. In German that keeps a noun a noun."""
    words = [word for word in WORD.findall(text)[1:] if word[0].isupper() == term[0].isupper()]
    longer = sorted(words, key=len)[len(words) // 2 :]
    return longer[random.integers(len(longer))] if longer else term
