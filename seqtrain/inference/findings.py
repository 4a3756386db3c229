"""What has gone wrong in a prediction, or may have, and how the user is told."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from seqtrain.progress import count
from seqtrain.text.output import Output, StepCounts


@dataclass
class Tally:
    number: int = 0
    first: str = ""  # where it first happened

    def add(self, place: str) -> None:
        self.number += 1
        self.first = self.first or place


@dataclass
class Findings:
    far_longer: Tally = field(default_factory=Tally)  # than the sources of training
    unknown: Tally = field(default_factory=Tally)  # mostly, to the vocabulary
    truncated: Tally = field(default_factory=Tally)
    capped: int = 0
    joined: int = 0  # outputs whose lines have become one
    steps: StepCounts = StepCounts()

    def add_outputs(self, answers: Iterable[object]) -> None:
        for answer in answers:
            if isinstance(answer, Output):
                self.capped += answer.capped
                self.steps += answer.counts

    def warnings(self) -> Iterator[str]:
        steps = self.steps
        if self.far_longer.number:
            yield (
                f"{_were(self.far_longer.number, 'input')} far longer than those of training, so "
                f"text may be lost (first: {self.far_longer.first}). For paragraphs, set "
                "decode.split_sentences=true"
            )
        if self.unknown.number:
            yield (
                f"{_were(self.unknown.number, 'input')} mostly unknown to the model's vocabulary "
                f"(first: {self.unknown.first}). Check the language and the encoding"
            )
        if steps.cut_sentences:
            yield f"{_were(steps.cut_sentences, 'sentence')} cut to decode.max_input_length"
        if steps.forced_spans:
            spans = count(steps.spans, "protected span")
            yield f"{steps.forced_spans:,} of {spans} had to be forced into the output"
        if self.truncated.number:
            yield (
                f"{_were(self.truncated.number, 'input')} cut to decode.max_input_length, or to "
                f"the model's positions (first: {self.truncated.first})"
            )
        if self.capped:
            outputs = count(self.capped, "output")
            yield f"{outputs} reached the length cap, which decode.max_length sets"
        if self.joined:
            outputs = count(self.joined, "output")
            yield f"{outputs} had line breaks, which became spaces; --jsonl keeps them"

    def of_glossary(self) -> str:
        terms, forced = self.steps.terms, self.steps.forced_terms
        if not terms:
            return "glossary: none of its terms occurs in the input"
        used = f"{terms - forced:,} of {count(terms, 'term')} ({1 - forced / terms:.1%})"
        return f"glossary: the model used {used}" + (
            f", and {forced:,} had to be forced" if forced else ""
        )


def _were(number: int, noun: str) -> str:
    return count(number, noun) + (" was" if number == 1 else " were")
