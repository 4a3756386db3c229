"""Say what speaks against an output, and what chrF to expect of it."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import regex

from seqtrain.store.files import damaged, read_json
from seqtrain.store.layout import CONFIDENCE
from seqtrain.text import spans
from seqtrain.text.learning import scripts_of
from seqtrain.text.numbers import numbers_in
from seqtrain.text.output import Output

_REPEAT = regex.compile(r"\b(\w++(?: \w++){0,3}?)(?:\W++\1\b){2}|(\p{L}{2,8}?)\2{3}")
_CAPPED = "the length cap"
_UNKNOWN_SCRIPT = "an unknown script"
_FOREIGN_SHARE = 0.2  # of a source's letters
FEWEST_EXAMPLES = 10
_RIDGE = 10.0  # as if so many further examples showed no effect of any feature


def _features(source: str, output: Output) -> list[float]:
    """All that a search knows anyway, so a confidence costs no pass of the model."""
    surprise = max(0.0, -output.log_prob)
    characters = len(output.text) + 1
    log_ratio = math.log(characters / (len(source) + 1))
    words, written = (set(regex.findall(r"\w+", text.lower())) for text in (source, output.text))
    return [
        math.exp(-surprise / output.tokens),
        math.log(surprise / characters + 0.01),
        math.log1p(surprise),
        math.log(output.tokens),
        output.tokens / characters,
        log_ratio,
        log_ratio**2,
        len(words & written) / max(1, len(words)),
        len(written) / max(1, len(regex.findall(r"\w+", output.text))),
    ]


def _placeholders(text: str) -> Counter[str]:
    """By their first sign alone, since a translator may reword what is inside."""
    found = spans.certain_spans(text) if "%" in text or "{" in text else []
    return Counter(text[start] for start, _ in found if text[start] in "%{")


@dataclass(frozen=True)
class Confidence:
    """A ridge regression. Each feature is held within the range that it was fitted on."""

    weights: list[float]
    bias: float
    lowest: list[float]
    highest: list[float]

    @classmethod
    def fit(cls, examples: Sequence[tuple[str, Output, float]]) -> "Confidence | None":
        """Each example is a source, its output, and the chrF of that."""
        usable = [e for e in examples if e[1].tokens and math.isfinite(e[1].log_prob)]
        if len(usable) < FEWEST_EXAMPLES:
            return None
        features = np.array([_features(source, output) for source, output, _ in usable])
        scores = np.array([score for _, _, score in usable])
        lowest, highest = np.quantile(features, [0.002, 0.998], axis=0)
        features = features.clip(lowest, highest)
        spread = features.std(0).clip(min=1e-3)
        scaled = (features - features.mean(0)) / spread
        gram = scaled.T @ scaled + _RIDGE * np.eye(len(spread))
        weights = np.linalg.solve(gram, scaled.T @ scores) / spread
        bias = float(scores.mean() - features.mean(0) @ weights)
        return cls(weights.tolist(), bias, lowest.tolist(), highest.tolist())

    @classmethod
    def load(cls, folder: Path) -> "Confidence | None":
        path = folder / CONFIDENCE
        try:
            return cls(**read_json(path)) if path.exists() else None
        except TypeError as error:
            raise damaged(path, error) from None

    def of(self, source: str, output: Output) -> float:
        if not output.tokens:  # there was nothing to translate
            return 100.0
        features = np.clip(_features(source, output), self.lowest, self.highest)
        return round(float(np.clip(features @ self.weights + self.bias, 0, 100)), 1)


@dataclass(frozen=True)
class Review:
    flags: tuple[str, ...] = ()
    confidence: float | None = None


@dataclass(frozen=True)
class Reviewer:
    """`scripts` are those that the model has been trained on, if that is known."""

    confidence: Confidence | None = None
    scripts: Collection[str] = ()

    def __call__(self, source: str | None, output: Output) -> Review:
        """A recording, or an input of several fields, has no `source` to compare with."""
        if source is None:
            return Review((_CAPPED,) if output.capped else ())
        reasons = {
            "a forced span or term": output.counts.forced_spans or output.counts.forced_terms,
            "changed digits": numbers_in(output.text) != numbers_in(source),
            "a made-up placeholder": _placeholders(output.text) - _placeholders(source),
            "a repeat": _REPEAT.search(output.text) and not _REPEAT.search(source),
            _CAPPED: output.capped,
            _UNKNOWN_SCRIPT: self._is_foreign(source),
        }
        flags = tuple(flag for flag in reasons if reasons[flag])
        if not self.confidence:
            return Review(flags)
        return Review(
            flags, 0.0 if _UNKNOWN_SCRIPT in flags else self.confidence.of(source, output)
        )

    def _is_foreign(self, source: str) -> bool:
        letters = scripts_of(spans.blanked(source, spans.certain_spans(source)))
        foreign = sum(times for script, times in letters.items() if script not in self.scripts)
        return bool(self.scripts) and foreign > max(1, _FOREIGN_SHARE * letters.total())
