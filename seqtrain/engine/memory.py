"""Measure memory, reuse it, and get an error in place of death when it runs out."""

import ctypes
import gc
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

_KERNEL_FAILED = "could not create a primitive"
_ALLOCATION_FAILED = re.compile(
    "DefaultCPUAllocator|bad_alloc|out of memory|CUBLAS_STATUS_ALLOC_FAILED"
    f"|{_KERNEL_FAILED}|could not execute a primitive"
)
_ROOM_FOR_KERNELS, _TIGHT = 1 << 27, 1 << 32


class OutOfMemory(MemoryError):
    """Some rank has run out of memory."""


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(_ALLOCATION_FAILED.search(str(error)))


def _process_bytes(field: str) -> int:
    with suppress(OSError):
        if match := re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(match[1]) * 1024
    return 0


def peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return _process_bytes("VmHWM")


def tune_memory() -> None:
    """Set two defaults that do not suit batches whose shape always changes."""
    # oneDNN would keep a thousand kernels for shapes that never come again.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "96")
    # glibc would return freed tensors to Linux, which has to zero them for each reuse.
    # Under a tight limit it has to, or the heap leaves no room for a thread or a kernel.
    trim_threshold, mmap_threshold, tight = -1, -3, _unmapped_bytes() < _TIGHT
    with suppress(AttributeError, OSError, TypeError):  # other C libraries
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 1 << (22 if tight else 30))
        mallopt(mmap_threshold, 1 << (18 if tight else 25))


def release_memory(cause: str) -> None:
    """After a failure. What the allocators hoard is lost to all that does not go through them."""
    gc.collect()
    torch.cuda.empty_cache()
    with suppress(AttributeError, OSError, TypeError):  # other C libraries
        ctypes.CDLL(None).malloc_trim(0)
    # oneDNN maps fresh pages for each new shape, and cannot use the heap's free ones. Once that
    # has failed, it never builds another kernel.
    if _KERNEL_FAILED in cause or _unmapped_bytes() < _ROOM_FOR_KERNELS:
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]


def _unmapped_bytes() -> float:
    """How much more the process may map, under `ulimit -d` and `ulimit -v`."""
    if sys.platform != "linux":
        return math.inf
    import resource

    kinds = {"VmData": resource.RLIMIT_DATA, "VmSize": resource.RLIMIT_AS}
    limits = {field: resource.getrlimit(kind)[0] for field, kind in kinds.items()}
    return min(
        (n - _process_bytes(field) for field, n in limits.items() if n > 0), default=math.inf
    )


def container_limit(
    groups: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> int | None:
    """The lowest memory limit of this process's control groups, as Docker and Slurm set them."""
    limits = []
    with suppress(OSError):
        for line in groups.read_text().splitlines():
            _, controller, name = line.split(":", 2)
            file = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
            group = Path(name.lstrip("/"))
            for folder in [group, *group.parents] if file else []:
                with suppress(OSError, ValueError):
                    limits.append(int((root / controller / folder / str(file)).read_text()))
    return min(limits, default=None)


@contextmanager
def failing_allocations(device: torch.device) -> Iterator[None]:
    """Make CPU allocations fail short of a container's limit, where Linux would kill instead."""
    limit = container_limit() if sys.platform == "linux" and device.type == "cpu" else None
    if limit is None or limit >= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        yield
        return
    import resource

    share = int(0.9 * limit / int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    allowed = _process_bytes("VmData") + max(share - _process_bytes("VmRSS"), 1 << 27)
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if before[0] == resource.RLIM_INFINITY or allowed < before[0]:
        resource.setrlimit(resource.RLIMIT_DATA, (allowed, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
