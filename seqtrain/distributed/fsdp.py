"""FSDP2: a shard of the weights, gradients and optimizer state on each rank.

The task arrives as an outline, whose values only rank 0 needs to have. They are sent and sharded
one layer at a time. Vectors are not sharded: they are tiny, and so they stay in float32 when a
layer's matrices travel in bfloat16. That gives the numbers that autocast gives on one device.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn

from seqtrain.distributed.failures import OutOfMemory, WeightsDoNotFit
from seqtrain.distributed.group import Parallel
from seqtrain.distributed.on_demand import LazyParameters, OnDemand
from seqtrain.distributed.replicas import trainable
from seqtrain.distributed.shards import is_sharded, local, local_part, whole
from seqtrain.errors import UserError
from seqtrain.nn.outlines import placed, replace_parameters, wanted_dtypes
from seqtrain.nn.weights import shardable_blocks
from seqtrain.tasks.task import Task


class FullySharded:
    """Implements `Replica`. Outside training a twin runs, which has the modules but no weights."""

    sharded = True

    def __init__(self, task: Task, parallel: Parallel, dtype: torch.dtype) -> None:
        """`dtype` is that of the passes."""
        self.task = task
        self._parallel = parallel
        self._twin = copy.deepcopy(task, {id(t): t for t in (*task.parameters(), *task.buffers())})
        self._modules = list(zip(self._twin.modules(), task.modules(), strict=True))
        self._units = self._shard(dtype)
        self._weights = [dict(module._parameters) for module in task.modules()]
        self._give_twin(lambda _: None)
        self._parameters = [p for p in trainable(task) if is_sharded(p)]
        self._replicated = [p for p in trainable(task) if not is_sharded(p)]
        self._sizes = [parameter.numel() for parameter in self._replicated]
        self._bucket = torch.zeros(sum(self._sizes), device=parallel.device)  # their gradients

    def _shard(self, dtype: torch.dtype) -> list[list[nn.Parameter]]:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        task = self.task
        device = self._parallel.device
        mesh = init_device_mesh(device.type, (self._parallel.world_size,))
        half = MixedPrecisionPolicy(torch.bfloat16, torch.float32, cast_forward_inputs=False)
        dtypes = wanted_dtypes(task)
        replicated: set[nn.Parameter] = set()

        def received(weight: nn.Parameter) -> Tensor:
            if is_sharded(weight) or weight in replicated:
                return weight
            given = weight if self._parallel.is_main else weight.detach().to("meta")
            values = placed(given, device, dtypes.pop(id(weight), weight.dtype))
            dist.broadcast(values, 0)
            return values

        units = []
        for unit in (*shardable_blocks(task.model), task):
            replace_parameters(unit, received)
            is_layer = unit is not task and not isinstance(unit, nn.Embedding)
            replicated |= {weight for weight in unit.parameters() if weight.ndim < 2}
            replicated |= _tables(unit) if is_layer else set()
            names = [
                n for n, p in unit.named_parameters() if not (is_sharded(p) or p in replicated)
            ]
            is_recurrent = any(isinstance(m, nn.RNNBase) for m in unit.modules())  # so in float32
            travels_in_half = is_layer and dtype == torch.bfloat16 and not is_recurrent
            if names or unit is task:
                fully_shard(
                    unit,
                    mesh=mesh,
                    reshard_after_forward=unit is not task,
                    mp_policy=half if travels_in_half else MixedPrecisionPolicy(),
                    ignored_params=set(replicated),
                )
                units.append(list(map(unit.get_parameter, names)))
        for module in task.modules():
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, buffer.to(device))
            if isinstance(module, nn.RNNBase):
                # On a GPU it would move the weights off FSDP's buffer, and never see an update.
                module.flatten_parameters = lambda: None  # type: ignore[method-assign]
        if buffers := list(task.buffers()):
            self._parallel.adopt_main(buffers)
        return units

    def begin(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None
        parts = self._bucket.zero_().split(self._sizes)
        for parameter, part in zip(self._replicated, parts, strict=True):
            parameter.grad = part.view_as(parameter)

    def backward(self, loss: Tensor, last: bool) -> None:
        (loss * self._parallel.world_size).backward()  # FSDP2 averages

    def finish(self) -> list[Tensor]:
        if self._replicated:
            self._parallel.start_sum(self._bucket.div_(self._parallel.world_size)).wait()
        gradients = []
        for parameter in self._parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(local(parameter.grad))
        return [*gradients, self._bucket]

    def own_share(self, gradients: list[Tensor]) -> list[Tensor]:
        return gradients if self._parallel.is_main else gradients[:-1]

    def tune(self) -> None:
        """FSDP2 learns the order of its layers by itself."""

    def drift(self) -> float:
        return self._parallel.adopt_main(self._replicated) if self._replicated else 0.0

    def _give_twin(self, getter: Callable[[Tensor], Callable[[], Tensor] | None]) -> None:
        """It lists the shards, and reads a sharded weight through the getter for it."""
        listed: dict[int, nn.Parameter] = {}
        for (twin, module), weights in zip(self._modules, self._weights, strict=True):
            lazy = LazyParameters()
            for name, weight in weights.items():
                lazy[name] = weight
                if weight is not None and is_sharded(weight):
                    shard = nn.Parameter(local(weight.detach()), weight.requires_grad)
                    lazy[name] = listed.setdefault(id(weight), shard)
                    if found := getter(weight):
                        lazy.getters[name] = found
            twin._parameters = lazy
            twin._buffers = module._buffers

    @contextmanager
    def unsharded(self) -> Iterator[Task]:
        try:
            with self._parallel.sync_errors():
                weights = OnDemand(self._units, self._parallel)
        except OutOfMemory:
            raise WeightsDoNotFit("the largest weight does not fit beside the shards.") from None
        self._give_twin(weights.getter)
        try:
            with self._parallel.serving(weights.finish):
                yield self._twin
        finally:
            self._give_twin(lambda _: None)

    @contextmanager
    def editable(self) -> Iterator[Task]:
        """Only here is the whole model gathered."""
        twin = self._twin
        shards = [weight for unit in self._units for weight in unit]
        wholes = {id(s): nn.Parameter(whole(s.detach()), s.requires_grad) for s in shards}
        for (module, _), weights in zip(self._modules, self._weights, strict=True):
            module._parameters = {name: wholes.get(id(w), w) for name, w in weights.items()}
        hooks = _hooks(twin)
        settings = _settings(twin)
        yield twin
        if _hooks(twin) > hooks:  # they would be on the twin, which does not train
            raise UserError("a callback cannot add hooks under FSDP. Choose parallel=ddp.")
        for place, name, value in _settings(twin) - settings:
            setattr(self.task.get_submodule(place), name, value)
        for shard in shards:
            edited = wholes[id(shard)]
            shard.requires_grad_(edited.requires_grad)
            local(shard.detach()).copy_(local_part(edited.detach(), shard))
        self._give_twin(lambda _: None)


def _tables(layer: nn.Module) -> set[nn.Parameter]:
    """Such as T5's relative positions, which autocast leaves in float32."""
    tables = (module for module in layer.modules() if isinstance(module, nn.Embedding))
    return {weight for table in tables for weight in table.parameters()}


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
