"""The precision of a forward pass, and the GPU kernels that it may use."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from seqtrain.distributed.group import Parallel
from seqtrain.errors import UserError
from seqtrain.progress import log

T = TypeVar("T")
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass
class Precision:
    """The type that passes compute in. All parts of a run share one, because it can change.

    float16 ends at 65,504, which the activations of some models exceed. Only computing shows that,
    so a float16 that `auto` has chosen gives way to float32 as soon as it overflows.
    """

    dtype: torch.dtype = torch.float32
    is_automatic: bool = False
    has_widened: bool = False

    def __str__(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def may_widen(self) -> bool:
        return self.is_automatic and self.dtype == torch.float16

    def run(self, work: Callable[[], T], is_finite: Callable[[T], bool]) -> T:
        """Do the work, and again in float32 if need be. `is_finite` is the same on all ranks."""
        result = work()
        if not self.may_widen or is_finite(result):
            return result
        self.dtype = torch.float32
        result = work()
        if is_finite(result):
            log.info("this model overflows in float16, so it goes on in float32")
            self.has_widened = True
        else:  # the precision was not the cause
            self.dtype = torch.float16
        return result

    def not_finite(self, what: str) -> UserError:
        """The error for a result that `run` could not make finite."""
        if self.dtype == torch.float16 and not self.is_automatic:
            return UserError(
                f"{what} is not finite in float16, which is too narrow for some models. Set "
                "parallel.precision=auto or float32."
            )
        return UserError(
            f"{what} is not finite. Check the model's weights, and any code of your own."
        )


def choose_precision(
    setting: str, parallel: Parallel, cards: Sequence[torch.device] = ()
) -> Precision:
    """Resolve `parallel.precision`: what the oldest of all ranks' cards can do.

    `cards` are those of this rank, if it has several.
    """
    if parallel.device.type != "cuda":
        return Precision(_DTYPES.get(setting, torch.float32), setting == "auto")
    own = min(torch.cuda.get_device_properties(card).major for card in cards or [parallel.device])
    has_bfloat16 = min(parallel.gather(own)) >= 8
    if setting == "bfloat16" and not has_bfloat16:
        raise UserError(
            "parallel.precision=bfloat16, but not every GPU has it. Set parallel.precision=auto."
        )
    half = torch.bfloat16 if has_bfloat16 else torch.float16
    return Precision(_DTYPES.get(setting, half), setting == "auto")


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


@contextmanager
def evaluating(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """The settings of a pass without gradients."""
    with torch.no_grad(), autocast(device, dtype), kernel_settings(device, dtype):
        yield
