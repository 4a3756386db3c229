"""AdamW and SGD, with their state in named tensors that exist from the start.

They call torch's fused kernels directly. So the memory trial before update 1 includes the state,
shards need no special case, and a checkpoint is a flat mapping of names to tensors.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from seqtrain.distributed.shards import local
from seqtrain.nn.weights import parts_named, stored_name

Parameters = Mapping[str, nn.Parameter]


class Optimizer(Protocol):
    state: dict[str, Tensor]

    def step(self, lr: float) -> None:
        """Apply the gradients of the weights that are not frozen. It may overwrite them."""

    def rehearse(self) -> None:
        """Take as much memory as a step does, and change nothing."""


class Groups:
    """An optimizer for each multiple of the learning rate."""

    def __init__(self, members: Mapping[float, Optimizer]) -> None:
        self.members = members
        self.state = {name: t for each in members.values() for name, t in each.state.items()}

    def step(self, lr: float) -> None:
        for factor, member in self.members.items():
            member.step(factor * lr)

    def rehearse(self) -> None:
        for member in self.members.values():
            member.rehearse()


def by_factor(task: nn.Module, factors: Sequence[tuple[str, float]]) -> dict[float, Parameters]:
    """Group the trained parameters. Of several patterns that match one, the last counts."""
    found = {
        id(parameter): factor
        for pattern, factor in factors
        for parameter in parts_named(task, pattern, "optim.lr_factors")
    }
    groups: dict[float, dict[str, nn.Parameter]] = defaultdict(dict)
    for name, parameter in trained_parameters(task).items():
        groups[found.get(id(parameter), 1)][name] = parameter
    return dict(groups)


def trained_parameters(task: nn.Module) -> Parameters:
    """Those of the model and of its task, by their stored names."""
    return {stored_name(name): p for name, p in task.named_parameters() if p.requires_grad}


def zeros_for(parameters: Parameters, kind: str) -> dict[str, Tensor]:
    return {f"{name}.{kind}": torch.zeros_like(p) for name, p in parameters.items()}


def gradient_of(parameter: nn.Parameter) -> Tensor:
    assert parameter.grad is not None
    return parameter.grad


class _Elementwise:
    """What optimizers share that treat every number alone. Only matrices decay."""

    def __init__(self, parameters: Parameters, weight_decay: float) -> None:
        self.parameters = parameters
        self.state: dict[str, Tensor] = {}
        self._groups: dict[float, list[str]] = defaultdict(list)
        for name, parameter in parameters.items():
            if local(parameter).numel():
                self._groups[weight_decay if parameter.ndim > 1 else 0.0].append(name)

    def rehearse(self) -> None:
        """The fused kernels work in place."""

    def _active(self) -> Iterator[tuple[float, list[str]]]:
        """The weights that are not frozen, by their decay."""
        for decay, names in self._groups.items():
            if active := [name for name in names if self.parameters[name].requires_grad]:
                yield decay, active

    def _lists(self, names: Sequence[str], *kinds: str) -> list[list[Tensor]]:
        return [
            [local(self.parameters[name]) for name in names],
            [local(gradient_of(self.parameters[name])) for name in names],
            *([local(self.state[f"{name}.{kind}"]) for name in names] for kind in kinds),
        ]


class AdamW(_Elementwise):
    def __init__(
        self,
        parameters: Parameters,
        beta1: float,
        beta2: float,
        weight_decay: float,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(parameters, weight_decay)
        self.eps = eps
        self.betas = {"beta1": beta1, "beta2": beta2}
        self.state = zeros_for(parameters, "mean") | zeros_for(parameters, "square")
        for name, parameter in parameters.items():
            self.state[f"{name}.steps"] = torch.zeros((), device=parameter.device)

    @torch.no_grad()
    def step(self, lr: float) -> None:
        for decay, names in self._active():
            weights, grads, means, squares, steps = self._lists(names, "mean", "square", "steps")
            adamw(
                weights, grads, means, squares, [], steps, fused=True, amsgrad=False,
                beta1=self.betas["beta1"], beta2=self.betas["beta2"], lr=lr, weight_decay=decay,
                eps=self.eps, maximize=False,
            )  # fmt: skip


class SGD(_Elementwise):
    def __init__(self, parameters: Parameters, momentum: float, weight_decay: float) -> None:
        super().__init__(parameters, weight_decay)
        self.momentum = momentum
        self.state = zeros_for(parameters, "momentum")

    @torch.no_grad()
    def step(self, lr: float) -> None:
        for decay, names in self._active():
            weights, grads, momenta = self._lists(names, "momentum")
            sgd(
                weights, grads, list(momenta), fused=True, weight_decay=decay,
                momentum=self.momentum, lr=lr, dampening=0.0, nesterov=False, maximize=False,
            )  # fmt: skip
