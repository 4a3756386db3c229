"""Muon, AdamW and SGD, with their state in named tensors that exist from the start.

They call torch's fused kernels directly. So the memory trial before update 1 includes the state,
shards need no special case, and a checkpoint is a flat mapping of names to tensors.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from seqtrain.engine.parallel import local, local_part, whole
from seqtrain.nn.linear import onednn_linear, prefers_onednn
from seqtrain.nn.weights import blocks

Parameters = Mapping[str, nn.Parameter]
_A, _B, _C = 3.4445, -4.775, 2.0315  # Newton-Schulz: x becomes Ax + Bx^3 + Cx^5


class Optimizer(Protocol):
    state: dict[str, Tensor]

    def step(self, lr: float) -> None: ...


def _zeros(parameters: Parameters, kind: str) -> dict[str, Tensor]:
    return {f"{name}.{kind}": torch.zeros_like(p) for name, p in parameters.items()}


def _gradient(parameter: nn.Parameter) -> Tensor:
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

    def _lists(self, names: Sequence[str], *kinds: str) -> list[list[Tensor]]:
        return [
            [local(self.parameters[name]) for name in names],
            [local(_gradient(self.parameters[name])) for name in names],
            *([local(self.state[f"{name}.{kind}"]) for name in names] for kind in kinds),
        ]


class AdamW(_Elementwise):
    def __init__(
        self, parameters: Parameters, beta1: float, beta2: float, weight_decay: float
    ) -> None:
        super().__init__(parameters, weight_decay)
        self.betas = {"beta1": beta1, "beta2": beta2}
        self.state = _zeros(parameters, "mean") | _zeros(parameters, "square")
        for name, parameter in parameters.items():
            self.state[f"{name}.steps"] = torch.zeros((), device=parameter.device)

    @torch.no_grad()
    def step(self, lr: float) -> None:
        for decay, names in self._groups.items():
            weights, grads, means, squares, steps = self._lists(names, "mean", "square", "steps")
            adamw(
                weights, grads, means, squares, [], steps, fused=True, amsgrad=False,
                beta1=self.betas["beta1"], beta2=self.betas["beta2"], lr=lr, weight_decay=decay,
                eps=1e-8, maximize=False,
            )  # fmt: skip


class SGD(_Elementwise):
    def __init__(self, parameters: Parameters, momentum: float, weight_decay: float) -> None:
        super().__init__(parameters, weight_decay)
        self.momentum = momentum
        self.state = _zeros(parameters, "momentum")

    @torch.no_grad()
    def step(self, lr: float) -> None:
        for decay, names in self._groups.items():
            weights, grads, momenta = self._lists(names, "momentum")
            sgd(
                weights, grads, list(momenta), fused=True, weight_decay=decay,
                momentum=self.momentum, lr=lr, dampening=0.0, nesterov=False, maximize=False,
            )  # fmt: skip


def orthogonalize(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps on `[matrices, rows, columns]`, with no more rows than columns."""
    x = matrices.bfloat16() if matrices.is_cuda else matrices  # many CPUs only emulate bfloat16
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    if x.is_cpu and x.shape[1] >= 96 and prefers_onednn():  # which has no batched product
        return torch.stack([_orthogonalize_one(matrix) for matrix in x])
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return x


def _orthogonalize_one(x: Tensor) -> Tensor:
    for _ in range(5):
        gram = onednn_linear(x, x)
        polynomial = onednn_linear(gram, gram).mul_(_C).add_(gram, alpha=_B)
        x = onednn_linear(polynomial, x.T).add_(x, alpha=_A)
    return x


def layer_matrices(model: nn.Module) -> set[int]:
    """The ids of the parameters that Muon suits: matrices inside the model's layers."""
    modules = (m for block in blocks(model) for m in block.modules())
    inner = (p for m in modules if not isinstance(m, nn.Embedding) for p in m.parameters(False))
    return {id(parameter) for parameter in inner if parameter.ndim == 2}


class Muon:
    """Orthogonalised momentum for `matrices`, scaled to share a learning rate with `rest`."""

    def __init__(
        self, matrices: Parameters, rest: Optimizer, momentum: float, weight_decay: float
    ) -> None:
        self.matrices, self.rest = matrices, rest
        self.momentum, self.weight_decay = momentum, weight_decay
        self.state = _zeros(matrices, "momentum") | rest.state
        self._by_shape: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for name, matrix in matrices.items():
            self._by_shape[tuple(sorted(matrix.shape))].append(name)

    @torch.no_grad()
    def step(self, lr: float) -> None:
        self.rest.step(lr)
        for (_, longer), names in self._by_shape.items():
            directions = torch.stack([_wide(self._direction(name)) for name in names])
            for name, step in zip(names, orthogonalize(directions), strict=True):
                matrix = self.matrices[name]
                step = local_part(step if step.shape == matrix.shape else step.T, matrix)
                local(matrix).mul_(1 - lr * self.weight_decay).sub_(
                    step, alpha=lr * 0.2 * longer**0.5
                )

    def _direction(self, name: str) -> Tensor:
        gradient, momentum = _gradient(self.matrices[name]), self.state[f"{name}.momentum"]
        momentum.lerp_(gradient, 1 - self.momentum)
        return whole(gradient.lerp(momentum, self.momentum))  # Nesterov


def _wide(matrix: Tensor) -> Tensor:
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix
