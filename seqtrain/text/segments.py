"""Cut an input into segments as the model gets them, and turn its outputs back into text."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import regex

from seqtrain.data.scripts import UNSPACED
from seqtrain.data.transforms.lexicon import Span
from seqtrain.data.transforms.markers import MARKERS, PLACEHOLDERS, with_hint
from seqtrain.text import spans
from seqtrain.text.glossary import Glossary, times_used
from seqtrain.text.sentences import sentence_starts

_PLACEHOLDER = regex.compile(f"[{PLACEHOLDERS}]")
_SYNTAX = "%{}<>"  # a stray one in an output would be read as a further placeholder or tag
_NEEDS_NO_SPACE = regex.compile(rf"[\s>\u3000-\u303f\uff00-\uffef{UNSPACED}]")
_FEWEST_CAPITALS = 4


@dataclass(frozen=True)
class Segment:
    """A sentence, or a whole input if that is not split.

    Attributes:
        source: What the model reads, with placeholders and hints.
        space: The white space that stood before it.
        items: The text that each placeholder stands for, in the source's order.
        terms: The target terms that it asks for.
        in_capitals: Whether it has been put into lower case, so that its output is put back.
        markers: The characters that are the steps' own, and never part of an output.
    """

    source: str
    space: str = ""
    items: dict[str, str] = field(default_factory=dict)
    terms: Sequence[str] = ()
    in_capitals: bool = False
    markers: str = ""

    @property
    def needs_model(self) -> bool:
        """Placeholders and punctuation alone come out as they are."""
        return any(map(str.isalnum, _PLACEHOLDER.sub("", self.source))) or not self.items

    def cleaned(self, output: str) -> str:
        """Remove each marker that is foreign, repeated or out of order."""
        kept = list(dict.fromkeys(char for char in output if char in self.items))
        items = [self.items[placeholder] for placeholder in kept]
        if len(kept) < len(self.items) or not spans.may_become(list(self.items.values()), items):
            bound = [p for p in kept if spans.is_bound_by_order(self.items[p])]
            kept = list({*kept} - {*bound} | {*_longest_in_order(bound)})
        syntax = {char for char in _SYNTAX if any(char in item for item in self.items.values())}
        unwanted = {*self.markers, *(syntax - set(self.source))}
        chars = []
        for char in output:
            if char in kept:
                kept.remove(char)
            elif char in unwanted:
                continue
            chars.append(char)
        return output if len(chars) == len(output) else " ".join("".join(chars).split())

    def missing_items(self, output: str) -> list[str]:
        return [placeholder for placeholder in self.items if placeholder not in output]

    def missing_terms(self, output: str) -> list[str]:
        asked = Counter(self.terms)
        return [term for term in asked for _ in range(asked[term] - times_used(term, output))]

    def faults(self, output: str) -> int:
        """How much would have to be forced."""
        output = self.cleaned(output)
        return len(self.missing_items(output)) + len(self.missing_terms(output))

    def restored(self, output: str) -> str:
        def item(match: regex.Match[str]) -> str:
            """An item that stood apart must not grow onto a word, which would change a URL."""
            text = self.items[match[0]]
            place = self.source.index(match[0])
            if spans.has_tag(text):
                return text
            follows_an_item = match.start() > 0 and output[match.start() - 1] in self.items
            if touches_a_new_word(match.start() - 1, place - 1) and not follows_an_item:
                text = f" {text}"
            if touches_a_new_word(match.end(), place + 1):
                text = f"{text} "
            return text

        def touches_a_new_word(in_output: int, in_source: int) -> bool:
            return _is_wordlike(output, in_output) and not _is_wordlike(self.source, in_source)

        output = output.upper() if self.in_capitals else output
        return _PLACEHOLDER.sub(item, output) if self.items else output


def _is_wordlike(text: str, place: int) -> bool:
    char = text[max(0, place) : place + 1]
    return char.isalnum() and not _NEEDS_NO_SPACE.match(char)


def _longest_in_order(placeholders: Sequence[str]) -> list[str]:
    chains: list[list[str]] = [[]]
    for placeholder in placeholders:
        fitting = (chain for chain in chains if not chain or chain[-1] < placeholder)
        chains.append([*max(fitting, key=len), placeholder])
    return max(chains, key=len)


def joined(segments: Sequence[Segment], outputs: Sequence[str]) -> str:
    """Sentences of a script without spaces get one if their translations need it."""
    parts: list[str] = []
    for segment, output in zip(segments, outputs, strict=True):
        ends = (parts[-1][-1:] + output[:1]) if parts and output else ""
        is_glued = ends and not segment.space and not _NEEDS_NO_SPACE.search(ends)
        parts += [" " if is_glued and ends[0] in ".!?" else segment.space, output]
    return "".join(parts)


@dataclass(frozen=True, kw_only=True)
class Segmenter:
    """`unknown` gives the characters of a text that the model's vocabulary lacks."""

    split_sentences: bool
    protect: bool
    patterns: Sequence[str]
    fold_capitals: bool
    glossary: Glossary | None
    unknown: Callable[[str], list[str]]

    def __call__(self, text: str) -> list[Segment]:
        """White space at the end is a last segment, without a source."""
        found = spans.find_spans(text, self.patterns) if self.protect else []
        span_starts = [start for start, _ in found]

        def is_inside_a_span(place: int) -> bool:
            before = bisect_left(span_starts, place)
            return bool(before) and place < found[before - 1][1]

        starts = sentence_starts(text) if self.split_sentences else ()
        cuts = [0, *(start for start in starts if not is_inside_a_span(start)), len(text)]
        segments: list[Segment] = []
        done = 0
        for start, end in pairwise(cuts):
            sentence = text[start:end].strip()
            start = text.index(sentence, start)
            own = found[bisect_left(span_starts, start) : bisect_left(span_starts, end)]
            own = [(first - start, min(last - start, len(sentence))) for first, last in own]
            segments += self._of_sentence(sentence, text[done:start], own)
            done = start + len(sentence)
        return [*segments, Segment("", text[done:])] if text[done:] else segments

    def _of_sentence(self, text: str, space: str, found: list[Span]) -> Iterator[Segment]:
        in_capitals = self.fold_capitals and is_in_capitals(_masked(text, found, " " * len(found)))
        if self.protect:
            lacking = set(self.unknown(text.lower() if in_capitals else text))
            lacking = {c for c in text if (c.lower() if in_capitals else c) in lacking}
            found = spans.merged([*found, *spans.unknown_spans(text, lacking)])
        # A sentence with more items than there are placeholders is translated in parts.
        most = len(PLACEHOLDERS)
        done = 0
        for first in range(0, max(1, len(found)), most):
            own = found[first : first + most]
            end = own[-1][1] if first + most < len(found) else len(text)
            start = min([end - len(text[done:end].lstrip()), *(span[0] for span in own[:1])])
            shifted = [(a - start, b - start) for a, b in own]
            yield self._segment(text[start:end], space + text[done:start], shifted, in_capitals)
            space = ""
            done = end

    def _segment(self, text: str, space: str, found: list[Span], in_capitals: bool) -> Segment:
        items = {p: text[start:end] for p, (start, end) in zip(PLACEHOLDERS, found, strict=False)}
        source = _masked(text, found, PLACEHOLDERS)
        source = source.lower() if in_capitals else source
        terms = list(self.glossary.find(source)) if self.glossary else []
        for (start, end), term in reversed(terms):
            source = with_hint(source, start, end, term)
        markers = MARKERS if self.protect or terms else ""
        return Segment(source, space, items, [term for _, term in terms], in_capitals, markers)


def _masked(text: str, found: Sequence[Span], placeholders: str) -> str:
    parts = []
    done = 0
    for (start, end), placeholder in zip(found, placeholders, strict=False):
        parts += [text[done:start], placeholder]
        done = end
    return "".join([*parts, text[done:]])


def is_in_capitals(text: str) -> bool:
    """German keeps its ß even in capitals."""
    return text.replace("ß", "").isupper() and sum(map(str.isupper, text)) >= _FEWEST_CAPITALS
