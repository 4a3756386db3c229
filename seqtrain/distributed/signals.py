"""Turn the signals that ask a run to stop into something that it can act on."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from seqtrain.errors import Interrupted


def _stop_signals() -> list[signal.Signals]:
    """SIGHUP, which comes when the terminal closes, stays ignored under nohup."""
    names = ["SIGINT", "SIGTERM", "SIGUSR1"]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        names.append("SIGHUP")
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


@contextmanager
def on_stop_signals(handle: Callable[[int], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {s: signal.signal(s, lambda number, _: handle(number)) for s in _stop_signals()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def interrupt(number: int) -> None:
    raise Interrupted(number)


class StopRequest:
    """Remembers a signal until the ranks can stop together."""

    def __init__(self) -> None:
        self.number = 0

    def receive(self, number: int) -> None:
        self.number = self.number or number

    def check(self) -> None:
        if self.number:
            interrupt(self.number)
