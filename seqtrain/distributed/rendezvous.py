"""How the ranks of one attempt find each other in a store that outlives attempts.

torchrun keeps its store across restarts and across the jobs of a sweep, so it is full of stale
keys. Its restart count is no help, because each node counts for itself. Instead every rank says
hello with a random number, and rank 0 answers under that number with the name of this attempt.
No earlier attempt can have written that answer.
"""

import os
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NoReturn

import torch.distributed as dist

from seqtrain.distributed.failures import RestartSmaller, lost_contact
from seqtrain.distributed.launcher import STORE_VARIABLE
from seqtrain.progress import log

_POLL_SECONDS = 0.02
_LAST_ANSWER_SECONDS = 120  # TCP may wait this long to send again, once a link is back


def open_store(rank: int, world_size: int, timeout: timedelta) -> Any:
    if path := os.environ.get(STORE_VARIABLE):
        store: Any = dist.FileStore(path, world_size)
        store.set_timeout(timeout)
    else:
        store, _, _ = next(dist.rendezvous("env://", rank, world_size, timeout=timeout))
    return dist.PrefixStore("seqtrain", store)


def meet(store: Any, rank: int, world_size: int, timeout: timedelta) -> Any:
    """Wait for all ranks, and return a part of the store that no other attempt has used."""
    name = uuid.uuid4().hex
    if rank == 0:
        _answer(store, name, set(range(1, world_size)), timeout)
    else:
        store.set(f"hello/{rank}", name)
        name = store.get(f"answer/{name}").decode()
        store.set(f"{name}/here/{rank}", "")
    return dist.PrefixStore(name, store)


def _answer(store: Any, name: str, missing: set[int], timeout: timedelta) -> None:
    deadline = time.monotonic() + timeout.total_seconds()
    while missing:
        for rank in sorted(missing):
            if store.check([f"{name}/here/{rank}"]):
                missing.remove(rank)
            elif store.check([f"hello/{rank}"]):  # if it is stale, nobody reads the answer
                store.set(f"answer/{store.get(f'hello/{rank}').decode()}", name)
        if time.monotonic() > deadline:
            raise dist.DistStoreError(f"timed out waiting for the ranks {sorted(missing)} to start")
        time.sleep(_POLL_SECONDS)


@contextmanager
def restarting_in_place(store: Any, attempt: Any) -> Iterator[None]:
    """Under torchrun, answer `RestartSmaller` without using up one of `--max-restarts`.

    The rank that ran out of memory leaves a key in the store, and every rank runs its command
    again under the same process id. A thread watches for the key, because the other ranks are
    stuck in a collective.
    """
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":  # it would go with rank 0
        yield
        return
    ended = threading.Event()

    def watch() -> None:
        with suppress(dist.DistError):  # torchrun has gone
            while not ended.wait(1):
                if attempt.check(["restart"]):
                    _run_again()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    except RestartSmaller as restart:
        tried = f"restarted with/{restart.micro_tokens}"
        if store.compare_set(tried, "", _name(attempt)).decode() != _name(attempt):
            raise  # the last restart has not helped
        log.info("%s", restart)
        attempt.set("restart", "")
        _run_again()
    except Exception as error:
        if lost_contact(error) and attempt.check(["restart"]):
            _run_again()
        raise
    finally:
        ended.set()
        # A thread that comes back from torch while Python exits aborts the process.
        watcher.join(_LAST_ANSWER_SECONDS)


def _name(attempt: Any) -> str:
    return str(attempt.compare_set("name", "", uuid.uuid4().hex).decode())


def _run_again() -> NoReturn:
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
