"""The `optim.*` keys."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from seqtrain.keys import Auto, Section, key

if TYPE_CHECKING:
    from seqtrain.distributed.group import Parallel
    from seqtrain.engine.optimizers import Optimizer
    from seqtrain.engine.precision import Precision
    from seqtrain.tasks.task import Task


@dataclass
class OptimConfig(Section):
    kind: str = key("muon", "")
    lr: float | Auto = key("auto", "The peak learning rate.", least=0)
    weight_decay: float = key(0.1, "Applies to matrices only.", least=0)
    clip_norm: float | None = key(1.0, "Scale gradients down to this norm.", above=0)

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


@dataclass
class AdamWConfig(OptimConfig):
    beta1: float = key(0.9, "Adam's decay of the mean.", least=0, below=1)
    beta2: float = key(0.98, "Adam's decay of the square.", least=0, below=1)

    def learning_rate(self, dim: int) -> float:
        return _muon_rate(dim) / 3

    def build(self, task: "Task", parallel: "Parallel", precision: "Precision") -> "Optimizer":
        from seqtrain.engine.optimizers import AdamW, trained_parameters

        return AdamW(trained_parameters(task), self.beta1, self.beta2, self.weight_decay)


@dataclass
class MuonConfig(AdamWConfig):
    momentum: float = key(0.95, "For the layers' matrices; AdamW takes the rest.", least=0, below=1)

    def learning_rate(self, dim: int) -> float:
        return _muon_rate(dim)

    def build(self, task: "Task", parallel: "Parallel", precision: "Precision") -> "Optimizer":
        from seqtrain.engine.muon import Muon, layer_matrices
        from seqtrain.engine.optimizers import AdamW, trained_parameters

        parameters, suited = trained_parameters(task), layer_matrices(task.model)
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


@dataclass
class SGDConfig(OptimConfig):
    weight_decay: float = key(0.0, "Added to the gradient of matrices.", least=0)
    momentum: float = key(0.9, "Heavy-ball momentum.", least=0, below=1)

    def learning_rate(self, dim: int) -> float:
        return 0.3

    def fine_tuning_rate(self, adam_rate: float) -> float:
        return 100 * adam_rate

    def build(self, task: "Task", parallel: "Parallel", precision: "Precision") -> "Optimizer":
        from seqtrain.engine.optimizers import SGD, trained_parameters

        return SGD(trained_parameters(task), self.momentum, self.weight_decay)
