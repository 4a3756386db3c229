"""The two ways to hold a model on several ranks: a copy on each, or a shard on each."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from seqtrain.engine.parallel import Parallel, local, whole
from seqtrain.nn.weights import blocks, named_weights, shardable_blocks
from seqtrain.tasks.task import Task

_BUCKET_ELEMENTS = 1 << 23


class Replica(Protocol):
    task: Task
    sharded: bool  # if so, ranks run the same number of micro-batches and cannot retry alone

    def begin(self) -> None:
        """Set the gradients to zero."""

    def backward(self, loss: Tensor, last: bool) -> None: ...

    def finish(self) -> list[Tensor]:
        """Complete the sum over ranks, and return this rank's gradient tensors."""

    def unsharded(self) -> Any:
        """A context that gives the task with all its weights, for use without other ranks."""


def trainable(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def recompute_activations(model: nn.Module) -> None:
    from torch.utils.checkpoint import checkpoint

    for block in blocks(model):
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)


class Copies:
    """Data parallelism. Buckets of gradients are summed while the last backward pass goes on.

    Unlike torch's DistributedDataParallel, every rank sends every bucket whatever happened to it.
    So a rank needs no dummy batch, and running out of memory never strands the others.
    """

    sharded = False

    def __init__(self, task: Task, parallel: Parallel) -> None:
        self.task, self._parallel = task.to(parallel.device), parallel
        groups: list[list[nn.Parameter]] = [[]]
        for parameter in reversed(trainable(task)):  # about the order in which gradients arrive
            if sum(member.numel() for member in groups[-1]) >= _BUCKET_ELEMENTS:
                groups.append([])
            groups[-1].append(parameter)
        self._sizes = [len(group) for group in groups]
        self._buckets = [self._flatten(group, number) for number, group in enumerate(groups)]
        self._missing: list[int] = []  # gradients that each bucket awaits, in the last pass only
        self._sent: list[Any] = []

    def _flatten(self, group: list[nn.Parameter], number: int) -> Tensor:
        bucket = group[0].new_zeros(sum(parameter.numel() for parameter in group))
        for parameter, part in zip(group, bucket.split([p.numel() for p in group]), strict=True):
            parameter.grad = part.view_as(parameter)
            if self._parallel.size > 1:
                parameter.register_post_accumulate_grad_hook(lambda _: self._arrived(number))
        return bucket

    def _arrived(self, number: int) -> None:
        if self._missing:
            self._missing[number] -= 1
            self._send()

    def _send(self) -> None:
        while len(self._sent) < len(self._buckets) and not self._missing[len(self._sent)]:
            self._sent.append(self._parallel.start_sum(self._buckets[len(self._sent)]))

    def begin(self) -> None:
        torch._foreach_zero_(self._buckets)

    def backward(self, loss: Tensor, last: bool) -> None:
        self._missing = list(self._sizes) if last else []
        loss.backward()

    def finish(self) -> list[Tensor]:
        if self._parallel.size > 1:
            self._missing = [0] * len(self._buckets)
            self._send()
            for work in self._sent:
                work.wait()
        self._missing, self._sent = [], []
        return self._buckets

    @contextmanager
    def unsharded(self) -> Iterator[Task]:
        yield self.task


class Shards:
    """FSDP2. Validation runs on an unsharded twin, because ranks decode for different lengths."""

    sharded = True

    def __init__(self, task: Task, parallel: Parallel) -> None:
        self.task, self._parallel = task, parallel
        self._twin = copy.deepcopy(task)
        parallel.shard(task, shardable_blocks(task.model))
        self._parameters = trainable(task)

    def begin(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def backward(self, loss: Tensor, last: bool) -> None:
        (loss * self._parallel.size).backward()  # FSDP2 averages

    def finish(self) -> list[Tensor]:
        gradients = []
        for parameter in self._parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(local(parameter.grad))
        return gradients

    @contextmanager
    def unsharded(self) -> Iterator[Task]:
        weights = named_weights(self.task)
        with torch.no_grad():
            for name, tensor in named_weights(self._twin.to(self._parallel.device)).items():
                tensor.copy_(whole(weights[name]))
        try:
            yield self._twin
        finally:
            self._twin.cpu()
