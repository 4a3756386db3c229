"""Score the outputs of a split against its references, by the metrics that a run has chosen."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from seqtrain.data.corpus import TAG
from seqtrain.data.strings import Fields
from seqtrain.errors import UserError
from seqtrain.tasks.metrics import WITHOUT_STEPS, Metric, Metrics, Statistics, Summed
from seqtrain.text.output import Output


@dataclass(frozen=True)
class Answer:
    """What a metric gets of one example, or of all those that are merged."""

    source: str | dict[str, str]
    output: Output
    references: list[str]


@dataclass(frozen=True)
class Result:
    """Of one call of a metric."""

    scores: Metrics
    answers: int
    seconds: float
    by_answer: Statistics | None = None


def apply(metric: Metric, answers: Sequence[Answer]) -> Result:
    further = {}
    if metric.takes_candidates:
        further["candidates"] = [list(a.output.candidates) or [a.output.text] for a in answers]
    sources = [answer.source for answer in answers]
    outputs = [answer.output.text for answer in answers]
    started = time.monotonic()
    found: Any = metric.function(sources, outputs, [a.references for a in answers], **further)
    seconds = time.monotonic() - started
    if isinstance(found, Mapping):
        return Result(dict(found), len(answers), seconds)
    if not np.ndim(found):
        return Result({metric.name: float(found)}, len(answers), seconds)
    if np.shape(found) != (len(answers),):
        raise UserError(f"{metric.name} has to return one score, or one for each example.")
    rows = np.stack([np.asarray(found, np.float64), np.ones(len(answers))], 1)
    means = Statistics(rows, lambda sums: sums[0] / sums[1])
    return Result({metric.name: means.of()}, len(answers), seconds, means)


@dataclass(frozen=True)
class Scorer:
    """`results` keeps each metric's latest call on a whole split, so none has to be repeated."""

    metrics: Sequence[Metric]
    merges_references: bool = False  # whether examples with one source are alternatives
    results: dict[str, Result] = field(default_factory=dict)
    as_output: Callable[[str], str] = str  # turns a target into what the model would write

    def firsts(self, texts: Iterable[Fields]) -> list[int]:
        """For each example, the first of those that it is merged with."""
        found: dict[object, int] = {}
        return [
            found.setdefault(tuple(split_texts(fields)[0].items()), index)
            if self.merges_references
            else index
            for index, fields in enumerate(texts)
        ]

    def references(self, texts: Sequence[Fields]) -> dict[int, list[str]]:
        """Map the examples that are scored to their references. Blank ones yield to others."""
        groups: dict[int, list[str]] = {}
        for first, fields in zip(self.firsts(texts), texts, strict=True):
            groups.setdefault(first, []).extend(map(self.as_output, split_texts(fields)[1]))
        return {
            index: [target for target in targets if target.strip()] or targets[:1]
            for index, targets in groups.items()
        }

    def answers(self, outputs: Sequence[Output], texts: Sequence[Fields]) -> list[Answer]:
        groups = self.references(texts).items() if self.metrics else ()
        return [Answer(_source_of(texts[n]), outputs[n], references) for n, references in groups]

    def scores(self, outputs: Sequence[Output], texts: Sequence[Fields]) -> Metrics:
        answers = self.answers(outputs, texts)
        scores: Metrics = {}
        for metric in self.metrics:
            result = apply(metric, answers)
            if result.answers >= self.results.get(metric.name, result).answers:
                self.results[metric.name] = result
            scores |= result.scores
        return scores

    def without_steps(self, outputs: Sequence[Output], texts: Sequence[Fields]) -> Metrics:
        """BLEU and chrF as they would be, if the steps on text have altered any source."""
        if all(output.without_steps is None for output in outputs):
            return {}
        plain = [o if o.without_steps is None else Output(o.without_steps) for o in outputs]
        quick = replace(self, metrics=[m for m in self.metrics if m.name in ("bleu", "chrf")])
        found = quick.statistics(plain, texts)
        return {name + WITHOUT_STEPS: statistics.of() for name, statistics in found.items()}

    def statistics(
        self, outputs: Sequence[Output], texts: Sequence[Fields]
    ) -> dict[str, Statistics]:
        """Those of the built-in metrics that come from sums over the examples."""
        answers = self.answers(outputs, texts)
        written = [answer.output.text for answer in answers]
        references = [answer.references for answer in answers]
        summed = [metric.function for metric in self.metrics if isinstance(metric.function, Summed)]
        return {each.name: each.statistics(written, references) for each in summed}


def split_texts(texts: Fields) -> tuple[dict[str, str], list[str]]:
    """Return all that the model is given, and the references: `target`, `target 2` and so on."""
    given = {name: text for name, text in texts.items() if name.partition(" ")[0] != "target"}
    return given, [text for name, text in texts.items() if name not in given]


def _source_of(texts: Fields) -> str | dict[str, str]:
    given = {name: text for name, text in split_texts(texts)[0].items() if name != TAG}
    return given if len(given) > 1 else next(iter(given.values()))
