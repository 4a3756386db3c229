"""Group a stream of lines into windows without ever waiting for input that may not come."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

_WINDOW_ROWS = 2000
_WINDOW_CHARACTERS = 4_000_000
_PAUSE_SECONDS = 0.02


def windows(rows: Iterable[T], weight: Callable[[T], int]) -> Iterator[list[T]]:
    """A window ends when it is full or the input pauses, so typed lines are answered at once."""
    arrivals: queue.Queue[T | BaseException | None] = queue.Queue(maxsize=64)

    def read() -> None:
        try:
            for row in rows:
                arrivals.put(row)
            arrivals.put(None)
        except BaseException as error:
            arrivals.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        window: list[T] = []
        characters = 0
        with suppress(queue.Empty):
            while len(window) < _WINDOW_ROWS and characters < _WINDOW_CHARACTERS:
                item = arrivals.get(timeout=_PAUSE_SECONDS if window else None)
                if isinstance(item, BaseException):
                    raise item
                if item is None:
                    if window:
                        yield window
                    return
                window.append(item)
                characters += weight(item)
        yield window
