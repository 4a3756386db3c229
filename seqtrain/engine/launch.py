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
from dataclasses import asdict, dataclass
from pathlib import Path

from seqtrain.engine.signals import on_stop_signals
from seqtrain.errors import Interrupted, RunError, UserError
from seqtrain.progress import log

STORE_VARIABLE = "SEQTRAIN_RENDEZVOUS"
_REPORT_VARIABLE = "SEQTRAIN_FAILURE_FILE"
_GRACE_SECONDS = 3.0  # for the other ranks to say why they stop, before they are killed


@dataclass(frozen=True)
class Failure:
    kind: str  # user, run, signal, smaller, crash, or lost: merely cut off from another rank
    message: str


def report_failure(failure: Failure) -> None:
    """Tell the launcher, from a rank, why the rank is about to exit."""
    with suppress(OSError):
        Path(os.environ[_REPORT_VARIABLE]).write_text(json.dumps(asdict(failure)))


def die_with_launcher() -> None:
    """A rank's stdin is a pipe that closes when the launcher dies, even by SIGKILL."""

    def watch() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def launch(command: Sequence[str], ranks: int, max_restarts: int, advice: str) -> None:
    """Run `command` once for each rank. `advice` ends the message if the restarts run out."""
    restarts = 0
    while failure := _Attempt(command, ranks).wait():
        if failure.kind == "signal":
            raise Interrupted(int(failure.message))
        if failure.kind in ("user", "run"):
            raise (UserError if failure.kind == "user" else RunError)(failure.message)
        if failure.kind == "smaller":  # halving ends by itself, so it does not count
            log.info("%s", failure.message)
            continue
        if restarts == max_restarts:
            raise RunError(f"{failure.message}. Giving up after {restarts} restarts. {advice}")
        restarts += 1
        log.warning(
            "%s. Restarting from the last checkpoint (%d of %d).",
            failure.message, restarts, max_restarts,
        )  # fmt: skip


class _Attempt:
    def __init__(self, command: Sequence[str], ranks: int) -> None:
        self.command, self.ranks = command, ranks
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
            return Failure("signal", str(self.signal)) if self.signal else _cause(codes, Path(name))

    def _start(self, rank: int, folder: Path) -> subprocess.Popen[bytes]:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        environment = {
            "OMP_NUM_THREADS": str(max(1, cores // self.ranks)),
            "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
            **os.environ,
            **dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)),
            **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(self.ranks)),
            "PYTHONPATH": os.pathsep.join(sys.path),  # the user's own models import as they do here
            STORE_VARIABLE: (folder / "store").as_uri(),
            _REPORT_VARIABLE: str(folder / str(rank)),
        }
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
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
            time.sleep(0.05)


def _cause(codes: list[int | None], folder: Path) -> Failure:
    """Name the rank that failed first, not those that only lost touch with it."""
    reports = {}
    for rank in range(len(codes)):
        with suppress(OSError, ValueError):
            reports[rank] = Failure(**json.loads((folder / str(rank)).read_text()))
    for rank, failure in reports.items():
        if failure.kind == "crash":
            return Failure("crash", f"rank {rank} failed with {failure.message}")
        if failure.kind != "lost":
            return failure
    for rank, code in enumerate(codes):
        if code and rank not in reports:
            how = (
                f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            )
            hint = " (Linux does that when memory runs out)" if code == -signal.SIGKILL else ""
            return Failure("crash", f"rank {rank} {how}{hint}")
    stalled = ", ".join(str(rank) for rank, code in enumerate(codes) if code is None) or "unknown"
    return Failure("crash", f"rank {stalled} stalled for longer than parallel.timeout_minutes")
