"""A segment as the model gets it, and how its output turns back into text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import regex

from seqtrain.data.casing import Casing
from seqtrain.data.scripts import UNSPACED
from seqtrain.data.transforms.lexicon import Span
from seqtrain.data.transforms.markers import PLACEHOLDERS
from seqtrain.text import spans
from seqtrain.text.accelerators import Accelerator, without_marks
from seqtrain.text.glossary import times_used
from seqtrain.text.numbers import numbers_in

_PLACEHOLDER = regex.compile(f"[{PLACEHOLDERS}]")
_SYNTAX = "%{}<>"  # a stray one in an output would be read as a further placeholder or tag
_NEEDS_NO_SPACE = regex.compile(rf"[\s>\u3000-\u303f\uff00-\uffef{UNSPACED}]")


@dataclass(frozen=True)
class Segment:
    """A sentence, or a whole input if that is not split.

    Attributes:
        source: What the model reads, with placeholders and hints.
        space: The white space or syntax that stood before it.
        text: What it has been made from.
        places: Where its items stand in that.
        items: The text that each placeholder stands for, in the source's order.
        terms: The target terms that it asks for.
        capitals: How to put its output into capitals, if it has been put into lower case.
        accelerator: What has been taken out of it, to go into its output.
        numbers: Those that its output has to have.
        markers: Characters that are never part of an output: the steps' own, and ICU's.
        stray_marks: Those of accelerators that it lacks, so that its output must not have them.
    """

    source: str
    space: str = ""
    text: str = ""
    places: Sequence[Span] = ()
    items: dict[str, str] = field(default_factory=dict)
    terms: Sequence[str] = ()
    capitals: Casing | None = None
    accelerator: Accelerator | None = None
    numbers: Sequence[str] = ()
    markers: str = ""
    stray_marks: str = ""

    @property
    def needs_model(self) -> bool:
        """Where spans are protected, placeholders and punctuation alone come out as they are."""
        is_protected = bool(self.items or self.markers)
        return any(map(str.isalnum, _PLACEHOLDER.sub("", self.source))) or not is_protected

    def cleaned(self, output: str) -> str:
        """Remove each marker that is foreign, repeated or out of order."""
        output = without_marks(output, self.stray_marks)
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

    def missing_numbers(self, output: str) -> int:
        return (Counter(self.numbers) - numbers_in(output)).total()

    def faults(self, output: str) -> int:
        """How much would have to be forced."""
        output = self.cleaned(output)
        missing = [*self.missing_items(output), *self.missing_terms(output)]
        return len(missing) + self.missing_numbers(output)

    def _spaced_as_in_source(self, output: str, placeholder: str) -> str:
        """No space is added in `report.%s`, or between a tag and its word."""
        if f".{placeholder}" in self.source:
            output = output.replace(f". {placeholder}", f".{placeholder}")
        if spans.has_tag(self.items[placeholder]) and f" {placeholder} " not in f" {self.source} ":
            closes = f" {placeholder}" not in f" {self.source}"
            spaced = f"{placeholder} " if closes else f" {placeholder}"
            output = regex.sub(rf"(?:^| ){placeholder}(?: |$)", spaced, output).strip(" ")
        return output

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

        if self.capitals and output == self.source:  # folding may have lost an ß or an accent
            return self.text
        output = self.capitals.upper(output) if self.capitals else output
        if self.accelerator:
            (output,) = self.accelerator.put_into([output])
        for placeholder in self.items:
            output = self._spaced_as_in_source(output, placeholder)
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
    parts = []
    before = ("", "")  # the last characters of the previous source and output
    for segment, output in zip(segments, outputs, strict=True):
        has_new_stop = before[1] in tuple(".!?") and not before[0].isascii()
        needs_space = has_new_stop and output and not _NEEDS_NO_SPACE.match(output)
        parts += [segment.space or (" " if needs_space else ""), output]
        before = segment.items.get(segment.source[-1:], segment.source)[-1:], output[-1:]
    return "".join(parts)
