"""When a run ends, and the `schedule.*` keys: the learning rate on the way there."""

import math
from dataclasses import dataclass

from seqtrain.keys import Section, rules

_WARMUP_SHARE = 0.05
_INVERSE_SQRT_WARMUP = 4000


def fitting_warmup(updates: int) -> int:
    """A warm-up for a run of this length."""
    return updates // 10


@dataclass(frozen=True)
class Limits:
    updates: int | None = None
    epochs: int | None = None
    minutes: float | None = None

    def progress(self, updates: int, epochs: float, seconds: float) -> float:
        """How far a run is towards the nearest limit: 1 or more when it has reached it."""
        pairs = (updates, self.updates), (epochs, self.epochs), (seconds / 60, self.minutes)
        return max((done / limit for done, limit in pairs if limit), default=0.0)


@dataclass(kw_only=True)
class ScheduleConfig(Section):
    kind: str
    warmup_updates: int | None = rules(least=0)

    @property
    def warmup(self) -> int | None:
        """In updates, or None for a share of the run."""
        return self.warmup_updates

    def is_warm(self, update: int, progress: float) -> bool:
        if self.warmup is None:
            return not 0 < progress <= _WARMUP_SHARE
        return update > self.warmup

    def factor(self, update: int, before: float, after: float) -> float:
        """The share of the peak rate for an update that takes progress from `before` to `after`."""
        if self.warmup is None:
            warm = min(1.0, after / _WARMUP_SHARE) if after else 1.0
        else:
            warm = min(1.0, update / max(1, self.warmup))
        return min(warm, self._decay(update, before))

    def _decay(self, update: int, progress: float) -> float:
        return 1.0


@dataclass(kw_only=True)
class LinearConfig(ScheduleConfig):
    decay_share: float = rules(above=0, most=1)

    def _decay(self, update: int, progress: float) -> float:
        return (1 - progress) / self.decay_share


@dataclass(kw_only=True)
class CosineConfig(ScheduleConfig):
    def _decay(self, update: int, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


@dataclass(kw_only=True)
class InverseSqrtConfig(ScheduleConfig):
    @property
    def warmup(self) -> int:
        return _INVERSE_SQRT_WARMUP if self.warmup_updates is None else self.warmup_updates

    def _decay(self, update: int, progress: float) -> float:
        return math.sqrt(max(1, self.warmup) / update)
