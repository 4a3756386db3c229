"""Compare where a run stands with the limits that it is now given."""

import math
from dataclasses import dataclass, replace

from seqtrain.config.schema import Config
from seqtrain.config.stored import Stored
from seqtrain.config.tree import keys_of, to_config
from seqtrain.data.plan import Plan
from seqtrain.engine.plateau import Hold, was_still_gaining
from seqtrain.engine.schedule import Limits, LinearConfig
from seqtrain.engine.state import State
from seqtrain.errors import UserError
from seqtrain.keys import Keys
from seqtrain.progress import log
from seqtrain.store.run_folder import RunFolder
from seqtrain.training.resume import LIMITS, UNTIL_PLATEAU

_PATIENCE = "train.patience"


def hold_of(config: Config) -> Hold | None:
    schedule = config.schedule
    if config.train.until_plateau and isinstance(schedule, LinearConfig):
        return Hold(schedule.start_of_decay)
    return None


@dataclass(frozen=True)
class Position:
    """How much a run has used of each limit, by key."""

    used: dict[str, float]
    plateau: float | None

    @classmethod
    def of(cls, config: Config, state: State, plan: Plan) -> "Position":
        epochs = state.epoch - 1 + state.step / len(plan.epoch(state.epoch))
        minutes = state.elapsed / 60 / config.share_of_minutes
        amounts = state.update, epochs, minutes, state.validations.without_gain
        return cls(dict(zip((*LIMITS, _PATIENCE), amounts, strict=True)), state.plateau)

    def reached(self, config: Config) -> dict[str, float]:
        """The limits that keep the run from training on."""
        limits = keys_of(config)
        return {k: limits[k] for k, used in self.used.items() if limits[k] and used >= limits[k]}

    def has_annealed(self, config: Config) -> bool:
        """Whether a plateau has ended the run, below its ceiling."""
        hold = hold_of(config)
        limits = Limits(*(keys_of(config)[key] for key in LIMITS))
        updates, epochs, minutes = (self.used[key] for key in LIMITS)
        used = limits.progress(int(updates), epochs, 60 * minutes)
        return bool(hold and self.plateau and hold.progress(used, self.plateau) >= 1)

    def has_ended(self, config: Config) -> bool:
        return bool(self.reached(config)) or self.has_annealed(config)

    def twice_as_far(self, key: str) -> float:
        used = self.used[key]
        return round(2 * used, 3) if key == "train.max_minutes" else 2 * math.ceil(used)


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
    if position.has_annealed(config):
        how = "has annealed, after its validation had stopped gaining"
        reached = {key: limit for key, limit in keys_of(config).items() if key in LIMITS and limit}
    else:
        causes = " and ".join(f"{key}={limit:g}" for key, limit in reached.items())
        how = f"{'stopped early, at' if _PATIENCE in reached else 'has reached'} {causes}"
    command = _command(
        config, wanted | {key: position.twice_as_far(key) for key in reached}, folder
    )
    return f"{folder.path} is finished: it {how}. To train on: {command}"


def advice_to_go_on(config: Config, state: State, plan: Plan, folder: RunFolder) -> str | None:
    """For a run that has just ended, if a limit has cut its gains short."""
    position = Position.of(config, state, plan)
    reached = [key for key in position.reached(config) if key in LIMITS]
    has_met_plateau = config.train.until_plateau and state.plateau
    if not reached or has_met_plateau or not was_still_gaining(state.validations, state.update):
        return None
    command = _command(config, {key: position.twice_as_far(key) for key in reached}, folder)
    return (
        f"{config.train.best_by} was still improving when {reached[0]} ended the run. To train "
        f"on: {command}"
    )


def _command(config: Config, limits: Keys, folder: RunFolder) -> str:
    keys = [f"{key}={'null' if value is None else value}" for key, value in limits.items()]
    if config.train.until_plateau:  # for those who add these to their first command
        keys.append(f"{UNTIL_PLATEAU}=false")
    return " ".join([folder.resume_command, *keys])
