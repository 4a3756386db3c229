"""`run.profile`: a trace of a few updates, for Perfetto or chrome://tracing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import profiler

from seqtrain.distributed.group import Parallel
from seqtrain.progress import log

_UPDATES = 3


@contextmanager
def profiling(folder: Path, parallel: Parallel, update: int) -> Iterator[Callable[[], None]]:
    """Yield what to call after each update. The trace begins two updates after this one."""
    path = folder / f"update-{update + 3}.rank-{parallel.rank}.json"

    def write(trace: profiler.profile) -> None:
        folder.mkdir(exist_ok=True)
        trace.export_chrome_trace(str(path))
        log.info("the profile is in %s", path)

    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it reports its every start and stop
    plan = profiler.schedule(wait=1, warmup=1, active=_UPDATES, repeat=1)
    with profiler.profile(schedule=plan, on_trace_ready=write) as trace:
        yield trace.step
    if not path.exists():
        log.warning("run.profile: the run has ended before update %d, its first", update + 3)
