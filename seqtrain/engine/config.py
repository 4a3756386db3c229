"""The `batch.*` and `train.*` keys."""

from dataclasses import dataclass
from typing import Any

from seqtrain.components import require_target
from seqtrain.keys import Auto, Section, rules


@dataclass(kw_only=True)
class BatchConfig(Section):
    tokens: int | Auto = rules(least=1)
    sentences: int | None = rules(least=1)
    micro_tokens: int | Auto = rules(least=1)
    valid_tokens: int | Auto = rules(least=1)


@dataclass(kw_only=True)
class TrainConfig(Section):
    max_updates: int | None = rules(least=1)
    max_epochs: int | Auto | None = rules(least=1)
    max_minutes: float | None = rules(above=0)
    until_plateau: bool | Auto
    in_stages: bool
    log_every: int = rules(least=1)
    valid_every: int | Auto | None = rules(least=1)
    save_every: int | None = rules(least=1)
    save_every_minutes: float | None = rules(above=0)
    keep_checkpoints: int = rules(least=1)
    best_by: str
    patience: int | None = rules(least=1)
    init_from: str | None = rules(path=True)
    freeze: list[str]
    callbacks: dict[str, dict[str, Any]]

    def check(self) -> None:
        for name, keys in self.callbacks.items():
            require_target(keys, f"train.callbacks.{name}")
