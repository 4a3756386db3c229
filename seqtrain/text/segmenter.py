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
    if language:
        return Casing.of_language(language)
    return Casing(side in vocabulary.conventions.dotless_sides)


def _lacking(signs: str, text: str) -> str:
    return "".join(sign for sign in signs if sign not in text)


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
        spellings = conventions.spellings | {word: word for word in acronyms}
        source, target = decoding.languages
        casing = casing_of("source", source, vocabulary)
        self.capitals = Capitals(casing, conventions.spellings, set(acronyms))
        self._target_casing = casing_of("target", target, vocabulary)
        self._learnt_mark = conventions.accelerator_mark if decoding.protect else ""
        marks = accelerators.MARKS if self._learnt_mark else ""
        self._accelerators = accelerators.Accelerators(marks, spellings)

    def __call__(self, text: str) -> list[Segment]:
        """What stays as it is after the last sentence is a segment without a source."""
        pieces = list(icu.pieces_of(text)) if self._decoding.protect else [icu.Piece("", text)]
        segments = []
        kept = ""
        for piece in pieces:
            kept += piece.syntax
            signs = ("{}#" if piece.in_plural else "{}") if pieces[1:] else ""
            done = 0
            for (start, end), found in self._sentences(piece):
                first, *others = (
                    replace(segment, markers=segment.markers + _lacking(signs, segment.source))
                    for segment in self._of_sentence(piece.text[start:end], found)
                )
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

    def _of_sentence(self, text: str, found: Sequence[Span]) -> Iterator[Segment]:
        words = spans.blanked(text, found)
        in_capitals = self._decoding.fold_capitals and self.capitals.are_all_of(words)
        if self._decoding.protect:
            lower = self.capitals.casing.lower if in_capitals else str
            lacking = set(filter(self._unknown, set("".join(self._unknown(lower(text))))))
            lacking = {char for char in set(text) if lower(char) in lacking}
            found = spans.merged([*found, *spans.unknown_spans(text, lacking)])
        for space, part, own in self._parts(text, found):
            yield replace(self._segment(part, own, in_capitals), space=space)

    def _parts(self, text: str, found: Sequence[Span]) -> Iterator[tuple[str, str, list[Span]]]:
        """Cut a sentence with too many items or terms. Yield each part with the space before it."""
        terms = self._terms(text, found)
        most = len(PLACEHOLDERS)
        full = [*found[most - 1 : -1 : most], *terms[_MOST_TERMS - 1 : -1 : _MOST_TERMS]]
        span_starts = [start for start, _ in found]
        for done, end in pairwise([0, *sorted(end for _, end in full), len(text)]):
            own = found[bisect_left(span_starts, done) : bisect_left(span_starts, end)]
            start = min([end - len(text[done:end].lstrip()), *(span[0] for span in own[:1])])
            yield text[done:start], text[start:end], [(a - start, b - start) for a, b in own]

    def _terms(self, text: str, found: Sequence[Span]) -> list[Span]:
        glossary = self._decoding.terms
        return [span for span, _ in glossary.find(spans.blanked(text, found))] if glossary else []

    def _segment(self, text: str, found: Sequence[Span], in_capitals: bool) -> Segment:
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
            text=text,
            places=found,
            items=items,
            terms=[term for _, term in terms],
            capitals=self._target_casing if in_capitals else None,
            accelerator=accelerator,
            numbers=copied,
            markers=markers,
            stray_marks=_lacking(self._learnt_mark, source),
        )

    def _copied_numbers(self, text: str) -> list[str]:
        found = numbers.numbers_in(text).elements() if self._decoding.protect else ()
        return [n for n in found if self._conventions.copies.get(numbers.kind_of(n), True)]

    def with_kept_numbers(self, usual: Segment, output: str) -> list[Segment]:
        """The same text with its numbers as items, once an output has lost one."""
        text = usual.text
        hidden = spans.blanked(
            text, spans.merged([*usual.places, *self._terms(text, usual.places)])
        )
        added = list(numbers.NUMBER.finditer(hidden))
        found = spans.merged([*usual.places, *(number.span() for number in added)])
        as_written = {*usual.items.values(), *numbers.NUMBER.findall(output)}

        def localised(item: str) -> str:
            stays = item in as_written or not self._conventions.swaps_separators
            return item if stays else numbers.with_swapped_separators(item)

        segments: list[Segment] = []
        for space, part, own in self._parts(text, found):
            segment = self._segment(part, own, bool(usual.capitals))
            items = {placeholder: localised(item) for placeholder, item in segment.items.items()}
            space = space if segments else usual.space
            segments.append(replace(segment, space=space, items=items, markers=usual.markers))
        return segments
