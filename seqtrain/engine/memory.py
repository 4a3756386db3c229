"""Measure memory, reuse it, and get an error in place of death when it runs out."""

import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import torch

from seqtrain.allocator import process_bytes, unmapped_bytes
from seqtrain.errors import ONEDNN_BUILD_FAILED

_ROOM_FOR_KERNELS = 1 << 27


def peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return process_bytes("VmHWM")


def release_memory(cause: str) -> None:
    """After a failure. What the allocators hoard is lost to all that does not go through them."""
    gc.collect()
    torch.cuda.empty_cache()
    with suppress(AttributeError, OSError, TypeError):  # other C libraries
        ctypes.CDLL(None).malloc_trim(0)
    # oneDNN maps fresh pages for each new shape, and cannot use the heap's free ones. Once that
    # has failed, it never builds another kernel.
    if ONEDNN_BUILD_FAILED.search(cause) or unmapped_bytes() < _ROOM_FOR_KERNELS:
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]


def container_limit(
    groups: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> int | None:
    """The lowest memory limit of this process's control groups, as Docker and Slurm set them."""
    limits = []
    with suppress(OSError):
        for line in groups.read_text().splitlines():
            _, controller, name = line.split(":", 2)
            file = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
            if file is None:
                continue
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):
                    limits.append(int((root / controller / folder / file).read_text()))
    return min(limits, default=None)


@contextmanager
def preserved_kernels() -> Iterator[None]:
    """Undo `release_memory`'s change of kernels afterwards: torch is the calling program's too."""
    enabled = torch.backends.mkldnn.enabled
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = enabled


def failing_allocations(device: torch.device) -> AbstractContextManager[None]:
    """Make an allocation that is too large raise an error, so that smaller batches can be tried."""
    return _within_card(device) if device.type == "cuda" else _within_container()


@contextmanager
def _within_card(device: torch.device) -> Iterator[None]:
    """Under WSL2 and Windows the driver would spill into host memory, which is far slower."""
    card = torch.cuda.current_device() if device.index is None else device.index
    free, total = torch.cuda.mem_get_info(card)
    usable = free + torch.cuda.memory_reserved(card) - _ROOM_FOR_KERNELS
    before = torch.cuda.get_per_process_memory_fraction(card)
    torch.cuda.set_per_process_memory_fraction(min(before, max(0, usable) / total), card)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(before, card)


@contextmanager
def _within_container() -> Iterator[None]:
    """At a container's limit, Linux would kill the process."""
    limit = container_limit() if sys.platform == "linux" else None
    if limit is None or limit >= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        yield
        return
    import resource

    share = int(0.9 * limit / int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    allowed = process_bytes("VmData") + max(share - process_bytes("VmRSS"), 1 << 27)
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if before[0] == resource.RLIM_INFINITY or allowed < before[0]:
        resource.setrlimit(resource.RLIMIT_DATA, (allowed, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
