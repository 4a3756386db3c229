"""Run a logger on a thread of its own, so that a slow or dead server never holds up training."""

import queue
import threading
import time
from collections.abc import Callable, Mapping
from operator import methodcaller

from seqtrain.engine.loggers.logger import Ending, Logger, MetricsRow, surviving
from seqtrain.progress import Progress, log

Call = Callable[[Logger], None]
_PATIENCE_SECONDS = 10.0
_PAUSES = (1, 4, 15, 60, 120)  # seconds between attempts


class Background(Logger):
    """Records wait in a queue. One that fails is tried again for some minutes, then left out."""

    def __init__(self, name: str, make: Callable[[], Logger]) -> None:
        self._name = name
        self._make = make
        self._logger: Logger | None = None
        self._calls: queue.SimpleQueue[Call | None] = queue.SimpleQueue()  # None ends it
        self._last_success = time.monotonic()
        self._closing = threading.Event()
        self._abandoned = threading.Event()
        self._calls.put(methodcaller("flush"))  # which opens the logger at once
        self._thread = _started(self._work)

    def _work(self) -> None:
        while (call := self._calls.get()) and not self._abandoned.is_set():
            for pause in (*_PAUSES, 0):
                if self._try(call) or self._closing.wait(pause):
                    break

    def _try(self, call: Call) -> bool:
        with surviving(self._name):
            self._logger = self._logger or self._make()
            call(self._logger)
            self._last_success = time.monotonic()
            return True
        return False

    def row(self, row: MetricsRow) -> None:
        self._calls.put(methodcaller("row", row))

    def samples(self, label: str, update: int, samples: list[dict[str, str]]) -> None:
        self._calls.put(methodcaller("samples", label, update, samples))

    def best(self, update: int, metrics: Mapping[str, float]) -> None:
        self._calls.put(methodcaller("best", update, metrics))

    def close(self, ending: Ending) -> None:
        """Wait for as long as the server takes records. A signal leaves only a little time."""
        self._calls.put(None)
        self._closing.set()
        self._last_success = began = time.monotonic()
        with Progress(f"sending to {self._name}"):
            while self._thread.is_alive():
                since = began if ending is Ending.INTERRUPTED else self._last_success
                if time.monotonic() - since > _PATIENCE_SECONDS:
                    self._abandon()
                    break
                self._thread.join(0.1)
            # The first thread may be stuck for minutes, in a request that is being repeated.
            if self._logger:
                _started(lambda: self._try(methodcaller("close", ending))).join(_PATIENCE_SECONDS)

    def _abandon(self) -> None:
        self._abandoned.set()
        log.warning(
            "the %s logger does not answer, so it lacks %s. Check its server. metrics.jsonl has "
            "all records.",
            self._name,
            "the last records" if self._logger else "this run",
        )


def _started(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
