"""Run a program, and note when it prints each line and how much memory it takes."""

import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

SEQTRAIN = [sys.executable, "-m", "seqtrain"]


@dataclass
class Watched:
    lines: list[tuple[float, str]]  # seconds since the launch, and the text
    peak_mib: float  # resident, with mapped pages, over the program and its children


def watch(
    command: Sequence[object], until: Callable[[float, str], bool] = lambda *_: False
) -> Watched:
    """Let the program finish, or end it once `until` accepts a line."""
    started, result = time.monotonic(), Watched([], 0)
    process = psutil.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, "PYTHONUNBUFFERED": "1"},
    )

    def sample() -> None:
        while process.returncode is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                resident = sum(member.memory_info().rss for member in family) / 2**20
                result.peak_mib = max(result.peak_mib, resident)
            time.sleep(0.1)

    threading.Thread(target=sample, daemon=True).start()
    for line in process.stdout:
        result.lines.append((time.monotonic() - started, line))
        if until(*result.lines[-1]):
            for member in [*process.children(recursive=True), process]:
                member.kill()
            process.wait()
            return result
    if process.wait():
        sys.exit(f"{command} failed:\n" + "".join(line for _, line in result.lines[-30:]))
    return result


def spread(values: Sequence[float], digits: int = 0) -> str:
    """The median, with the lowest and the highest."""
    middle, low, high = (f"{f(values):,.{digits}f}" for f in (statistics.median, min, max))
    return f"{middle} ({low} to {high})"


def print_table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for cells in [head, ["---"] * len(head), *rows]:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
