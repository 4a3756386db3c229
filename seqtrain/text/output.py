"""A text that a model has written, and what the steps around it have had to do."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from seqtrain.data.example import Example


@dataclass(frozen=True)
class StepCounts:
    spans: int = 0  # that were to be kept as they are
    forced_spans: int = 0
    terms: int = 0  # of a glossary
    forced_terms: int = 0
    cut_sentences: int = 0

    def __add__(self, other: "StepCounts") -> "StepCounts":
        return StepCounts(*map(operator.add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Output:
    """One text that a search has found.

    Attributes:
        capped: Whether it has reached the length cap.
        score: Its score in the search, or NaN if the model's numbers were not finite.
        log_prob: That of all the tokens that the model has written.
        tokens: Their number, with EOS.
        counts: What the steps around the search have to report.
        segments: If there were such steps, each source and output as the model has seen them.
        candidates: The best texts, if a metric asks for them.
        without_steps: In a validation, the text of a search without the steps, if they matter.
    """

    text: str
    capped: bool = False
    score: float = field(default=0.0, compare=False)
    log_prob: float = field(default=0.0, compare=False)
    tokens: int = field(default=0, compare=False)
    counts: StepCounts = field(default=StepCounts(), compare=False)
    segments: Sequence[tuple[Example, str]] = field(default=(), compare=False)
    candidates: Sequence[str] = field(default=(), compare=False)
    without_steps: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.text


def is_finite(answer: object) -> bool:
    """Whether all scores in a task's answer are, or in a list of answers."""
    if isinstance(answer, list | tuple):
        return all(map(is_finite, answer))
    scores = getattr(answer, "score", answer)
    is_numeric = isinstance(scores, float | np.ndarray) and np.asarray(scores).dtype.kind == "f"
    return not is_numeric or bool(np.isfinite(np.asarray(scores)).all())
