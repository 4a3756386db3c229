"""`train.until_plateau`: hold the learning rate while validation gains, and then anneal.

The run's limit is its ceiling, and a third of that is its usual length. It starts like a run of the
usual length, but stays at the point where that would begin to decay. Once validation has stopped
gaining, or half of the ceiling has gone, it anneals for as long as it has trained until then, and
at least to the usual length.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from seqtrain.engine.state import Validations

CEILING = 3  # usual lengths
_LATEST = 0.5  # the share of the ceiling at which annealing starts in any case
_PATIENCE = 2  # validations
_LEAST_GAIN = 0.01  # as a share of the score, or of the loss
_LAST_PART = 0.25  # of a run


def _gain(earlier: Sequence[float], later: Sequence[float], maximizes: bool) -> float:
    best = max if maximizes else min
    change = best(later) - best(earlier)
    return (change if maximizes else -change) / max(abs(best(earlier)), 1e-9)


def has_stopped_gaining(seen: Validations) -> bool:
    """Either one counts: early on only the loss moves, and late only the score."""
    if len(seen.history) <= _PATIENCE:
        return False
    _, scores, losses = zip(*seen.history, strict=True)
    of_score = _gain(scores[:-_PATIENCE], scores[-_PATIENCE:], bool(seen.maximizes))
    of_loss = _gain(losses[:-_PATIENCE], losses[-_PATIENCE:], maximizes=False)
    return max(of_score, of_loss) < _LEAST_GAIN


def was_still_gaining(seen: Validations, updates: int) -> bool:
    """Whether the end of a finished run has clearly beaten all before its last part."""
    start = (1 - _LAST_PART) * updates
    earlier = [score for update, score, _ in seen.history if update <= start]
    later = [score for update, score, _ in seen.history if update > start]
    has_trend = later and any(0 < update <= start for update, _, _ in seen.history)
    return bool(has_trend) and _gain(earlier, later[-1:], bool(seen.maximizes)) >= _LEAST_GAIN


def _end(annealing_from: float) -> float:
    return max(2 * annealing_from, 1 / CEILING)


@dataclass(frozen=True)
class Hold:
    """`start` is the progress at which the schedule begins to decay."""

    start: float

    def is_on(self, used: float, plateau: float | None) -> bool:
        return plateau is None and self.start / CEILING <= used < _LATEST

    def share_done(self, used: float, plateau: float | None) -> float:
        """Of the run's length, which is taken to be the ceiling until the plateau has come."""
        return used / _end(plateau or _LATEST)

    def progress(self, used: float, plateau: float | None) -> float:
        """The schedule's progress. `used` and `plateau` are shares of the ceiling."""
        until = plateau or _LATEST
        if used <= until:
            return min(used * CEILING, self.start)
        annealed = round((used - until) / (_end(until) - until), 9)
        return 1 - (1 - self.start) * (1 - annealed)
