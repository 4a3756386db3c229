"""Turn the signals that ask a run to stop into something that it can act on."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from seqtrain.errors import Interrupted

STOP_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, n)]


@contextmanager
def on_stop_signals(handle: Callable[[int], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {s: signal.signal(s, lambda number, _: handle(number)) for s in STOP_SIGNALS}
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
