"""Muon: momentum that is orthogonalised before it is applied (Jordan et al. 2024).

A matrix's gradient is usually dominated by a few directions. Muon keeps the directions of the
momentum but sets all its singular values to about 1, so that the rare directions are learnt as
fast as the common ones. Five Newton-Schulz iterations do that with matrix products alone: each
applies an odd polynomial to the singular values, which pushes small ones up and holds large ones.

Those products cost far more than the rest of the step, so ranks share them. The matrices are cut
into rounds of bounded size, and each round is split over the ranks by cost. In a round, a rank
orthogonalises its own matrices and one all-gather brings every rank all the results. Under FSDP
each direction is gathered first, and only its owner keeps it.
"""

from collections.abc import Iterator
from itertools import chain, groupby

import numpy as np
import torch
from torch import Tensor, nn

from seqtrain.data.plan import split_over_ranks
from seqtrain.distributed.group import Parallel
from seqtrain.distributed.shards import local, local_part, whole
from seqtrain.engine.optimizers import Optimizer, Parameters, gradient_of, zeros_for
from seqtrain.engine.precision import Precision
from seqtrain.nn.linear import onednn_linear, prefers_onednn
from seqtrain.nn.weights import blocks

_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315  # the coefficients of the polynomial
_ITERATIONS = 5
_LARGEST = torch.finfo(torch.float32).max  # torch refuses a larger factor
_ROUND_ELEMENTS = 1 << 26

Round = list[list[str]]  # the names of each rank's matrices, with equal shapes together


def orthogonalize(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """`[matrices, rows, columns]` in and out."""
    if matrices.shape[1] > matrices.shape[2]:  # the Gram matrix of the shorter side is smaller
        return orthogonalize(matrices.mT, dtype).mT
    norms = matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    # Only after the division are the values sure to be in float16's range.
    x = torch.div(matrices, norms, out=torch.empty_like(matrices, dtype=dtype))
    if x.is_cpu and x.shape[1] >= 96 and prefers_onednn():  # which has no batched product
        return torch.stack([_orthogonalize_one(matrix) for matrix in x.contiguous()])
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
        x = torch.baddbmm(x, polynomial, x, beta=_LINEAR)
    return x


def _orthogonalize_one(x: Tensor) -> Tensor:
    for _ in range(_ITERATIONS):
        gram = onednn_linear(x, x)
        polynomial = onednn_linear(gram, gram).mul_(_QUINTIC).add_(gram, alpha=_CUBIC)
        x = onednn_linear(polynomial, x.T).add_(x, alpha=_LINEAR)
    return x


def layer_matrices(model: nn.Module) -> set[int]:
    """The ids of the parameters that Muon suits: matrices inside the model's layers."""
    modules = (m for block in blocks(model) for m in block.modules())
    inner = (p for m in modules if not isinstance(m, nn.Embedding) for p in m.parameters(False))
    return {id(parameter) for parameter in inner if parameter.ndim == 2}


def cost(shape: torch.Size) -> int:
    """The multiplications of one iteration."""
    shorter, longer = sorted(shape)
    return shorter**2 * (2 * longer + shorter)


def plan_rounds(shapes: dict[str, torch.Size], world_size: int) -> Iterator[Round]:
    names = sorted(shapes, key=lambda name: (-cost(shapes[name]), shapes[name]))
    costs = np.array([cost(shapes[name]) for name in names], np.int64)
    start = elements = 0
    for end, name in enumerate(names, 1):
        elements += shapes[name].numel()
        if end == len(names) or (elements >= _ROUND_ELEMENTS and (end - start) % world_size == 0):
            shares = split_over_ranks(np.arange(start, end), costs, world_size)
            yield [[names[number] for number in share] for share in shares]
            start = end
            elements = 0


class Muon:
    """Muon for `matrices`, scaled so that it can share a learning rate with `rest`."""

    def __init__(
        self,
        matrices: Parameters,
        rest: Optimizer,
        parallel: Parallel,
        precision: Precision,
        *,
        momentum: float,
        weight_decay: float,
    ) -> None:
        self.matrices = matrices
        self.rest = rest
        self.parallel = parallel
        self.precision = precision
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.state = zeros_for(matrices, "momentum") | rest.state
        self._shapes = {name: matrix.shape for name, matrix in matrices.items()}
        self._plans: dict[tuple[str, ...], list[Round]] = {}

    @torch.no_grad()
    def step(self, lr: float) -> None:
        self.rest.step(lr)
        active = tuple(name for name, matrix in self.matrices.items() if matrix.requires_grad)
        if not active:
            return
        weights = {name: local(self.matrices[name]) for name in active}
        gradients = [local(gradient_of(self.matrices[name])) for name in active]
        momenta = [local(self.state[f"{name}.momentum"]) for name in active]
        torch._foreach_lerp_(momenta, gradients, 1 - self.momentum)
        torch._foreach_lerp_(gradients, momenta, self.momentum)  # Nesterov's direction, in place
        torch._foreach_mul_(list(weights.values()), max(1 - lr * self.weight_decay, -_LARGEST))
        for shares in self._rounds(active):
            steps = self._orthogonalized(shares)
            for shape, names in self._by_shape(sorted(steps, key=self._shapes.__getitem__)):
                torch._foreach_add_(
                    [weights[name] for name in names],
                    [local_part(steps[name], self.matrices[name]) for name in names],
                    alpha=-min(lr * 0.2 * max(shape) ** 0.5, _LARGEST),  # as large as AdamW's steps
                )

    @torch.no_grad()
    def rehearse(self) -> None:
        for shares in self._rounds(tuple(self.matrices)):
            self._orthogonalized(shares)

    def _rounds(self, names: tuple[str, ...]) -> list[Round]:
        if names not in self._plans:
            shapes = {name: self._shapes[name] for name in names}
            self._plans[names] = list(plan_rounds(shapes, self.parallel.world_size))
        return self._plans[names]

    def _by_shape(self, names: list[str]) -> list[tuple[torch.Size, list[str]]]:
        return [(shape, list(group)) for shape, group in groupby(names, self._shapes.__getitem__)]

    def _orthogonalized(self, shares: Round) -> dict[str, Tensor]:
        """Return the whole step of each matrix of a round, from the direction in its gradient."""
        device = self.parallel.device
        names = list(chain.from_iterable(shares))
        mine = dict.fromkeys(shares[self.parallel.rank], torch.empty(0))
        for name in names:
            direction = whole(gradient_of(self.matrices[name]))
            if name in mine:
                mine[name] = direction
        # Many CPUs only emulate half precision.
        dtype = self.precision.dtype if device.type == "cuda" else torch.float32
        results = [torch.empty(0, dtype=dtype, device=device)]
        for _, group in self._by_shape(list(mine)):
            directions = torch.stack([mine.pop(name) for name in group])
            results.append(orthogonalize(directions, dtype).flatten())
        lengths = [sum(self._shapes[name].numel() for name in share) for share in shares]
        joined, _ = self.parallel.gather_rows(torch.cat(results), lengths)
        parts = joined.float().split([self._shapes[name].numel() for name in names])
        return {n: part.view(self._shapes[n]) for n, part in zip(names, parts, strict=True)}
