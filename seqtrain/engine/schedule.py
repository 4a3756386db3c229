"""When a run ends, and the `schedule.*` keys: the learning rate on the way there."""

import math
from dataclasses import dataclass

from seqtrain.components import Component
from seqtrain.keys import rules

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
class ScheduleConfig(Component):
    warmup_updates: int | None = rules(least=0)

    @property
    def warmup(self) -> int | None:
        """In updates, or None for a share of the run."""
        return self.warmup_updates

    def is_warm(self, update: int, progress: float) -> bool:
        if self.warmup is None:
            return not 0 < progress <= _WARMUP_SHARE
        return update > self.warmup

    def rate(self, peak: float, update: int, before: float, after: float) -> float:
        """The learning rate of an update that takes progress from `before` to `after`."""
        if self.warmup is None:
            warm = min(1.0, after / _WARMUP_SHARE) if after else 1.0
        else:
            warm = min(1.0, update / max(1, self.warmup))
        return self._warmed(peak, warm, update, before)

    def _warmed(self, peak: float, warm: float, update: int, progress: float) -> float:
        return peak * warm


@dataclass(kw_only=True)
class DecayingConfig(ScheduleConfig):
    min_lr: float = rules(least=0)

    def _warmed(self, peak: float, warm: float, update: int, progress: float) -> float:
        return min(peak * warm, self._decayed(peak, update, progress))

    def _decayed(self, peak: float, update: int, progress: float) -> float:
        raise NotImplementedError


@dataclass(kw_only=True)
class LinearConfig(DecayingConfig):
    decay_share: float = rules(above=0, most=1)

    @property
    def start_of_decay(self) -> float:
        return max(1 - self.decay_share, _WARMUP_SHARE)

    def _decayed(self, peak: float, update: int, progress: float) -> float:
        return self.min_lr + (peak - self.min_lr) * ((1 - progress) / self.decay_share)


@dataclass(kw_only=True)
class CosineConfig(DecayingConfig):
    def _decayed(self, peak: float, update: int, progress: float) -> float:
        return self.min_lr + (peak - self.min_lr) * ((1 + math.cos(math.pi * progress)) / 2)


@dataclass(kw_only=True)
class InverseSqrtConfig(DecayingConfig):
    @property
    def warmup(self) -> int:
        return _INVERSE_SQRT_WARMUP if self.warmup_updates is None else self.warmup_updates

    def _decayed(self, peak: float, update: int, progress: float) -> float:
        return max(self.min_lr, peak * math.sqrt(max(1, self.warmup) / update))
