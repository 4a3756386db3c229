"""Show signs of life: the log, and a bar or plain lines for whatever takes time."""

import logging
import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, ClassVar, Self

from tqdm import tqdm

log = logging.getLogger("seqtrain")
log.addHandler(logging.NullHandler())

HEARTBEAT_SECONDS = 15.0
TRAINING = "training"  # the label of the one long phase
_warned: set[str] = set()
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters, so that users' text cannot steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        record.message = prefix + printable(record.message)
        return super().formatMessage(record)


class Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed terminal must not end a run
            tqdm.write(self.format(record), file=sys.stderr)


@contextmanager
def handling(handler: logging.Handler) -> Iterator[None]:
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()


class _ToApplication(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if log.parent and log.parent.hasHandlers():
            log.parent.callHandlers(record)


@contextmanager
def recording() -> Iterator[None]:
    """Let seqtrain's own handlers have every line. The application gets those that it asks for."""
    level, propagate = log.level, log.propagate
    forward = _ToApplication(log.getEffectiveLevel()) if propagate else logging.NullHandler()
    log.setLevel(min(logging.INFO, log.getEffectiveLevel()))
    log.propagate = False
    _warned.clear()
    try:
        with handling(forward):
            yield
    finally:
        log.setLevel(level)
        log.propagate = propagate


@contextmanager
def console(shown: bool = True) -> Iterator[None]:
    """Record the log, and maybe show it and the progress on stderr."""
    handler = Console() if shown else logging.NullHandler()
    handler.setFormatter(Formatter())
    with recording(), handling(handler):
        yield


class _AsWarnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warnings.warn_explicit(
            printable(record.getMessage()), UserWarning, "seqtrain", 0, "seqtrain"
        )


class _TrainingBar(logging.NullHandler):
    """While the log has this, training shows a bar although the log is not shown."""


@contextmanager
def quietly_but_for_warnings(with_bar: bool = False) -> Iterator[None]:
    """Record the log, and turn its warnings into Python's."""
    bar = _TrainingBar() if with_bar else logging.NullHandler()
    with recording(), handling(_AsWarnings(logging.WARNING)), handling(bar):
        yield


def is_watched() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def has_training_bar() -> bool:
    return any(isinstance(handler, _TrainingBar) for handler in log.handlers)


def warn_once(message: str, topic: str | None = None) -> None:
    """For what would otherwise be said at every update or validation of a command.

    Of the messages with one `topic`, only the first is given.
    """
    if (topic or message) not in _warned:
        _warned.add(topic or message)
        log.warning("%s", message)


@contextmanager
def without_warnings() -> Iterator[None]:
    """For work that will be done again, and gives its warnings then."""

    def is_no_warning(record: logging.LogRecord) -> bool:
        return record.levelno != logging.WARNING

    warned = set(_warned)
    log.addFilter(is_no_warning)
    try:
        yield
    finally:
        log.removeFilter(is_no_warning)
        _warned.intersection_update(warned)


def has_console() -> bool:
    return any(isinstance(handler, Console) for handler in log.handlers)


class Progress:
    """One phase of work. A thread reports on it, so a long library call is not silence."""

    _open: ClassVar[list["Progress"]] = []

    def __init__(self, label: str, total: float | None = None, unit: str = "", done: float = 0):
        self.label = label
        self.total = total
        self.unit = unit
        self.done = done
        self.note = ""
        self._first = done
        self._started = time.monotonic()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._report, daemon=True)

    def __enter__(self) -> Self:
        self._open.append(self)
        with suppress(RuntimeError):  # no memory for a thread must not end a run
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()
        self._open.remove(self)

    def advance(self, amount: float = 1) -> None:
        self.done += amount

    def describe(self) -> str:
        elapsed = time.monotonic() - self._started
        parts = [self.note] if self.note else []
        if self.unit:
            parts.append(f"{self.done:,.0f} {self.unit}")
        parts.append(f"{tqdm.format_interval(elapsed)} so far")
        if self.total and self.done > self._first:
            left = elapsed * max(0, self.total - self.done) / (self.done - self._first)
            parts.append(f"{tqdm.format_interval(left)} left")
        return ", ".join(parts)

    def _report(self) -> None:
        with suppress(OSError):  # the terminal has closed
            self._report_until_closed()

    def _report_until_closed(self) -> None:
        on_terminal = has_console() and sys.stderr.isatty()
        stays = self.label == TRAINING and has_training_bar()
        bar: Any = self._draw(None) if stays else None
        while not self._closed.wait(0.5 if on_terminal or stays else HEARTBEAT_SECONDS):
            if on_terminal or stays:
                bar = self._draw(bar)
            elif self._is_reported():
                share = f"{min(1, self.done / self.total):.0%}, " if self.total else ""
                log.info("%s: %s%s", self.label, share, self.describe())
        if bar is not None:
            self._draw(bar).leave = stays
            bar.close()

    def _is_reported(self) -> bool:
        """An inner phase speaks for the outer one once it is old enough to speak at all."""
        now = time.monotonic()
        due = [phase for phase in self._open if now - phase._started >= HEARTBEAT_SECONDS]
        return due[-1:] == [self]

    def _draw(self, bar: Any) -> Any:
        if bar is None:
            layout = " {percentage:3.0f}% |{bar}| {desc}" if self.total else ": {desc}"
            label = printable(self.label).replace("{", "{{").replace("}", "}}")
            # `docker run -t` may give a terminal a size of 0.
            sized = sys.stderr.isatty() and all(os.get_terminal_size(sys.stderr.fileno()))
            size: Any = {"dynamic_ncols": True} if sized else {"ncols": 100, "nrows": 24}
            bar = tqdm(total=self.total, leave=False, bar_format=label + layout, **size)
        bar.n = min(self.done, self.total or self.done)
        bar.set_description_str(self.describe())
        return bar
