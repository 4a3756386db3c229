"""Three processes that serve as the ranks of one run after another, each with its own clock."""

import contextlib
import hashlib
import itertools
import multiprocessing
import os
import signal
import tempfile
import types
from concurrent import futures
from dataclasses import asdict
from unittest import mock

import torch
import torch._dynamo

from seqtrain.distributed.failures import lost_contact
from seqtrain.distributed.launcher import STORE_VARIABLE
from seqtrain.distributed.shards import whole
from seqtrain.engine import trainer
from seqtrain.errors import Interrupted
from tests.options.workshop import train
from tests.support import traced_only

INTERRUPTED_AFTER = 3  # one update after a save
_SECONDS = 900  # tracing on three ranks takes minutes on a busy machine


class Ranks:
    def __init__(self):
        self._workers = {}  # by their process ids

    def close(self):
        """A rank that is training would outlive SIGTERM."""
        while self._workers:
            process_id, worker = self._workers.popitem()
            with contextlib.suppress(ProcessLookupError):
                os.kill(process_id, signal.SIGKILL)
            worker.shutdown()

    def train(self, arguments, ranks, interruption="no"):
        """Return what each rank has held after each update."""
        while len(self._workers) < ranks:
            worker = futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._workers[worker.submit(os.getpid).result()] = worker
        with tempfile.TemporaryDirectory() as folder:
            shared = {**os.environ, "WORLD_SIZE": str(ranks), STORE_VARIABLE: f"{folder}/store"}
            own = [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]
            environments = own if ranks > 1 else [dict(os.environ)]
            results = [
                worker.submit(_as_rank, arguments, environment, interruption)
                for worker, environment in zip(self._workers.values(), environments, strict=False)
            ]
            try:
                return _all_of(results)
            except BaseException:
                self.close()  # some may be waiting for the one that has failed
                raise


def _all_of(results):
    done, waiting = futures.wait(results, _SECONDS, futures.FIRST_EXCEPTION)
    if any(result.exception() for result in done):
        raise _cause(results)
    assert not waiting, "the ranks hang"
    return [result.result() for result in results]


def _cause(results):
    """When one rank fails, the others lose their connection to it."""
    done, _ = futures.wait(results, 5)
    return min(filter(None, (result.exception() for result in done)), key=lost_contact)


def _clock(rank):
    """Each rank's runs at another speed. It starts slowly, so that a warm-up takes some updates."""
    readings = ((1 + rank) * 0.02 * 1.3 ** min(n, 20) + n / 100 for n in itertools.count())
    steady = (now + max(0, n - 20) * (1 + rank) for n, now in enumerate(readings))
    return types.SimpleNamespace(monotonic=steady.__next__)


def _held(self, lr):
    weights = hashlib.sha256()
    for parameter in self.replica.task.parameters():
        weights.update(whole(parameter.detach()).float().numpy().tobytes())
    state = asdict(self.state)
    del state["metrics_bytes"]  # only rank 0 writes that file
    return {**state, "lr": lr, "weights": weights.hexdigest()}


def _as_rank(arguments, environment, interruption):
    rank, held, update = int(environment.get("RANK", 0)), [], trainer.Trainer._update
    last_rank = int(environment["WORLD_SIZE"]) - 1 if "RANK" in environment else 0

    def watched(self):
        if interruption == "crash" and self.state.update == INTERRUPTED_AFTER:
            raise Interrupted(signal.SIGKILL)
        outcome, lr = update(self)
        held.append(_held(self, lr))
        if interruption == "signal" and (self.state.update, rank) == (INTERRUPTED_AFTER, last_rank):
            signal.raise_signal(signal.SIGTERM)
        return outcome, lr

    torch.compiler.reset()
    with (
        mock.patch.dict(os.environ, environment, clear=True),
        mock.patch.object(trainer, "time", _clock(rank)),
        mock.patch.object(trainer.Trainer, "_update", watched),
        # Tracing is where other features meet compilation. Generating code would take minutes.
        mock.patch.object(torch, "compile", traced_only),
        contextlib.suppress(Interrupted),
    ):
        train(arguments)
    return held
