"""FSDP2: a shard of the weights, gradients and optimizer state on each rank."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from seqtrain.distributed.failures import OutOfMemory, WeightsDoNotFit
from seqtrain.distributed.group import Parallel
from seqtrain.distributed.replicas import trainable
from seqtrain.distributed.shards import local, local_part, whole
from seqtrain.errors import UserError
from seqtrain.nn.weights import named_weights, shardable_blocks, stored_name
from seqtrain.tasks.task import Task


class FullySharded:
    """Implements `Replica`.

    Validation runs on an unsharded twin, because ranks decode for different lengths and so would
    not gather the same layers equally often.
    """

    sharded = True

    def __init__(self, task: Task, parallel: Parallel) -> None:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        self.task = task
        self._parallel = parallel
        if scalars := [name for name, weight in task.named_parameters() if not weight.ndim]:
            raise UserError(
                f"parallel=fsdp cannot shard the scalar {stored_name(scalars[0])}. Give it the "
                "shape [1], or choose parallel=ddp."
            )
        self._twin = copy.deepcopy(task)
        for module in task.modules():
            if isinstance(module, nn.RNNBase):
                # On a GPU it would move the weights off FSDP's buffer, and never see an update.
                module.flatten_parameters = lambda: None  # type: ignore[method-assign]
        mesh = init_device_mesh(parallel.device.type, (parallel.world_size,))
        for block in shardable_blocks(task.model):
            fully_shard(block, mesh=mesh, reshard_after_forward=True)
        fully_shard(task, mesh=mesh, reshard_after_forward=False)  # all that is outside the blocks
        self._parameters = trainable(task)

    def begin(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def backward(self, loss: Tensor, last: bool) -> None:
        (loss * self._parallel.world_size).backward()  # FSDP2 averages

    def finish(self) -> list[Tensor]:
        gradients = []
        for parameter in self._parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(local(parameter.grad))
        return gradients

    def tune(self) -> None:
        """FSDP2 learns the order of its layers by itself."""

    def drift(self) -> float:
        return 0.0  # each weight exists once

    @contextmanager
    def unsharded(self) -> Iterator[Task]:
        try:
            with self._parallel.sync_errors():
                self._twin.to(self._parallel.device)
        except OutOfMemory:
            raise WeightsDoNotFit(
                "validation under parallel=fsdp needs a whole copy of the weights on each device, "
                "and that does not fit in memory."
            ) from None
        weights = named_weights(self.task)
        with torch.no_grad():
            for name, tensor in named_weights(self._twin).items():
                tensor.copy_(whole(weights[name]))
        try:
            yield self._twin
        finally:
            self._twin.cpu()

    @contextmanager
    def editable(self) -> Iterator[Task]:
        shards = named_weights(self.task)
        with self.unsharded() as twin:
            for name, tensor in named_weights(twin).items():
                tensor.requires_grad_(shards[name].requires_grad)
            hooks = _hooks(twin)
            settings = _settings(twin)
            yield twin
            if _hooks(twin) > hooks:  # they would be on the copy, which does not train
                raise UserError("a callback cannot add hooks under FSDP. Choose parallel=ddp.")
            for place, name, value in _settings(twin) - settings:
                setattr(self.task.get_submodule(place), name, value)
            for name, tensor in named_weights(twin).items():
                shard = shards[name].requires_grad_(tensor.requires_grad)
                local(shard.detach()).copy_(local_part(tensor.detach(), shard))


def _settings(task: nn.Module) -> set[tuple[str, str, object]]:
    """Plain attributes, such as a temperature or a rate of dropout, by module and name."""
    return {
        (place, name, value)
        for place, module in task.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, int | float | str) and name != "training"
    }


def _hooks(task: nn.Module) -> int:
    kinds = "_forward_pre_hooks", "_forward_hooks", "_backward_hooks"
    return sum(len(getattr(module, kind)) for module in task.modules() for kind in kinds)
