"""How fast a run could be, if its cards did nothing but its matrix products."""

import time
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from seqtrain.engine.feeder import UpdateSpec
from seqtrain.engine.train_step import TrainStep

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
_SIZES = (256, 512, 1024, 2048, 4096, 8192)
_LEAST_SECONDS = 1e-3  # of one product, so that its launch does not count


class ProductCounter(TorchDispatchMode):
    """Counts matrix products. Those inside fused attention, convolutions and LSTMs are not seen."""

    flops = 0

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.__name__.partition(".")[0] in _PRODUCTS:
            left, right = args[-2:]
            self.flops += 2 * left.numel() * right.shape[-1]
        return op(*args, **(kwargs or {}))


def matrix_rate(device: torch.device, dtype: torch.dtype) -> float:
    """The FLOP/s of a large product on this card."""

    def seconds(matrix: torch.Tensor) -> float:
        torch.cuda.synchronize(device)
        started = time.perf_counter()
        torch.mm(matrix, matrix)
        torch.cuda.synchronize(device)
        return time.perf_counter() - started

    for size in _SIZES:
        # Not constant, since a card multiplies equal numbers faster.
        matrix = torch.empty(size, size, device=device, dtype=dtype).uniform_(-1, 1)
        best = min(seconds(matrix) for _ in range(5))
        if best >= _LEAST_SECONDS:
            break
    return 2 * size**3 / best


def matrix_seconds_per_token(step: TrainStep, spec: UpdateSpec) -> float:
    """For each target token, with all ranks' cards at their full rate."""
    parallel = step.parallel
    with ProductCounter() as counter:
        tokens = step.compute(spec).target_tokens
    rate = matrix_rate(parallel.device, step.precision.dtype)
    totals = parallel.sum({"flops": counter.flops, "rate": rate})
    return totals["flops"] / totals["rate"] / max(1, tokens)
