"""Compare where a run stands with the limits that it is now given."""

import math
from dataclasses import dataclass, replace

from seqtrain.config.schema import Config
from seqtrain.config.stored import Stored
from seqtrain.config.tree import keys_of, to_config
from seqtrain.data.plan import Plan
from seqtrain.engine.state import State
from seqtrain.errors import UserError
from seqtrain.progress import log
from seqtrain.store.run_folder import RunFolder
from seqtrain.training.resume import LIMITS

_PATIENCE = "train.patience"


@dataclass(frozen=True)
class Position:
    """How much a run has used of each limit, by key."""

    used: dict[str, float]

    @classmethod
    def of(cls, state: State, plan: Plan) -> "Position":
        epochs = state.epoch - 1 + state.step / len(plan.epoch(state.epoch))
        amounts = state.update, epochs, state.elapsed / 60, state.validations.without_gain
        return cls(dict(zip((*LIMITS, _PATIENCE), amounts, strict=True)))

    def reached(self, config: Config) -> dict[str, float]:
        """The limits that keep the run from training on."""
        limits = keys_of(config)
        return {k: limits[k] for k, used in self.used.items() if limits[k] and used >= limits[k]}


def with_new_limits(
    stored: Stored, earlier: Config, given: frozenset[str], position: Position, folder: RunFolder
) -> Stored:
    """Refuse a limit that lies behind the run. Let one that is raised take effect."""
    before, after = keys_of(earlier), keys_of(stored.config)
    reached = position.reached(stored.config)
    for key, limit in reached.items():
        if limit != before[key] and position.used[key] > limit:
            used = position.used[key]
            least = math.ceil(100 * used) / 100 if key == "train.max_minutes" else math.ceil(used)
            raise UserError(
                f"{folder.path} has already passed {key}={limit:g}: it stands at {used:g}. Give "
                f"{key}={least} or more."
            )
    if any(after[key] and after[key] != before[key] and key not in reached for key in LIMITS):
        for key in LIMITS:
            if key in reached and key not in given:
                log.info("%s=%g has been reached, so it no longer applies", key, reached[key])
                after[key] = None
    return replace(stored, config=to_config(after))


def describe_end(config: Config, earlier: Config, position: Position, folder: RunFolder) -> str:
    """Say why nothing trains, with the command that would."""
    reached = position.reached(config)
    before = keys_of(earlier)
    wanted = {k: v for k, v in keys_of(config).items() if k in LIMITS and v != before[k]}
    for key in reached:  # twice as far
        used = position.used[key]
        wanted[key] = round(2 * used, 3) if key == "train.max_minutes" else 2 * math.ceil(used)
    keys = " ".join(f"{key}={'null' if value is None else value}" for key, value in wanted.items())
    causes = " and ".join(f"{key}={limit:g}" for key, limit in reached.items())
    how = "stopped early, at" if _PATIENCE in reached else "has reached"
    return (
        f"{folder.path} is finished: it {how} {causes}. To train on: {folder.resume_command} {keys}"
    )
