"""Train with any `torch.optim.Optimizer`.

It gets plain tensors that share their memory with the weights. Under FSDP those are this rank's
rows, which gives the right result only if it treats every number alone. A toy problem tests that.
A class that is not torch's also has to declare it, since it might change after many steps.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from seqtrain.distributed.shards import local, local_part, sharded_like
from seqtrain.engine.generators import preserved_generators, seed_generators
from seqtrain.engine.optimizers import Parameters, gradient_of
from seqtrain.engine.state_dicts import as_tensors
from seqtrain.errors import UserError, is_out_of_memory

Make = Callable[[list[nn.Parameter]], torch.optim.Optimizer]
_TOY_SHAPES = ((8, 6), (256, 128), (8,))  # some optimizers treat only large matrices as a whole
_TOY_STEPS = 3


class OwnOptimizer:
    """Its state takes shape only as it works, so checkpoints get it from `state_dict`."""

    def __init__(self, parameters: Parameters, make: Make, name: str, seed: int) -> None:
        self.state: dict[str, Tensor] = {}
        self._parameters = list(parameters.values())
        self._make = make
        self._name = name
        self._device = self._parameters[0].device
        self._steps = 0
        self._seed = seed, zlib.crc32(next(iter(parameters)).encode())  # each group has its own
        self._views = [nn.Parameter(local(p.detach())) for p in self._parameters]
        with self._explaining():
            self._optimizer = make(self._views)
            rates = [group["lr"] for group in self._optimizer.param_groups]
            self._usual_rate = self._optimizer.defaults.get("lr") or max(rates)
            self._shares = [rate / self._usual_rate if self._usual_rate else 1.0 for rate in rates]
            if any(local(p) is not p for p in self._parameters):
                self._require_shardable()

    def _require_shardable(self) -> None:
        kind = type(self._optimizer)
        if not _works_on_rows(self._make, self._device):
            raise UserError(
                f"optim._target_={self._name} needs whole weights, so it cannot be sharded. Choose "
                "parallel=ddp."
            )
        if not (kind.__module__.startswith("torch.optim") or getattr(kind, "elementwise", False)):
            raise UserError(
                f"optim._target_={self._name} may need whole weights. Choose parallel=ddp. Or, if "
                "it treats every number alone at every step, give its class `elementwise = True`."
            )

    def step(self, lr: float) -> None:
        self._steps += 1
        self._apply(self._optimizer, lr)

    def rehearse(self) -> None:
        """A second one takes a step, which is then undone."""
        if self._steps:
            return
        before = [local(p.detach()).to("cpu", copy=True) for p in self._parameters]
        with self._explaining():
            optimizer = self._make(self._views)
            self._apply(optimizer, self._usual_rate)
            as_tensors(optimizer.state_dict()["state"])
        for view, weights in zip(self._views, before, strict=True):
            view.data.copy_(weights)

    def _apply(self, optimizer: torch.optim.Optimizer, lr: float) -> None:
        for view, parameter in zip(self._views, self._parameters, strict=True):
            view.data = local(parameter.detach())  # FSDP may have moved it
            view.grad = local(gradient_of(parameter)) if parameter.requires_grad else None
        for group, share in zip(optimizer.param_groups, self._shares, strict=True):
            group["lr"] = share * lr
        with preserved_generators(self._device):
            seed_generators([*self._seed, self._steps], self._device)  # the same noise on all ranks
            optimizer.step()
        for view, parameter in zip(self._views, self._parameters, strict=True):
            view.grad = None
            if view.data_ptr() != local(parameter.detach()).data_ptr():  # as by `p.data = ...`
                local(parameter.detach()).copy_(view.data)

    def state_dict(self) -> dict[str, Any]:
        """Of its settings, only plain ones are kept. Its constructor makes the others again."""
        state = self._optimizer.state_dict()
        state["state"] = self._converted(state["state"], _as_sharded)
        state["param_groups"] = [
            {name: value for name, value in group.items() if not callable(value)}
            for group in state["param_groups"]
        ]
        return {"steps": self._steps, "optimizer": state}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self._steps = stored["steps"]
        state = stored["optimizer"]
        state["state"] = self._converted(state["state"], _own_rows)
        groups = zip(self._optimizer.param_groups, state["param_groups"], strict=True)
        state["param_groups"] = [made | kept for made, kept in groups]
        self._optimizer.load_state_dict(state)

    def _converted(self, state: Any, convert: Callable[[Tensor, Tensor], Tensor]) -> Any:
        """The state by parameter, with each tensor but for scalars converted."""

        def each(value: Any, parameter: Tensor) -> Any:
            if isinstance(value, dict):
                return {name: each(inner, parameter) for name, inner in value.items()}
            if isinstance(value, list | tuple):
                return type(value)(each(inner, parameter) for inner in value)
            return convert(value, parameter) if isinstance(value, Tensor) and value.ndim else value

        return {
            key: each(value, self._parameters[key]) if isinstance(key, int) else value
            for key, value in state.items()
        }

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, UserError):
                raise
            raise UserError(
                f"optim._target_={self._name} cannot train this model: {error}. It has to take "
                "weights of any shape, need no closure, and keep only tensors and plain values."
            ) from error


def _as_sharded(value: Tensor, parameter: Tensor) -> Tensor:
    return sharded_like(value, parameter) if value.shape == local(parameter).shape else value


def _own_rows(value: Tensor, parameter: Tensor) -> Tensor:
    return local_part(value, parameter).clone() if value.shape == parameter.shape else value


def _works_on_rows(make: Make, device: torch.device) -> bool:
    """Whether two optimizers that each get half the rows do what one does with all."""
    random = torch.Generator().manual_seed(0)
    start, *gradients = (
        [torch.randn(shape, generator=random).to(device) for shape in _TOY_SHAPES]
        for _ in range(1 + _TOY_STEPS)
    )

    def trained(rows: Callable[[Tensor], Tensor]) -> list[Tensor]:
        weights = [nn.Parameter(rows(tensor).clone()) for tensor in start]
        optimizer = make(weights)
        for step in gradients:
            for weight, gradient in zip(weights, step, strict=True):
                weight.grad = rows(gradient).clone()
            optimizer.step()
        return [weight.detach() for weight in weights]

    def joined(tensors: Iterable[Tensor]) -> Tensor:
        return torch.cat([tensor.flatten() for tensor in tensors])

    with preserved_generators(device):
        whole = joined(trained(lambda tensor: tensor))
        halves = zip(
            trained(lambda t: t.chunk(2)[0]), trained(lambda t: t.chunk(2)[1]), strict=True
        )
    gap = (joined(map(torch.cat, halves)) - whole).norm()
    return bool(gap <= 1e-4 * (whole - joined(start)).norm())
