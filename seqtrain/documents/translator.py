"""Translate units with a model that only knows strings, and make sure that no mark is lost.

A model with `decode.protect` gets each sentence whole, with short tags in place of its marks. Any
other gets the text between the marks piece by piece, and so does one whose output is unusable.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import regex

from seqtrain.documents.units import Mark, Translation, Unit, has_words
from seqtrain.text import icu, spans
from seqtrain.text.output import Output
from seqtrain.text.review import Reviewer

IN_PIECES = "translated in pieces"
_LEFT = "not translated"
_WEAK = "low confidence"
_AT_ONCE = 1000  # units
_STAND_IN = "\ufffc"
_TAG = regex.compile(r"(</?g\d+>|\{\d+\})")
_SPACE = regex.compile(r"(\s+)")
_AFTER_A_MARK = regex.compile(r"\p{P}++(?=\s|$)|\p{Pe}++")
_BEFORE_A_MARK = regex.compile(r"""(?<!\S)['"\p{Pi}\p{Pf}]++$|\p{Ps}++$""")


@dataclass
class Translator:
    """`search` gives one output for each text. `protects` says whether it keeps tags."""

    search: Callable[[Sequence[str]], Sequence[Output]]
    protects: bool
    protection: spans.Protection = field(default_factory=spans.Protection)
    review: Reviewer = field(default_factory=Reviewer)
    review_below: float | None = None
    units: int = 0
    flagged: int = 0
    flags: Counter[str] = field(default_factory=Counter)
    least_confidence: float | None = None

    def __call__(self, units: Sequence[Unit]) -> list[Translation]:
        parts = (units[start : start + _AT_ONCE] for start in range(0, len(units), _AT_ONCE))
        return [result for part in parts for result in self._of_units(part)]

    def _of_units(self, units: Sequence[Unit]) -> list[Translation]:
        split = [list(self._lines(unit)) for unit in units]
        done = iter(self._translate([line for lines in split for line in lines]))
        results = [self._judged(combined([next(done) for _ in lines])) for lines in split]
        self.units += sum(map(has_words, units))
        self.flagged += sum(bool(result.flags) for result in results)
        self.flags.update(flag for result in results for flag in result.flags)
        known = (self.least_confidence, *(result.confidence for result in results))
        self.least_confidence = min((each for each in known if each is not None), default=None)
        return results

    def count_as_left(self, unused: Translation) -> Translation:
        """For a unit that its format cannot take. Return its translation with that flag."""
        self.flagged += not unused.flags
        self.flags[_LEFT] += 1
        return replace(unused, flags=(*unused.flags, _LEFT))

    def _judged(self, result: Translation) -> Translation:
        is_weak = result.confidence is not None and result.confidence < (self.review_below or 0)
        return replace(result, flags=(*result.flags, _WEAK)) if is_weak else result

    def _lines(self, unit: Unit) -> Iterator[Unit]:
        """Cut it at line breaks and at ICU's syntax, which become lines without words."""
        for syntax, branch in _branches(unit):
            yield [Mark(syntax)] if syntax else []
            line: list[str | Mark] = []
            for part in (each for given in branch for each in self._with_spans(given)):
                if isinstance(part, str) and set(part) & set("\n\r\t"):
                    yield from (line, [part])
                    line = []
                else:
                    line.append(part)
            yield line

    def _with_spans(self, part: str | Mark) -> Iterator[str | Mark]:
        """Yield its words, its white space, and a mark for each protected span."""
        if isinstance(part, Mark):
            yield part
            return
        done = 0
        for start, end in self.protection.spans(part):
            yield from filter(None, _SPACE.split(part[done:start]))
            yield Mark(part[start:end])
            done = end
        yield from filter(None, _SPACE.split(part[done:]))

    def _translate(self, lines: Sequence[Unit]) -> list[Translation]:
        has_marks = [any(isinstance(part, Mark) for part in line) for line in lines]
        whole = [n for n, line in enumerate(lines) if self.protects or not has_marks[n]]
        results = dict(zip(whole, self._attempt([lines[n] for n in whole]), strict=True))
        pieces = {n: _pieces(line) for n, line in enumerate(lines) if not results.get(n)}
        flat = [piece for own in pieces.values() for piece in own]
        done = iter(self._attempt(flat))
        for number, own in pieces.items():
            translated = [next(done) or Translation(piece, (_LEFT,)) for piece in own]
            if sum(map(has_words, own)) > 1:
                translated.append(Translation((), (IN_PIECES,)))
            results[number] = combined(translated)
        return [results[number] or Translation(()) for number in range(len(lines))]

    def _attempt(self, lines: Sequence[Unit]) -> list[Translation | None]:
        """None stands for an output that has lost, moved or made up a mark."""
        asked = {number: _Tagged(line) for number, line in enumerate(lines) if has_words(line)}
        texts = list(dict.fromkeys(tagged.text.strip() for tagged in asked.values()))
        outputs = dict(zip(texts, self.search(texts), strict=True)) if texts else {}
        return [
            asked[n].restored(outputs[asked[n].text.strip()], self.review)
            if n in asked
            else Translation(line)
            for n, line in enumerate(lines)
        ]


class _Tagged:
    """A line as the model gets it: `<g1>` and `</g1>` for a pair of marks, and `{2}` for others."""

    def __init__(self, line: Unit) -> None:
        marks = [part for part in line if isinstance(part, Mark)]
        closed = {mark.closes for mark in marks} & set(marks)
        tags: dict[Mark, str] = {}
        for number, mark in enumerate(marks, 1):
            if mark.closes and mark.closes in closed:
                tags[mark] = tags[mark.closes].replace("<", "</")
            else:
                tags[mark] = f"<g{number}>" if mark in closed else f"{{{number}}}"
        self._marks = {tag: mark for mark, tag in tags.items()}
        self.text = "".join(tags[part] if isinstance(part, Mark) else part for part in line)

    def restored(self, output: Output, reviewer: Reviewer) -> Translation | None:
        text = output.text.strip()
        tags = _TAG.findall(text)
        if not text or sorted(tags) != sorted(self._marks) or not self._may_stand(tags):
            return None
        words = _TAG.sub(" ", text)
        source = _TAG.sub(" ", self.text)
        if any(words.count(char) > source.count(char) for char in "%{}<>"):
            return None  # it would be read as a further placeholder
        core = self.text.strip()
        before, _, after = self.text.partition(core)
        parts = [self._marks.get(part, part) for part in _TAG.split(text) if part]
        review = reviewer(core, output)
        return Translation([before, *parts, after], review.flags, review.confidence)

    def _may_stand(self, tags: list[str]) -> bool:
        """Pairs have to nest, and `%s` has to keep its place among its kind."""
        old = list(self._marks)
        spelt = ([self._marks[tag].text for tag in order] for order in (old, tags))
        pairs = ([tag for tag in order if tag[0] == "<"] for order in (old, tags))
        structural = [tag for tag in old if _is_half_a_pair(self._marks[tag]) and tag[0] == "{"]
        return (
            spans.may_become(*spelt)
            and spans.may_become(*pairs)
            and (not structural or old == tags)
        )


def _is_half_a_pair(mark: Mark) -> bool:
    return mark.is_ordered or mark.opens or mark.closes is not None


def _branches(unit: Unit) -> Iterator[tuple[str, Unit]]:
    """Marks may stand inside a branch, so the whole unit is parsed with a character for each."""
    texts = (regex.split(f"({_STAND_IN})", p) if isinstance(p, str) else [p] for p in unit)
    parts = [Mark(_STAND_IN) if part == _STAND_IN else part for own in texts for part in own]
    marks = (part for part in parts if isinstance(part, Mark))
    whole = "".join(part if isinstance(part, str) else _STAND_IN for part in parts)
    for piece in icu.pieces_of(whole):
        signs = f"{_STAND_IN}#" if piece.in_plural else _STAND_IN
        branch: list[str | Mark] = []
        for part in regex.split(f"([{signs}])", piece.text):
            if part == _STAND_IN:
                branch.append(next(marks))
            elif part == "#" and piece.in_plural:
                branch.append(Mark(part))
            else:
                branch.append(part)
        yield piece.syntax, branch


def _pieces(line: Unit) -> list[Unit]:
    """Signs that cling to a mark, as in `'%s':`, are pieces of their own, which stay."""
    runs = [list(run) for _, run in groupby(line, lambda part: isinstance(part, Mark))]
    pieces: list[Unit] = []
    for number, run in enumerate(runs):
        if isinstance(run[0], Mark):
            pieces.append(run)
            continue
        text = "".join(map(str, run))
        closing = _AFTER_A_MARK.match(text) if number > 0 else None
        start = closing.end() if closing else 0
        opening = _BEFORE_A_MARK.search(text, start) if number < len(runs) - 1 else None
        end = opening.start() if opening else len(text)
        pieces += [[part] for part in (text[:start], text[start:end], text[end:]) if part]
    return pieces


def combined(translations: Sequence[Translation]) -> Translation:
    parts = [part for each in translations for part in each.parts if part != ""]
    runs = groupby(parts, lambda part: isinstance(part, str))
    merged = [p for is_text, run in runs for p in (["".join(map(str, run))] if is_text else run)]
    flags = dict.fromkeys(flag for each in translations for flag in each.flags)
    known = [each.confidence for each in translations if each.confidence is not None]
    return Translation(merged, tuple(flags), min(known, default=None))
