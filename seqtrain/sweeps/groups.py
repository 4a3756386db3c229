"""Group runs that differ in one key alone, and test whether the groups differ by more than that."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from seqtrain.errors import UserError, suggestion
from seqtrain.keys import Keys, shown
from seqtrain.progress import log
from seqtrain.sweeps.results import Result
from seqtrain.sweeps.tables import Spread

_WITHOUT_EFFECT = ("run.", "parallel.", "batch.micro_tokens", "batch.valid_tokens")
_POINTS = 100_000


def settings(result: Result, over: str) -> Keys:
    """All that was asked of a run and bears on its result, but for the key `over`."""
    asked = result.record.as_asked(result.keys)
    return {
        key: value
        for key, value in asked.items()
        if key != over and (key == "parallel.precision" or not key.startswith(_WITHOUT_EFFECT))
        if not (value == "auto" and key.startswith("data.max_length."))
    }


def grouped(results: Sequence[Result], over: str) -> list[list[Result]]:
    """In the order in which each group first occurs."""
    groups: dict[str, dict[str, Result]] = {}
    for result in results:
        if over not in result.keys:
            raise UserError(
                f"--over: {result.folder} has no {over}. {suggestion(over, result.keys)}"
            )
        if not result.finished:
            log.warning("%s is not finished, so it is left out", result.folder)
            continue
        group = groups.setdefault(repr(sorted(settings(result, over).items())), {})
        value = shown(result.keys[over])
        if (same := group.setdefault(value, result)).folder.resolve() != result.folder.resolve():
            raise UserError(
                f"{same.folder} and {result.folder} have the same settings, and {over}={value} in "
                "both. Leave one out, or it would count twice."
            )
        first = next(iter(group.values()))
        if not over.startswith("data.") and (changed := _changed_inputs(first, result)):
            raise UserError(
                f"{first.folder} and {result.folder} have the same settings, but {changed[0]} was "
                "edited between them. Leave out the runs of one version, or train them again."
            )
    if not groups:
        raise UserError("--over needs finished runs.")
    return [list(group.values()) for group in groups.values()]


def _changed_inputs(*results: Result) -> list[str]:
    """The code and the data that two runs name alike, and that differ."""
    first, second = (result.record.code | result.record.fingerprints for result in results)
    return [name for name in first if second.get(name, first[name]) != first[name]]


def scores_of(group: Sequence[Result], name: str) -> list[float]:
    """Nothing, unless every run has the score."""
    scores = [result.scores.get(name) for result in group]
    numbers = [float(score) for score in scores if isinstance(score, int | float)]
    return numbers if len(numbers) == len(group) else []


def spread(scores: Sequence[float]) -> Spread | None:
    if not scores:
        return None
    return Spread(statistics.fmean(scores), statistics.stdev(scores) if scores[1:] else None)


def welch(first: Sequence[float], second: Sequence[float]) -> float | None:
    """The two-sided p-value of Welch's t-test."""
    if min(len(first), len(second)) < 2:
        return None
    errors = [statistics.variance(scores) / len(scores) for scores in (first, second)]
    difference = abs(statistics.fmean(first) - statistics.fmean(second))
    if not sum(errors):
        return None if difference else 1.0
    freedom = sum(errors) ** 2 / (
        errors[0] ** 2 / (len(first) - 1) + errors[1] ** 2 / (len(second) - 1)
    )

    def area(end: float) -> float:
        """With t = sqrt(freedom) / tan(angle), Student's density is a power of the sine."""
        angles = (np.arange(_POINTS) + 0.5) * end / _POINTS
        return end * float(np.mean(np.sin(angles) ** (freedom - 1)))

    return area(math.atan2(math.sqrt(freedom * sum(errors)), difference)) / area(math.pi / 2)
