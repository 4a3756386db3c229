"""The ranks of a run and all that passes between them.

A collective returns only when every rank has called it, so all ranks have to call the same ones
in the same order. Two rules keep that true. Decisions are taken from values that all ranks share,
and work that can fail on one rank alone goes inside `sync_errors`, which spreads the failure.

Tensors on the device travel through the default group, which is NCCL on GPUs. Numbers and Python
objects travel through gloo groups, so that agreeing on something never waits for a GPU.
"""

import atexit
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from seqtrain.distributed.failures import OutOfMemory
from seqtrain.distributed.interface import gloo_interface
from seqtrain.distributed.launcher import heartbeat
from seqtrain.distributed.rendezvous import meet, open_store, restarting_in_place
from seqtrain.errors import RunError, UserError, is_out_of_memory

T = TypeVar("T")
_KNOWN_ERRORS = (UserError, RunError, KeyboardInterrupt)
_EXIT_SECONDS = 15


class Parallel:
    """One rank's view of the group. With one rank there is no group, and nothing is sent."""

    def __init__(self, device: torch.device, rank: int = 0, world_size: int = 1) -> None:
        self.device = device
        self.rank = rank
        self.world_size = world_size
        self._store: Any = None
        self._hosts: Any = None
        self._finish_serving: Callable[[], None] = lambda: None
        self._patient_hosts: Any = None  # for reading data, which may take any time

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @classmethod
    @contextmanager
    def join(cls, device_type: str, timeout_minutes: float) -> Iterator["Parallel"]:
        """Join the ranks that seqtrain's launcher or torchrun has started."""
        rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        device = torch.device("cpu")
        if device_type == "cuda":
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", rank)))
            torch.cuda.set_device(device)
        parallel = cls(device, rank, world_size)
        if world_size == 1:
            yield parallel
            return
        timeout = timedelta(minutes=timeout_minutes)
        patience = max(timeout, timedelta(minutes=5))  # ranks can be slow to start
        parallel._store = open_store(rank, world_size, patience)
        attempt = meet(parallel._store, rank, world_size, patience)
        if dist.is_initialized():  # by a job that has failed. All ranks are here now
            _end_group(device)
        with gloo_interface(attempt, rank, world_size):
            parallel._connect(attempt, timeout)
            try:
                with restarting_in_place(parallel._store, attempt):
                    yield parallel
            except BaseException as error:
                _leave_after(error, device)
                raise
        dist.destroy_process_group()

    def _connect(self, store: Any, timeout: timedelta) -> None:
        on_gpu = self.device.type == "cuda"
        excepthook = sys.excepthook
        dist.init_process_group(
            "nccl" if on_gpu else "gloo",
            store=store,
            rank=self.rank,
            world_size=self.world_size,
            timeout=timeout,
            device_id=self.device if on_gpu else None,
        )
        sys.excepthook = excepthook
        self._hosts = dist.new_group(backend="gloo", timeout=timeout)
        self._patient_hosts = dist.new_group(backend="gloo", timeout=timedelta(days=7))
        # NCCL takes its buffers at first use, and from outside torch's cache. That has to happen
        # before the model and its batches have filled the card.
        self.start_sum(torch.zeros(1 << 20, device=self.device)).wait()
        self.gather_rows(torch.zeros(1 << 16, device=self.device))

    def remember(self, name: str, value: str) -> str:
        """Return the first value that this torchrun job has given under `name`, across restarts."""
        if self._store is None:
            return value
        return str(self._store.compare_set(f"remembered/{name}", "", value).decode())

    def sum(self, values: Mapping[str, float]) -> dict[str, float]:
        """Add up values over the ranks, all of which give the same keys."""
        if self.world_size == 1:
            return dict(values)
        self._finish_serving()
        totals = torch.tensor(list(values.values()), dtype=torch.float64)
        dist.all_reduce(totals, group=self._hosts)
        heartbeat()
        return dict(zip(values, totals.tolist(), strict=True))

    def gather(self, value: T, patient: bool = False) -> list[T]:
        """Return every rank's value, on every rank."""
        values = [value] * self.world_size
        if self.world_size > 1:
            self._finish_serving()
            dist.all_gather_object(values, value, self._patient_hosts if patient else self._hosts)
            heartbeat()
        return values

    @contextmanager
    def serving(self, finish: Callable[[], None]) -> Iterator[None]:
        """For work in which ranks ask each other for things, through `exchange`.

        `finish` answers the others until none asks any more. It precedes every other collective.
        """
        self._finish_serving = finish
        try:
            yield
            finish()
        finally:
            self._finish_serving = lambda: None

    def exchange(self, number: int) -> list[int]:
        """Return every rank's number."""
        numbers = torch.zeros(self.world_size, dtype=torch.int64)
        numbers[self.rank] = number
        dist.all_reduce(numbers, group=self._hosts)
        heartbeat()
        return numbers.tolist()

    def of_main(self, value: T) -> T:
        """Return rank 0's value, on every rank."""
        return self.gather(value)[0]

    def gather_rows(self, rows: Tensor, lengths: Sequence[int] = ()) -> tuple[Tensor, int]:
        """Join tensors of different lengths. Also return where this rank's rows begin.

        Giving every rank's length saves a round of asking for them.
        """
        if self.world_size == 1:
            return rows, 0
        lengths = lengths or self.gather(len(rows))
        padded = rows.new_zeros(max(lengths), *rows.shape[1:])
        padded[: len(rows)] = rows
        parts = [torch.empty_like(padded) for _ in lengths]
        dist.all_gather(parts, padded)
        joined = torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])
        return joined, sum(lengths[: self.rank])

    def start_sum(self, tensor: Tensor) -> Any:
        """Begin to add up a tensor in place. The result has a `wait` method."""
        return dist.all_reduce(tensor, async_op=True)

    @torch.no_grad()
    def adopt_main(self, tensors: Sequence[Tensor]) -> float:
        """Give every rank rank 0's values. Return by how much they differed, relative to them.

        Only a checksum travels if they are equal already.
        """
        if self.world_size == 1 or len(set(self.gather(_checksum(tensors)))) == 1:
            return 0.0
        difference = size = 0.0
        for tensor in tensors:
            own = tensor.cpu()
            main = own.clone(memory_format=torch.contiguous_format)
            dist.broadcast(main, 0, group=self._hosts)
            difference += float((own.double() - main.double()).square().sum())
            size += float(main.double().square().sum())
            tensor.copy_(main)
        return float((self.sum({"difference": difference})["difference"] / (size or 1)) ** 0.5)

    @contextmanager
    def sync_errors(self, patient: bool = False) -> Iterator[None]:
        """If the block fails on one rank for a known reason, raise that error on all ranks.

        Do not call a collective inside the block: a rank that has failed would never join it.
        """
        failure: BaseException | None = None
        try:
            yield
        except _KNOWN_ERRORS as error:
            failure = error
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            failure = OutOfMemory()
        for known in self.gather(failure, patient):
            if known is not None:
                raise known


def _leave_after(error: BaseException, device: torch.device) -> None:
    """Ending an NCCL group waits for all ranks, and some may be stuck in a collective.

    So the group stays, and the error is reported at once. If the group then holds up the exit of
    the process, an alarm ends it.
    """
    if device.type == "cuda":
        atexit.register(signal.alarm, _EXIT_SECONDS)
    elif isinstance(error, _KNOWN_ERRORS):
        _end_group(device)


def _end_group(device: torch.device) -> None:
    if device.type == "cuda":
        atexit.unregister(signal.alarm)
        dist.distributed_c10d._abort_process_group()
    else:
        dist.destroy_process_group()


def _checksum(tensors: Sequence[Tensor]) -> tuple[int, ...]:
    """The sum of each tensor's bits, taken as integers, so that no change is too small."""
    integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    sums = [tensor.detach().view(integers[tensor.element_size()]).sum() for tensor in tensors]
    return tuple(torch.stack(sums).tolist())
