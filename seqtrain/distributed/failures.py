"""Tell running out of memory, and losing another rank, from all other errors."""

import re

import torch
import torch.distributed as dist

# Only torch's CUDA allocator has an error type. The libraries below it give a RuntimeError.
# oneDNN says "primitive descriptor" when it lacks a kernel, which is no matter of memory.
ONEDNN_BUILD_FAILED = re.compile("could not create a primitive(?! descriptor)")
_ALLOCATION_FAILED = re.compile(
    "DefaultCPUAllocator|std::bad_alloc|CUDA (driver )?(error: )?out of memory"
    r"|CU(BLAS|DNN)_STATUS_\w*ALLOC\w*_FAILED"
    f"|{ONEDNN_BUILD_FAILED.pattern}|could not execute a primitive"
)
_CONNECTION_LOST = re.compile(
    "timed out|timeout|connection (was likely )?(closed|reset)|broken pipe|socket closed", re.I
)


class OutOfMemory(MemoryError):
    """Some rank has run out of memory."""


class RestartSmaller(Exception):
    """Memory ran out while other ranks wait in a collective, so only a restart can go on."""

    def __init__(self, micro_tokens: int) -> None:
        super().__init__(f"out of memory; restarting with batch.micro_tokens={micro_tokens}")
        self.micro_tokens = micro_tokens


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(_ALLOCATION_FAILED.search(str(error)))


def lost_contact(error: BaseException) -> bool:
    """Whether an error says no more than that another rank has died or stalled."""
    from_gloo = isinstance(error, RuntimeError) and "gloo/transport" in str(error)
    from_collective = from_gloo or isinstance(error, dist.DistError)
    return from_collective and bool(_CONNECTION_LOST.search(str(error)))
