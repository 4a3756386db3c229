"""Cut an input into the segments that the model gets."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import regex

from seqtrain.data.casing import Casing
from seqtrain.data.transforms.lexicon import Span
from seqtrain.data.transforms.markers import MARKERS, PLACEHOLDERS, with_hint
from seqtrain.text import accelerators, icu, numbers, spans
from seqtrain.text.capitals import Capitals
from seqtrain.text.config import Decoding
from seqtrain.text.segments import Segment
from seqtrain.text.sentences import line_starts, sentence_starts
from seqtrain.vocab.vocabulary import Vocabulary

_MOST_TERMS = 12  # in a segment, since forcing one in takes time by its length


def casing_of(side: str, language: str | None, vocabulary: Vocabulary) -> Casing:
    is_learnt = side in vocabulary.conventions.dotless_sides
    return Casing(is_learnt or Casing.of_language(language).has_dotless_i)


class Segmenter:
    """It goes by the syntax of messages, then by the language, and then by the corpus."""

    def __init__(self, decoding: Decoding, vocabulary: Vocabulary) -> None:
        self._decoding = decoding
        self._conventions = conventions = vocabulary.conventions
        self._unknown = vocabulary["source"].unknown
        self._abbreviations = set(conventions.abbreviations)
        self.protection = spans.Protection(
            decoding.protect_patterns, conventions.copies, decoding.terms
        )
        acronyms = decoding.terms.acronyms if decoding.terms else ()
        spellings = {word: word for word in acronyms} | conventions.spellings
        source, target = decoding.languages
        self.capitals = Capitals(casing_of("source", source, vocabulary), spellings)
        self._target_casing = casing_of("target", target, vocabulary)
        has_accelerators = decoding.protect and conventions.has_accelerators
        marks = accelerators.MARKS if has_accelerators else ""
        self._accelerators = accelerators.Accelerators(marks, spellings)

    def __call__(self, text: str) -> list[Segment]:
        """What stays as it is after the last sentence is a segment without a source."""
        pieces = icu.pieces_of(text) if self._decoding.protect else [icu.Piece("", text)]
        segments = []
        kept = ""
        for piece in pieces:
            kept += piece.syntax
            done = 0
            for (start, end), found in self._sentences(piece):
                first, *others = self._of_sentence(piece.text[start:end], found)
                segments += [replace(first, space=kept + piece.text[done:start]), *others]
                kept = ""
                done = end
            kept += piece.text[done:]
        return [*segments, Segment("", kept)] if kept or not segments else segments

    def _sentences(self, piece: icu.Piece) -> Iterator[tuple[Span, list[Span]]]:
        """Yield where each stands, and its protected spans as counted from its start."""
        text = piece.text
        found = self.protection.spans(text) if self._decoding.protect else []
        if piece.in_plural:
            found = spans.merged([*found, *(sign.span() for sign in regex.finditer("#", text))])
        span_starts = [start for start, _ in found]

        def is_inside_a_span(place: int) -> bool:
            before = bisect_left(span_starts, place)
            return bool(before) and place < found[before - 1][1]

        cuts = [start for start in self._starts(text) if not is_inside_a_span(start)]
        for start, end in pairwise([0, *cuts, len(text)]):
            if sentence := text[start:end].strip():
                start = text.index(sentence, start)
                own = found[bisect_left(span_starts, start) : bisect_left(span_starts, end)]
                own = [(first - start, min(last - start, len(sentence))) for first, last in own]
                yield (start, start + len(sentence)), own

    def _starts(self, text: str) -> Sequence[int]:
        if self._decoding.split_sentences:
            return sentence_starts(text, self._decoding.languages[0], self._abbreviations)
        return list(line_starts(text)) if self._decoding.protect else []

    def _of_sentence(self, text: str, found: list[Span]) -> Iterator[Segment]:
        words = spans.blanked(text, found)
        in_capitals = self._decoding.fold_capitals and self.capitals.are_all_of(words)
        if self._decoding.protect:
            lower = self.capitals.casing.lower if in_capitals else str
            lacking = set(self._unknown(lower(text)))
            lacking = {char for char in set(text) if lower(char) in lacking}
            found = spans.merged([*found, *spans.unknown_spans(text, lacking)])
        for space, part, own in self._parts(text, found):
            segment = self._segment(part, own, in_capitals)
            yield replace(
                segment, space=space, fallback=self._with_kept_numbers(part, own, segment)
            )

    def _parts(self, text: str, found: list[Span]) -> Iterator[tuple[str, str, list[Span]]]:
        """Cut a sentence with too many items or terms. Yield each part with the space before it."""
        terms = self._terms(text, found)
        most = len(PLACEHOLDERS)
        full = [*found[most - 1 : -1 : most], *terms[_MOST_TERMS - 1 : -1 : _MOST_TERMS]]
        span_starts = [start for start, _ in found]
        for done, end in pairwise([0, *sorted(end for _, end in full), len(text)]):
            own = found[bisect_left(span_starts, done) : bisect_left(span_starts, end)]
            start = min([end - len(text[done:end].lstrip()), *(span[0] for span in own[:1])])
            yield text[done:start], text[start:end], [(a - start, b - start) for a, b in own]

    def _terms(self, text: str, found: list[Span]) -> list[Span]:
        glossary = self._decoding.terms
        return [span for span, _ in glossary.find(spans.blanked(text, found))] if glossary else []

    def _segment(self, text: str, found: list[Span], in_capitals: bool) -> Segment:
        items = {p: text[start:end] for p, (start, end) in zip(PLACEHOLDERS, found, strict=False)}
        source, accelerator = self._accelerators.taken_out(spans.masked(text, found, PLACEHOLDERS))
        source = self.capitals.folded(source) if in_capitals else source
        terms = list(self._decoding.terms.find(source)) if self._decoding.terms else []
        copied = self._copied_numbers(spans.blanked(source, [span for span, _ in terms]))
        for (start, end), term in reversed(terms):
            source = with_hint(source, start, end, term)
        markers = MARKERS if self._decoding.protect or terms else ""
        return Segment(
            source,
            items=items,
            terms=[term for _, term in terms],
            capitals=self._target_casing if in_capitals else None,
            accelerator=accelerator,
            numbers=copied,
            markers=markers,
            stray_marks="".join(m for m in self._accelerators.marks if m not in source),
        )

    def _copied_numbers(self, text: str) -> list[str]:
        found = numbers.numbers_in(text).elements() if self._decoding.protect else ()
        return [n for n in found if self._conventions.copies.get(numbers.kind_of(n), True)]

    def _with_kept_numbers(self, text: str, found: list[Span], usual: Segment) -> list[Segment]:
        """The same text with its numbers as items, in case the model changes one."""
        if not usual.numbers:
            return []
        hidden = spans.blanked(text, spans.merged([*found, *self._terms(text, found)]))
        found = spans.merged([*found, *(n.span() for n in numbers.NUMBER.finditer(hidden))])
        segments = []
        for space, part, own in self._parts(text, found):
            segment = replace(self._segment(part, own, bool(usual.capitals)), space=space)
            if self._conventions.swaps_separators:
                items = {p: numbers.with_swapped_separators(i) for p, i in segment.items.items()}
                segment = replace(segment, items=items)
            segments.append(segment)
        return segments
