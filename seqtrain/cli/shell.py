"""What every command and tool shares: arguments, signals, error messages and exit status."""

import argparse
import errno
import io
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from seqtrain.distributed.signals import interrupt, on_stop_signals
from seqtrain.errors import Interrupted, RunError, UserError
from seqtrain.progress import console, printable
from seqtrain.store.files import DISK_FULL

_USERS_FAULT = (
    errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.EROFS, errno.EEXIST,
    errno.ENAMETOOLONG, errno.EPERM, errno.ELOOP, errno.ENOTEMPTY, errno.EBUSY,
)  # fmt: skip

_ADVICE = {
    errno.EBADF: "stdin or stdout is closed. Leave it open, or give --input and --output.",
    errno.EMFILE: "too many open files: each corpus takes four. Raise the limit with ulimit -n.",
}


class _Once(argparse.Action):
    """argparse would let the last of several values win, and drop the others without a word."""

    def __call__(self, parser: Any, options: Any, value: Any, flag: str | None = None) -> None:
        if flag and getattr(options, self.dest) not in (self.default, value):
            parser.error(f"give {flag} only once")
        setattr(options, self.dest, value)


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")

    def add_trust(self) -> None:
        self.add_argument("--trust", action="store_true", help="run the classes that RUN names")


def _hold_closed_streams() -> None:
    """Keep files from taking the number of a closed stream, and with it whatever is printed.

    stdin and stdout are opened the wrong way round, so that using them is an error.
    """
    streams = {
        "stdin": ("r", os.O_WRONLY),
        "stdout": ("w", os.O_RDONLY),
        "stderr": ("w", os.O_WRONLY),
    }
    for name, (mode, access) in streams.items():
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, access)  # the lowest free one
            os.set_inheritable(descriptor, True)
            setattr(sys, name, open(descriptor, mode))  # noqa: SIM115


def run_command(command: Callable[[], None]) -> int:
    """Run a command, and return its exit status."""
    _hold_closed_streams()
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with console(os.environ.get("RANK", "0") == "0"), on_stop_signals(interrupt):
            command()
            sys.stdout.flush()
    except UserError as error:
        return _fail(f"error: {error}", 2)
    except RunError as error:
        return _fail(f"error: {error}", 1)
    except Interrupted as stop:
        return _fail(str(stop), 128 + stop.number)
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except OSError as error:
        if error.errno in _ADVICE:
            return _fail(f"error: {_ADVICE[error.errno]}", 2)
        if error.errno not in (*_USERS_FAULT, *DISK_FULL):
            raise
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"error: {place}{error.strerror}.", 2 if error.errno in _USERS_FAULT else 1)
    finally:
        _discard_unwritable_output()
    return 0


def _discard_unwritable_output() -> None:
    """Python flushes at exit, where a failure would replace the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _fail(message: str, status: int) -> int:
    with suppress(OSError):
        print(printable(message), file=sys.stderr)
    return status
