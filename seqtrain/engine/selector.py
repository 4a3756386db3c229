"""Choose the best model by its validations, and say when patience has run out."""

import math
from dataclasses import dataclass

from seqtrain.engine.state import Validations
from seqtrain.tasks.metrics import FLOORS, WITHOUT_STEPS, Metrics


@dataclass(frozen=True)
class Verdict:
    score: float | None
    is_best: bool


@dataclass
class Selector:
    seen: Validations
    best_by: str
    maximizes: bool
    patience: int | None

    @property
    def has_lost_patience(self) -> bool:
        return self.seen.without_gain >= (self.patience or math.inf)

    def observe(
        self, update: int, metrics: Metrics, saved_score: float | None, is_warm: bool
    ) -> Verdict:
        """The saved model can be better than all seen, after a resume, or worse, after a loss."""
        seen = self.seen
        seen.maximizes = self.maximizes
        seen.diverged = not all(math.isfinite(float(metrics.get(k, 0))) for k in ("loss", "ppl"))
        score = math.nan if seen.diverged else float(metrics[self.best_by])
        self._count_gain(score, float(metrics["loss"]))
        if not is_warm:  # patience starts after the warm-up
            seen.without_gain = 0
        if math.isfinite(score):
            self._note_progress(update, score, metrics)
        if self._matches(score, seen.best):
            seen.best_update = update
        self._note_change(update, metrics)
        is_best = self._matches(score, saved_score)
        if is_best and seen.best_update != update:  # a better one has gone, with its checkpoint
            seen.best = score
            seen.best_update = update
        if is_best:
            seen.steps_gain = _steps_gain(metrics)
        return Verdict(score if math.isfinite(score) else None, is_best)

    def is_at_floor(self, score: float = math.nan) -> bool:
        """Whether the best is an untrained model's. For an unknown metric: it has never changed."""
        best = self.seen.best
        floor = FLOORS.get(self.best_by.rpartition("/")[2])
        if best is None or floor is None:
            return score == best == self.seen.first.get("score")
        return best < floor if self.maximizes else best > floor

    def _matches(self, score: float, other: float | None) -> bool:
        """Of equals, the later one wins."""
        if self.seen.diverged or other is None:
            return not self.seen.diverged
        return score >= other if self.maximizes else score <= other

    def _count_gain(self, score: float, loss: float) -> None:
        seen = self.seen
        is_starting_to_learn = self.is_at_floor(score) and loss < (seen.lowest_loss or 0)
        if math.isfinite(score) and self._matches(score, seen.best) and score != seen.best:
            seen.best = score
            seen.without_gain = 0
        elif not is_starting_to_learn:
            seen.without_gain += 1

    def _note_progress(self, update: int, score: float, metrics: Metrics) -> None:
        seen = self.seen
        loss = float(metrics["loss"])
        seen.first = seen.first or {"update": update, "loss": loss, "score": score}
        seen.history = [*(row for row in seen.history if row[0] < update), [update, score, loss]]
        seen.last_loss = loss
        seen.lowest_loss = min(loss, seen.lowest_loss or math.inf)
        seen.capped_share = float(metrics.get("capped", 0)) / float(metrics["examples"])

    def _note_change(self, update: int, metrics: Metrics) -> None:
        """For a run that has started from a trained model."""
        scores = {k: v for k, v in metrics.items() if isinstance(v, float) and math.isfinite(v)}
        scores = {k: v for k, v in scores.items() if not k.endswith(WITHOUT_STEPS)}
        if not update:
            self.seen.before = scores
        elif self.seen.before and self.seen.best_update in (0, update):
            self.seen.after = {"update": update, **scores}


def _steps_gain(metrics: Metrics) -> dict[str, float]:
    names = (name for name in metrics if name + WITHOUT_STEPS in metrics and "/" not in name)
    return {name: float(metrics[name]) - float(metrics[name + WITHOUT_STEPS]) for name in names}
