"""The ways in which a command ends early without a traceback."""

import difflib
import importlib
import os
import re
import signal
from collections.abc import Iterable
from types import ModuleType

# Only torch's CUDA allocator has an error type. The libraries below it give a RuntimeError.
# oneDNN says "primitive descriptor" when it lacks a kernel, which is no matter of memory.
ONEDNN_BUILD_FAILED = re.compile("could not create a primitive(?! descriptor)")
_ALLOCATION_FAILED = re.compile(
    "DefaultCPUAllocator|std::bad_alloc|CUDA (driver )?(error: )?out of memory"
    r"|CU(BLAS|DNN)_STATUS_\w*ALLOC\w*_FAILED|Cannot allocate memory"
    f"|{ONEDNN_BUILD_FAILED.pattern}|could not execute a primitive"
)


class UserError(Exception):
    """The input or the config is wrong. The message names the place and the remedy."""


class InputTooLong(UserError):
    """`index` counts the inputs from 0, and `limit` is in tokens."""

    def __init__(self, place: str, index: int, limit: int) -> None:
        super().__init__(place, index, limit)  # so that it can be sent to other ranks
        self.place = place
        self.index = index
        self.limit = limit

    def __str__(self) -> str:
        return (
            f"{self.place}: longer than the limit of {self.limit} tokens. Raise "
            "decode.max_input_length if the model has the positions, or set "
            "decode.too_long=truncate."
        )


class RunError(Exception):
    """A run cannot go on for a known reason that is not the user's input."""


class Interrupted(KeyboardInterrupt):
    """A signal asked the program to stop."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number

    def __str__(self) -> str:
        return f"stopped by {signal.Signals(self.number).name}"


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":  # torch's
        return True
    return isinstance(error, RuntimeError) and bool(_ALLOCATION_FAILED.search(str(error)))


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or else all of them."""
    names = list(known)
    nearest = difflib.get_close_matches(wrong, names, n=1, cutoff=0.6)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(names)}."


def refuse_carriage_return(argument: str) -> None:
    """A script that was saved on Windows puts a CR at the end of each line's last argument."""
    if argument.endswith("\r") and not os.path.exists(argument.rpartition("=")[2]):
        raise UserError(
            f"{argument!r} ends in a carriage return. Save the script with Unix line ends (LF)."
        )


def install_hint(purpose: str, extra: str) -> UserError:
    return UserError(
        f"{purpose} needs the {extra} extra. In seqtrain's folder, run: pip install '.[{extra}]'"
    )


def import_extra(module: str, purpose: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise install_hint(purpose, extra) from None


def summary(error: BaseException) -> str:
    """Its type and its first line."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
