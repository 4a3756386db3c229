"""Matrix products through the CPU library that is fastest for them.

torch's default, MKL, leaves AVX-512 unused on AMD processors, where oneDNN is up to twice as fast.
The choice goes by the processor and not by a timing, so that a resume rounds as its run did.
"""

import functools
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

# Multiplications. oneDNN builds a kernel for each new shape, which less work does not repay.
_LEAST_WORK = 1 << 25


def prefers_onednn() -> bool:
    return _is_wide_amd() and bool(torch.backends.mkldnn.enabled)


@functools.cache
def _is_wide_amd() -> bool:
    with suppress(OSError), Path("/proc/cpuinfo").open() as description:
        wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
        return wide and torch.backends.mkldnn.is_available() and "AMD" in description.read(200)
    return False


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and x.numel() * len(weight) >= _LEAST_WORK
        and not torch.is_autocast_enabled("cpu")
        and prefers_onednn()
    )


def onednn_linear(x: Tensor, weight: Tensor) -> Tensor:
    if not (weight.is_contiguous() or weight.T.is_contiguous()):
        weight = weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


class _OneDNN(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return onednn_linear(x, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        for_x, for_weight = ctx.needs_input_grad
        return (
            onednn_linear(grad, weight.T) if for_x else None,
            outer_sum(grad.flatten(0, -2), x.flatten(0, -2)) if for_weight else None,
        )


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T`"""
    return _OneDNN.apply(x, weight) if _suits_onednn(x, weight) else x @ weight.T


def outer_sum(a: Tensor, b: Tensor) -> Tensor:
    """`a.T @ b`, without gradients. oneDNN copies its first factor, so that is the narrower one."""
    if not _suits_onednn(a.T, b.T):
        return a.T @ b
    return onednn_linear(a.T, b.T) if a.shape[1] <= b.shape[1] else onednn_linear(b.T, a.T).T


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if self.weight.dtype == torch.bfloat16 and not torch.is_autocast_enabled(input.device.type):
            return nn.functional.linear(input.float(), self.weight.float(), self.bias)
        if not _suits_onednn(input, self.weight):
            return super().forward(input)
        product = _OneDNN.apply(input, self.weight)
        return product if self.bias is None else product + self.bias
