"""The `optim.*` keys."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from seqtrain.keys import Auto, Section, rules

if TYPE_CHECKING:
    from seqtrain.distributed.group import Parallel
    from seqtrain.engine.optimizers import Optimizer
    from seqtrain.engine.precision import Precision
    from seqtrain.tasks.task import Task


@dataclass(kw_only=True)
class OptimConfig(Section):
    kind: str
    lr: float | Auto = rules(least=0)
    weight_decay: float = rules(least=0)
    clip_norm: float | None = rules(above=0)

    def learning_rate(self, dim: int) -> float:
        """The automatic one for a new model of this width."""
        raise NotImplementedError

    def fine_tuning_rate(self, adam_rate: float) -> float:
        """The one that matches this rate of AdamW."""
        return adam_rate

    def build(self, task: "Task", parallel: "Parallel", precision: "Precision") -> "Optimizer":
        raise NotImplementedError


def _muon_rate(dim: int) -> float:
    return float(6e-3 * (128 / max(dim, 96)) ** 0.5)


@dataclass(kw_only=True)
class AdamWConfig(OptimConfig):
    beta1: float = rules(least=0, below=1)
    beta2: float = rules(least=0, below=1)

    def learning_rate(self, dim: int) -> float:
        return _muon_rate(dim) / 3

    def build(self, task: "Task", parallel: "Parallel", precision: "Precision") -> "Optimizer":
        from seqtrain.engine.optimizers import AdamW, trained_parameters

        return AdamW(trained_parameters(task), self.beta1, self.beta2, self.weight_decay)


@dataclass(kw_only=True)
class MuonConfig(AdamWConfig):
    momentum: float = rules(least=0, below=1)

    def learning_rate(self, dim: int) -> float:
        return _muon_rate(dim)

    def build(self, task: "Task", parallel: "Parallel", precision: "Precision") -> "Optimizer":
        from seqtrain.engine.muon import Muon, layer_matrices
        from seqtrain.engine.optimizers import AdamW, trained_parameters

        parameters = trained_parameters(task)
        suited = layer_matrices(task.model)
        matrices = {name: p for name, p in parameters.items() if id(p) in suited}
        others = {name: p for name, p in parameters.items() if name not in matrices}
        rest = AdamW(others, self.beta1, self.beta2, self.weight_decay)
        return Muon(
            matrices,
            rest,
            parallel,
            precision,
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

    def build(self, task: "Task", parallel: "Parallel", precision: "Precision") -> "Optimizer":
        from seqtrain.engine.optimizers import SGD, trained_parameters

        return SGD(trained_parameters(task), self.momentum, self.weight_decay)
