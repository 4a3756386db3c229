"""Give jobs that run side by side GPUs of their own."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from filelock import FileLock, Timeout

from seqtrain.distributed import devices
from seqtrain.distributed.devices import Hardware
from seqtrain.progress import Progress
from seqtrain.store.cache import cache_folder


@contextmanager
def own_gpus(hardware: Hardware, wanted: int | str) -> Iterator[Hardware]:
    """Wait until enough GPUs are free, and hold a lock on each. A killed job's locks go with it."""
    if hardware.device_type != "cuda":
        yield hardware
        return
    number = wanted if isinstance(wanted, int) else 1
    count = devices.visible_gpus()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = listed.split(",")[:count] if listed else [str(index) for index in range(count)]
    folder = cache_folder() / "gpus" / os.uname().nodename
    with ExitStack() as locks:
        with Progress("waiting for a free GPU"):
            while True:
                mine: list[str] = []
                for name in names:
                    with suppress(Timeout):
                        if len(mine) < number:
                            locks.enter_context(
                                FileLock(folder / name.replace("/", "-"), timeout=0)
                            )
                            mine.append(name)
                if len(mine) == number:
                    break
                locks.close()  # holding some while waiting for more could deadlock
                time.sleep(0.5 + os.getpid() % 100 / 200)
        yield replace(hardware, ranks=number, gpus=tuple(mine))
