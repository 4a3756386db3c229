"""Data parallelism: a copy of the model on each rank, and gradients summed in buckets.

Gradients are views into a few flat buckets. During a rank's last backward pass, each bucket is
sent as soon as all its gradients have arrived and all buckets before it have gone, so that sending
overlaps computing. `finish` sends whatever is left.

So every rank sends every bucket, in the same order, whatever has happened to it. That is what
torch's DistributedDataParallel does not offer: there, a rank without examples needs a dummy batch,
and a rank that runs out of memory leaves the others waiting for good.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from seqtrain.distributed.group import Parallel
from seqtrain.distributed.replicas import trainable
from seqtrain.nn.outlines import materialize
from seqtrain.nn.weights import named_weights
from seqtrain.tasks.task import Task

_BUCKET_ELEMENTS = 1 << 22


class DataParallel:
    """Implements `Replica`. Parameters are known by their place in `_parameters`."""

    sharded = False

    def __init__(self, task: Task, parallel: Parallel) -> None:
        materialize(task, parallel.device)
        parallel.adopt_main(list(named_weights(task).values()))
        self.task = task
        self._parallel = parallel
        self._parameters = trainable(task)
        self._arrivals: list[int] = []  # in the latest backward pass
        self._missing: list[int] = []  # gradients that each bucket awaits, in the last pass only
        self._sent: list[Any] = []
        self._make_buckets(list(reversed(range(len(self._parameters)))))
        if parallel.world_size > 1:
            for number, parameter in enumerate(self._parameters):
                parameter.register_post_accumulate_grad_hook(partial(self._arrived, number))

    def _make_buckets(self, order: list[int]) -> None:
        self._groups: list[list[int]] = [[]]
        elements = 0
        for number in order:
            if elements >= _BUCKET_ELEMENTS:
                self._groups.append([])
                elements = 0
            self._groups[-1].append(number)
            elements += self._parameters[number].numel()
        self._bucket_of = {n: bucket for bucket, group in enumerate(self._groups) for n in group}
        self._buckets: list[Tensor] = []
        self._views: list[tuple[nn.Parameter, Tensor]] = []
        for parameter in self._parameters:  # frees any earlier buckets first
            parameter.grad = None
        for group in self._groups:
            members = [self._parameters[number] for number in group]
            sizes = [parameter.numel() for parameter in members]
            self._buckets.append(members[0].new_zeros(sum(sizes)))
            for parameter, part in zip(members, self._buckets[-1].split(sizes), strict=True):
                self._views.append((parameter, part.view_as(parameter)))
        self._bind()

    def _bind(self) -> None:
        for parameter, view in self._views:
            if parameter.grad is not view:
                parameter.grad = view

    def tune(self) -> None:
        """Order the buckets as rank 0's gradients have arrived. Those that never do go last."""
        if self._parallel.world_size > 1:
            arrivals = self._parallel.of_main(self._arrivals)
            self._make_buckets(list(dict.fromkeys([*arrivals, *range(len(self._parameters))])))

    def _arrived(self, number: int, _: Tensor) -> None:
        self._arrivals.append(number)
        if self._missing:
            self._missing[self._bucket_of[number]] -= 1
            self._send_ready_buckets()

    def _send_ready_buckets(self) -> None:
        while len(self._sent) < len(self._buckets) and not self._missing[len(self._sent)]:
            self._sent.append(self._parallel.start_sum(self._buckets[len(self._sent)]))

    def begin(self) -> None:
        self._bind()  # a callback may have called `zero_grad`
        torch._foreach_zero_(self._buckets)

    def backward(self, loss: Tensor, last: bool) -> None:
        self._missing = [len(group) for group in self._groups] if last else []
        self._arrivals = []
        loss.backward()

    def finish(self) -> list[Tensor]:
        if self._parallel.world_size > 1:
            self._missing = [0] * len(self._buckets)
            self._send_ready_buckets()
            for work in self._sent:
                work.wait()
        self._missing = []
        self._sent = []
        return self._buckets

    def own_share(self, gradients: list[Tensor]) -> list[Tensor]:
        return gradients if self._parallel.is_main else []

    def drift(self) -> float:
        return self._parallel.adopt_main(self._parameters)

    @contextmanager
    def unsharded(self) -> Iterator[Task]:
        yield self.task

    editable = unsharded
