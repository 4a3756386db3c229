"""A run's train.log, which also has the error that has ended the run."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from seqtrain.errors import Interrupted, RunError, UserError
from seqtrain.progress import Formatter, handling
from seqtrain.store.run_folder import RunFolder


def _handler(folder: RunFolder) -> logging.Handler:
    handler = logging.FileHandler(folder / "train.log", encoding="utf-8")
    handler.setFormatter(Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    handler.handleError = lambda record: None  # type: ignore[method-assign]  # saves report a full disk
    return handler


@contextmanager
def log_file(folder: RunFolder) -> Iterator[logging.Handler]:
    handler = _handler(folder)
    with handling(handler):
        yield handler


@contextmanager
def recording_errors(folder: RunFolder, prefix: str = "") -> Iterator[None]:
    """The error goes to the file alone. Showing it is left to whoever catches it."""
    try:
        yield
    except (Exception, Interrupted) as error:
        is_known = isinstance(error, UserError | RunError | Interrupted)
        text = str(error) if is_known else traceback.format_exc().rstrip()
        level = logging.INFO if isinstance(error, Interrupted) else logging.ERROR
        record = logging.LogRecord("seqtrain", level, "", 0, prefix + text, None, None)
        with suppress(OSError):
            handler = _handler(folder)
            handler.handle(record)
            handler.close()
        raise
