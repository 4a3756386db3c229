"""When a run ends, and the learning rate on the way there."""

import math
from dataclasses import dataclass

_WARMUP_SHARE = 0.05


@dataclass(frozen=True)
class Limits:
    updates: int | None = None
    epochs: int | None = None
    minutes: float | None = None

    def progress(self, updates: int, epochs: float, seconds: float) -> float:
        """How far a run is towards the nearest limit: 1 or more when it has reached it."""
        pairs = (updates, self.updates), (epochs, self.epochs), (seconds / 60, self.minutes)
        return max((done / limit for done, limit in pairs if limit), default=0.0)


@dataclass(frozen=True)
class Schedule:
    kind: str
    peak: float
    warmup_updates: int | None  # None: a share of the run
    decay_share: float = 1.0

    def lr(self, update: int, before: float, after: float) -> float:
        """The rate of an update that takes the run's progress from `before` to `after`."""
        if self.warmup_updates is None:
            warm = min(1.0, after / _WARMUP_SHARE) if after else 1.0
        else:
            warm = min(1.0, update / max(1, self.warmup_updates))
        return self.peak * min(warm, self._decay(update, before))

    def _decay(self, update: int, progress: float) -> float:
        if self.kind == "linear":
            return (1 - progress) / self.decay_share
        if self.kind == "cosine":
            return (1 + math.cos(math.pi * progress)) / 2
        if self.kind == "inverse_sqrt":
            return math.sqrt(max(1, self.warmup_updates or 0) / update)
        return 1.0
