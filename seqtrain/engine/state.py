"""Everything about a run's position that a checkpoint stores beside its tensors."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seqtrain.store.files import damaged
from seqtrain.store.layout import STATE


@dataclass
class TokenLimits:
    """The most tokens in one pass on one device. They shrink when memory runs out."""

    micro_tokens: int
    valid_tokens: int
    hardware: str = ""  # the set-up that they were found for


@dataclass
class Validations:
    """What the validations so far have shown. Scores are those of `train.best_by`."""

    best: float | None = None
    best_update: int | None = None
    maximizes: bool | None = None
    without_gain: int = 0  # in a row
    first: dict[str, float] = field(default_factory=dict)  # its update, loss and score
    before: dict[str, float] = field(default_factory=dict)  # the starting model's metrics
    after: dict[str, float] = field(default_factory=dict)  # the best trained one's, or the last's
    steps_gain: dict[str, float] = field(default_factory=dict)  # of the best, by metric
    lowest_loss: float | None = None
    last_loss: float | None = None
    capped_share: float = 0.0  # at the latest, as is the next
    diverged: bool = False
    history: list[list[float]] = field(default_factory=list)  # each one's update, score and loss


@dataclass
class State:
    update: int = 0
    epoch: int = 1
    step: int = 0  # updates done in this epoch
    examples: int = 0
    target_tokens: int = 0
    seconds: float = 0.0  # spent on updates
    elapsed: float = 0.0  # the same, with validations and saves
    loss_scale: float = 1.0
    overflows_float16: bool = False
    skipped: int = 0
    skip_streak: int = 0
    validations: Validations = field(default_factory=Validations)
    validated_update: int = 0
    validation_due: bool = False
    plateau: float | None = None  # the share of its limit at which validation stopped gaining
    finished_under: list[float | None] | None = None  # updates, epochs, minutes and patience
    tested: str | None = None  # names the test data on which the finished run has been scored
    frozen: list[str] = field(default_factory=list)  # weights that a callback may unfreeze
    stopped: bool = False  # by a callback
    for_callbacks: dict[str, Any] | None = None  # the scores of a validation at this update
    window: dict[str, float] = field(default_factory=dict)  # sums since the last train row
    metrics_bytes: int = 0  # how much of metrics.jsonl belongs to this state


def read_state(checkpoint: Path, record: dict[str, Any]) -> State:
    try:
        state = record["state"]
        return State(**state | {"validations": Validations(**state["validations"])})
    except (KeyError, TypeError) as error:
        raise damaged(checkpoint / STATE, error) from None
