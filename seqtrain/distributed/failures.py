"""The errors that ranks have to handle together, and those that a restart may cure."""

import errno
import re

import torch.distributed as dist

from seqtrain.errors import UserError, is_out_of_memory

_CONNECTION_LOST = re.compile(
    "timed out|timeout|connection (was likely )?(closed|reset)|broken pipe|socket closed", re.I
)
_PASSING_FAULT = re.compile(
    "(CUDA|HIP|NCCL|cuDNN)( driver)? error(?!: device-side assert)|gloo/transport"
)
_STORAGE_FAULTS = (errno.EIO, errno.ESTALE, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN)


class OutOfMemory(MemoryError):
    """Some rank has run out of memory."""


class DoesNotFit(UserError):
    """Memory has run out, and smaller batches cannot help."""


class ExampleDoesNotFit(DoesNotFit):
    """The activations of one training example are too large."""


class WeightsDoNotFit(DoesNotFit):
    """The weights are too large even without gradients and optimizer state."""


class RestartSmaller(Exception):
    """Memory ran out while other ranks wait in a collective, so only a restart can go on."""

    def __init__(self, micro_tokens: int) -> None:
        super().__init__(f"out of memory; restarting with batch.micro_tokens={micro_tokens}")
        self.micro_tokens = micro_tokens


def lost_contact(error: BaseException) -> bool:
    """Whether an error says no more than that another rank has died or stalled."""
    from_gloo = isinstance(error, RuntimeError) and "gloo/transport" in str(error)
    from_collective = from_gloo or isinstance(error, dist.DistError)
    return from_collective and bool(_CONNECTION_LOST.search(str(error)))


def may_pass(error: BaseException) -> bool:
    """Whether an error comes from a device, a disk or the network.

    A run is deterministic, so a restart would only lead to any other error again.
    """
    if isinstance(error, ConnectionError | TimeoutError | dist.DistError):
        return True
    if isinstance(error, OSError):
        return error.errno in _STORAGE_FAULTS
    is_named = isinstance(error, RuntimeError) and _PASSING_FAULT.search(str(error))
    return bool(is_named) or is_out_of_memory(error)
