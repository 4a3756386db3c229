"""The `optim.*` keys."""

import inspect
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from seqtrain.components import Component, construct, import_object
from seqtrain.errors import UserError
from seqtrain.keys import Auto, rules

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.distributed.group import Parallel
    from seqtrain.engine.optimizers import Optimizer, Parameters
    from seqtrain.engine.precision import Precision


@dataclass(frozen=True)
class Setting:
    """Where an optimizer works."""

    model: "nn.Module"
    parallel: "Parallel"
    precision: "Precision"
    seed: int


@dataclass(kw_only=True)
class OptimConfig(Component):
    lr: float | Auto = rules(least=0)
    lr_factors: list[str]
    clip_norm: float | None = rules(above=0)

    @property
    def factors(self) -> list[tuple[str, float]]:
        """`lr_factors` as patterns and numbers."""
        entries = (entry.rpartition(":") for entry in self.lr_factors)
        return [(pattern.strip(), float(factor)) for pattern, _, factor in entries]

    def check(self) -> None:
        for entry in self.lr_factors:
            if not re.fullmatch(r".+: *\d*\.?\d+(e-?\d)?", entry):
                raise UserError(
                    f"optim.lr_factors: write {entry} as PART:FACTOR, as in encoder:0.1."
                )

    def learning_rate(self, dim: int) -> float:
        """The automatic one for a new model of this width."""
        raise NotImplementedError

    def fine_tuning_rate(self, adam_rate: float) -> float:
        """The one that matches this rate of AdamW."""
        return adam_rate

    def build(self, parameters: "Parameters", setting: Setting) -> "Optimizer":
        raise NotImplementedError


def _muon_rate(dim: int) -> float:
    return float(6e-3 * (128 / max(dim, 96)) ** 0.5)


@dataclass(kw_only=True)
class AdamWConfig(OptimConfig):
    weight_decay: float = rules(least=0)
    beta1: float = rules(least=0, below=1)
    beta2: float = rules(least=0, below=1)
    eps: float = rules(least=1e-30)

    def learning_rate(self, dim: int) -> float:
        return _muon_rate(dim) / 3

    def build(self, parameters: "Parameters", setting: Setting) -> "Optimizer":
        from seqtrain.engine.optimizers import AdamW

        return AdamW(parameters, self.beta1, self.beta2, self.weight_decay, self.eps)


@dataclass(kw_only=True)
class MuonConfig(AdamWConfig):
    momentum: float = rules(least=0, below=1)

    def learning_rate(self, dim: int) -> float:
        return _muon_rate(dim)

    def build(self, parameters: "Parameters", setting: Setting) -> "Optimizer":
        from seqtrain.engine.muon import Muon, layer_matrices

        suited = layer_matrices(setting.model)
        matrices = {name: p for name, p in parameters.items() if id(p) in suited}
        others = {name: p for name, p in parameters.items() if name not in matrices}
        return Muon(
            matrices,
            super().build(others, setting),
            setting.parallel,
            setting.precision,
            momentum=self.momentum,
            weight_decay=self.weight_decay,
        )


@dataclass(kw_only=True)
class SGDConfig(OptimConfig):
    weight_decay: float = rules(least=0)
    momentum: float = rules(least=0, below=1)

    def learning_rate(self, dim: int) -> float:
        return 0.3

    def fine_tuning_rate(self, adam_rate: float) -> float:
        return 100 * adam_rate

    def build(self, parameters: "Parameters", setting: Setting) -> "Optimizer":
        from seqtrain.engine.optimizers import SGD

        return SGD(parameters, self.momentum, self.weight_decay)


@dataclass(kw_only=True)
class OwnOptimizerConfig(OptimConfig):
    """For `optim._target_`. Its other keys go to the class."""

    lr_factors: list[str] = field(default_factory=list)
    lr: float | Auto = field(default="auto", metadata={"least": 0})
    clip_norm: float | None = field(default=1.0, metadata={"above": 0})

    def learning_rate(self, dim: int) -> float:
        """The class's own default, since nothing else is known of its scale."""
        if self.lr != "auto":
            return self.lr
        parameters = inspect.signature(import_object(self.import_path, "optim._target_")).parameters
        default = parameters["lr"].default if "lr" in parameters else None
        if not isinstance(default, float):
            raise UserError(f"optim.lr is missing: {self.import_path} has no default for it.")
        return default

    def fine_tuning_rate(self, adam_rate: float) -> float:
        if self.lr == "auto":
            raise UserError("optim.lr is missing. To fine-tune with optim._target_, set it.")
        return self.lr

    def build(self, parameters: "Parameters", setting: Setting) -> "Optimizer":
        from torch.optim import Optimizer

        from seqtrain.engine.own_optimizer import OwnOptimizer

        def make(weights: list["nn.Parameter"]) -> Optimizer:
            made = construct(self.import_path, "optim", self.undeclared, {"lr": self.lr}, weights)
            if not isinstance(made, Optimizer):
                raise UserError(f"optim._target_: {self.import_path} is no torch.optim.Optimizer.")
            return made

        return OwnOptimizer(parameters, make, self.import_path, setting.seed)
