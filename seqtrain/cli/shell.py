"""What every command and tool shares: arguments, signals, error messages and exit status."""

import argparse
import errno
import io
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from seqtrain.distributed.signals import interrupt, on_stop_signals
from seqtrain.errors import Interrupted, RunError, UserError
from seqtrain.progress import console, printable

_USERS_FAULT = (
    errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.EROFS, errno.EEXIST,
    errno.ENAMETOOLONG,
)  # fmt: skip


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")

    def add_trust(self) -> None:
        self.add_argument("--trust", action="store_true", help="run the classes that RUN names")


def run_command(command: Callable[[], None]) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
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
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return 128 + signal.SIGPIPE
    except OSError as error:
        if error.errno not in (*_USERS_FAULT, errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"error: {place}{error.strerror}.", 2 if error.errno in _USERS_FAULT else 1)
    return 0


def _fail(message: str, status: int) -> int:
    with suppress(OSError):
        print(printable(message), file=sys.stderr)
    return status
