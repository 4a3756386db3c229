"""The precision of a forward pass, and the GPU kernels that it may use."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from seqtrain.distributed.group import Parallel
from seqtrain.errors import UserError

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def choose_precision(setting: str, parallel: Parallel) -> torch.dtype:
    """Resolve `parallel.precision`. All ranks take what the oldest of their cards can do."""
    if parallel.device.type != "cuda":
        return _DTYPES.get(setting, torch.float32)
    majors = parallel.gather(torch.cuda.get_device_properties(parallel.device).major)
    has_bfloat16 = min(majors) >= 8
    if setting == "bfloat16" and not has_bfloat16:
        raise UserError(
            f"parallel.precision=bfloat16, but the GPU of rank {majors.index(min(majors))} has no "
            "bfloat16. Set parallel.precision=float16."
        )
    return _DTYPES.get(setting, torch.bfloat16 if has_bfloat16 else torch.float16)


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


@contextmanager
def kernel_settings(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Correct two of torch's defaults on a GPU. They are global, so enter this in one thread."""
    if device.type != "cuda":
        yield
        return
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    attention = cuda.cudnn_sdp_enabled()
    precisions = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision  # type: ignore[attr-defined]

    def set_precisions(conv: str, rnn: str) -> None:
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = conv, rnn  # type: ignore[attr-defined]

    # cuDNN's attention builds a plan for each new shape, and nearly every shape is new.
    cuda.enable_cudnn_sdp(False)
    if dtype == torch.float32:  # cuDNN would round to TF32's ten bits
        set_precisions("ieee", "ieee")
    try:
        yield
    finally:
        cuda.enable_cudnn_sdp(attention)
        set_precisions(*precisions)
