"""Start one process for each device, pass signals on, and start them again if one dies."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from seqtrain.distributed.config import ParallelConfig
from seqtrain.distributed.devices import Hardware, usable_cores
from seqtrain.distributed.signals import on_stop_signals
from seqtrain.errors import Interrupted, RunError, UserError
from seqtrain.progress import log

STORE_VARIABLE = "SEQTRAIN_RENDEZVOUS"
_REPORT_VARIABLE = "SEQTRAIN_FAILURE_FILE"
_GRACE_SECONDS = 3.0  # for the other ranks to say why they stop, before they are killed
_GRACE_AFTER_SIGNAL = 60.0  # all ranks stop, and rank 0 still has to close its loggers


@dataclass(frozen=True)
class Failure:
    """Why a rank has ended.

    Attributes:
        kind: `user`, `run` and `signal` stand for those errors. A `bug` would come again after a
            restart, and a `crash` may not. `smaller` asks for a restart with smaller batches, and
            `lost` says only that the rank is cut off from another.
    """

    kind: Literal["user", "run", "signal", "bug", "crash", "smaller", "lost"]
    message: str
    traceback: str = ""


def report_failure(failure: Failure) -> None:
    """Tell the launcher, from a rank, why the rank is about to exit."""
    with suppress(OSError):
        Path(os.environ[_REPORT_VARIABLE]).write_text(json.dumps(asdict(failure)))


def heartbeat() -> None:
    """Tell the launcher that this rank has just heard from all others."""
    if path := os.environ.get(_REPORT_VARIABLE):
        with suppress(OSError):
            Path(path).touch()


def die_with_launcher() -> None:
    """A rank's stdin is a pipe that closes when the launcher dies, even by SIGKILL."""

    def watch() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def launch(
    command: Sequence[str], hardware: Hardware, options: ParallelConfig, advice: str
) -> None:
    """Run `command` once for each rank. `advice` ends the message if the restarts run out."""
    restarts = 0
    max_restarts = options.max_restarts
    while failure := _Attempt(command, hardware, 60 * options.timeout_minutes).wait():
        if failure.kind == "signal":
            raise Interrupted(int(failure.message))
        if failure.kind in ("user", "run"):
            raise (UserError if failure.kind == "user" else RunError)(failure.message)
        if failure.kind == "bug":
            raise RunError(f"{failure.message}. {advice}\n{failure.traceback.rstrip()}")
        if failure.kind == "smaller":  # halving ends by itself, so it does not count
            log.info("%s", failure.message)
            continue
        if failure.traceback:
            log.warning("%s", failure.traceback.rstrip())
        if restarts == max_restarts:
            raise RunError(f"{failure.message}. Giving up after {restarts} restarts. {advice}")
        restarts += 1
        log.warning(
            "%s. Restarting from the last checkpoint (%d of %d).",
            failure.message, restarts, max_restarts,
        )  # fmt: skip


class _Attempt:
    def __init__(self, command: Sequence[str], hardware: Hardware, timeout: float) -> None:
        self.command = command
        self.timeout = timeout
        self.ranks = hardware.ranks
        self.gpus = hardware.gpus
        self.processes: list[subprocess.Popen[bytes]] = []
        self.signal = 0

    def wait(self) -> Failure | None:
        with (
            tempfile.TemporaryDirectory(prefix="seqtrain-") as name,
            on_stop_signals(self._pass_on),
        ):
            try:
                for rank in range(self.ranks):
                    self.processes.append(self._start(rank, Path(name)))
                codes = self._exit_codes()
            finally:
                for process in self.processes:
                    process.kill()
                    process.communicate()
            if codes == [0] * self.ranks:
                return None
            if self.signal:
                return Failure("signal", str(self.signal))
            return first_cause(codes, Path(name), self.timeout)

    def _start(self, rank: int, folder: Path) -> subprocess.Popen[bytes]:
        cores = usable_cores()
        environment = {
            "OMP_NUM_THREADS": str(max(1, cores // self.ranks)),
            **os.environ,
            **dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)),
            **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(self.ranks)),
            "PYTHONPATH": os.pathsep.join(sys.path),  # the user's own models import as they do here
            "MASTER_ADDR": "127.0.0.1",
            STORE_VARIABLE: str(folder / "store"),
            _REPORT_VARIABLE: str(folder / str(rank)),
        }
        if self.gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(self.gpus)
        # In a session of its own, a rank gets Ctrl-C once, from the launcher.
        return subprocess.Popen(
            self.command, env=environment, stdin=subprocess.PIPE, start_new_session=True
        )

    def _pass_on(self, number: int) -> None:
        if self.signal == number == signal.SIGINT:
            raise Interrupted(number)
        self.signal = number
        for process in self.processes:
            process.send_signal(number)

    def _exit_codes(self) -> list[int | None]:
        deadline = float("inf")
        while True:
            codes = [process.poll() for process in self.processes]
            if None not in codes or time.monotonic() > deadline:
                return codes
            if any(codes):
                grace = _GRACE_AFTER_SIGNAL if self.signal else _GRACE_SECONDS
                deadline = min(deadline, time.monotonic() + grace)
            time.sleep(0.05)


def first_cause(codes: list[int | None], folder: Path, timeout: float) -> Failure:
    """Name the rank that failed first, not those that only lost touch with it."""
    reports = {}
    for rank, code in enumerate(codes):
        report = folder / str(rank)
        with suppress(OSError, ValueError):
            if code == -signal.SIGABRT and time.time() - report.stat().st_mtime >= timeout:
                reports[rank] = Failure("lost", "NCCL's watchdog ended a rank that was waiting")
            else:
                reports[rank] = Failure(**json.loads(report.read_text()))
    for rank, failure in reports.items():
        if failure.kind in ("bug", "crash"):
            return replace(failure, message=f"rank {rank} failed with {failure.message}")
        if failure.kind != "lost":
            return failure
    for rank, code in enumerate(codes):
        if code and rank not in reports:
            how = (
                f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            )
            hint = " (Linux does that when memory runs out)" if code == -signal.SIGKILL else ""
            return Failure("crash", f"rank {rank} {how}{hint}")
    stalled = ", ".join(str(rank) for rank, code in enumerate(codes) if code is None)
    if not stalled:
        return Failure("crash", f"the ranks lost touch: {next(iter(reports.values())).message}")
    return Failure("crash", f"rank {stalled} stalled for longer than parallel.timeout_minutes")
