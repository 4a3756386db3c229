"""A schedule of the user's: a function of the update, or one of torch's schedulers."""

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from seqtrain.components import construct, import_object, instantiated, parameter_names
from seqtrain.engine.schedule import ScheduleConfig
from seqtrain.errors import UserError


@dataclass(kw_only=True)
class OwnScheduleConfig(ScheduleConfig):
    """For `schedule._target_`. A warm-up, if one is set, scales what it returns."""

    warmup_updates: int | None = field(default=0, metadata={"least": 0})

    def _warmed(self, peak: float, warm: float, update: int, progress: float) -> float:
        if peak not in self._built:
            self._built[peak] = self._build(peak)
        rate = warm * float(self._built[peak](update, progress))
        if not 0 <= rate < math.inf:
            raise UserError(
                f"schedule._target_ gives a learning rate of {rate} at update {update}."
            )
        return rate

    @functools.cached_property
    def _built(self) -> dict[float, Callable[[int, float], float]]:
        return {}

    def _build(self, peak: float) -> Callable[[int, float], float]:
        target = import_object(self.import_path, "schedule._target_")
        names = parameter_names(target)
        if "optimizer" in names:
            return _Replayed(self.import_path, dict(self.undeclared), peak)
        if "update" in names:
            share = functools.partial(target, **instantiated(self.undeclared, "schedule"))
        else:
            share = construct(self.import_path, "schedule", self.undeclared, {})
        try:
            inspect.signature(share).bind(1, 0.0)
        except TypeError as error:
            raise UserError(
                f"schedule._target_: {self.import_path} has to take (update, progress): {error}."
            ) from None
        return lambda update, progress: peak * share(update, progress)


class _Replayed:
    """A scheduler steps an optimizer that trains nothing. A resume steps it from the start."""

    def __init__(self, target: str, keys: dict[str, Any], peak: float) -> None:
        import torch

        self._optimizer = torch.optim.SGD([torch.zeros(1)], peak)
        self._optimizer.step()  # or torch warns of the order
        self._scheduler = construct(target, "schedule", keys, {"optimizer": self._optimizer})
        self._rates = [self._optimizer.param_groups[0]["lr"]]
        if isinstance(self._scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            raise UserError(f"schedule._target_: {target} needs scores. Go by the update alone.")
        if self._optimizer.param_groups[0]["momentum"]:
            raise UserError(
                f"schedule._target_: {target} can set only the rate. Give it cycle_momentum=false."
            )

    def __call__(self, update: int, progress: float) -> float:
        while len(self._rates) < update:
            # Past its end, OneCycleLR would rise again or fail. Its last rate stays.
            if len(self._rates) < getattr(self._scheduler, "total_steps", math.inf):
                self._scheduler.step()
            self._rates.append(max(0.0, self._optimizer.param_groups[0]["lr"]))
        return float(self._rates[update - 1])
