"""Tune how this process allocates memory. It has to happen before torch is loaded."""

import ctypes
import math
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

_TIGHT = 1 << 32


def process_bytes(field: str) -> int:
    with suppress(OSError):
        if match := re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(match[1]) * 1024
    return 0


def unmapped_bytes() -> float:
    """How much more the process may map, under `ulimit -d` and `ulimit -v`."""
    if sys.platform != "linux":
        return math.inf
    import resource

    kinds = {"VmData": resource.RLIMIT_DATA, "VmSize": resource.RLIMIT_AS}
    limits = {field: resource.getrlimit(kind)[0] for field, kind in kinds.items()}
    return min((n - process_bytes(field) for field, n in limits.items() if n > 0), default=math.inf)


def tune_memory() -> None:
    """Change defaults that do not suit batches whose shape always changes.

    They last as long as the process, so only seqtrain's own commands call this.
    """
    # CUDA's allocator would keep blocks of sizes that never come again.
    if "PYTORCH_ALLOC_CONF" not in os.environ:
        os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    # oneDNN would keep a thousand kernels for shapes that never come again.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "96")
    # glibc would return freed tensors to Linux, which has to zero them for each reuse.
    # Under a tight limit it has to, or the heap leaves no room for a thread or a kernel.
    trim_threshold = -1
    mmap_threshold = -3
    tight = unmapped_bytes() < _TIGHT
    with suppress(AttributeError, OSError, TypeError):  # other C libraries
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 1 << (22 if tight else 30))
        mallopt(mmap_threshold, 1 << (18 if tight else 25))
