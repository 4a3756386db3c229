"""The ranks of a run and all that passes between them. Nothing else uses torch.distributed."""

import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from seqtrain.engine.launch import STORE_VARIABLE
from seqtrain.engine.memory import OutOfMemory, is_out_of_memory
from seqtrain.errors import RunError, UserError

T = TypeVar("T")
_LOST = re.compile(r"Timed out|timeout|Connection (closed|reset)|Broken pipe|Socket closed", re.I)
_groups_joined = itertools.count()


def lost_contact(error: BaseException) -> bool:
    """Whether an error says no more than that another rank has died or stalled."""
    return isinstance(error, RuntimeError) and bool(_LOST.search(str(error)))


class Parallel:
    """With one rank there is no process group, and every method is trivial."""

    def __init__(self, device: torch.device, rank: int = 0, size: int = 1) -> None:
        self.device, self.rank, self.size = device, rank, size
        # Both are on gloo, so that agreeing on something never waits for a GPU.
        self._hosts: Any = None
        self._patient_hosts: Any = None  # for reading data, which may take any time

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @classmethod
    @contextmanager
    def join(cls, device_type: str, timeout_minutes: float) -> Iterator["Parallel"]:
        """Join the ranks that seqtrain's launcher or torchrun has started."""
        rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        device = torch.device("cpu")
        if device_type == "cuda":
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", rank)))
            torch.cuda.set_device(device)
        if size == 1:
            yield cls(device)
            return
        timeout = timedelta(minutes=timeout_minutes)
        patience = max(timeout, timedelta(minutes=5))  # ranks can be slow to start
        address = os.environ.get(STORE_VARIABLE, "env://")
        store, _, _ = next(dist.rendezvous(address, rank, size, timeout=patience))
        # torchrun keeps one store across restarts, and across the jobs of a sweep.
        attempt = f"{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{next(_groups_joined)}"
        store = dist.PrefixStore(f"seqtrain/{attempt}", store)
        store.set(f"here/{rank}", "")
        store.wait([f"here/{other}" for other in range(size)], patience)
        backend = "nccl" if device_type == "cuda" else "gloo"
        excepthook = sys.excepthook
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)
        sys.excepthook = excepthook
        parallel = cls(device, rank, size)
        parallel._hosts = dist.new_group(backend="gloo", timeout=timeout)
        parallel._patient_hosts = dist.new_group(backend="gloo", timeout=timedelta(days=7))
        try:
            yield parallel
        except (UserError, KeyboardInterrupt):
            dist.destroy_process_group()
            raise
        dist.destroy_process_group()

    def sum(self, values: Mapping[str, float]) -> dict[str, float]:
        """Add up values over the ranks, all of which give the same keys."""
        if self.size == 1:
            return dict(values)
        totals = torch.tensor(list(values.values()), dtype=torch.float64)
        dist.all_reduce(totals, group=self._hosts)
        return dict(zip(values, totals.tolist(), strict=True))

    def gather(self, value: T, patient: bool = False) -> list[T]:
        """Return every rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self._patient_hosts if patient else self._hosts)
        return values

    def gather_rows(self, rows: Tensor) -> tuple[Tensor, int]:
        """Join tensors of different lengths. Also return where this rank's rows begin."""
        if self.size == 1:
            return rows, 0
        lengths = self.gather(len(rows))
        padded = rows.new_zeros(max(lengths), *rows.shape[1:])
        padded[: len(rows)] = rows
        parts = [torch.empty_like(padded) for _ in lengths]
        dist.all_gather(parts, padded)
        joined = torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])
        return joined, sum(lengths[: self.rank])

    def start_sum(self, tensor: Tensor) -> Any:
        """Begin to add up a tensor in place. The result has a `wait` method."""
        return dist.all_reduce(tensor, async_op=True)

    @contextmanager
    def together(self, patient: bool = False) -> Iterator[None]:
        """If the block fails on one rank for a known reason, it fails on all. It may not talk."""
        failure: BaseException | None = None
        try:
            yield
        except (UserError, RunError, KeyboardInterrupt) as error:
            failure = error
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            failure = OutOfMemory()
        for known in self.gather(failure, patient):
            if known is not None:
                raise known

    def shard(self, root: nn.Module, blocks: Iterable[nn.Module]) -> None:
        """Spread the parameters over the ranks with FSDP2. The root keeps those outside blocks."""
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh(self.device.type, (self.size,))
        for module in [*blocks, root]:
            fully_shard(module, mesh=mesh, reshard_after_forward=module is not root)


def local(tensor: Tensor) -> Tensor:
    """This rank's shard of a tensor, or all of it if it is not sharded."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def whole(tensor: Tensor) -> Tensor:
    """All of a tensor. If it is sharded, every rank has to ask."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def local_part(full: Tensor, like: Tensor) -> Tensor:
    """The rows of `full` that this rank holds of `like`."""
    if not hasattr(like, "device_mesh"):
        return full
    rows = -(-len(full) // like.device_mesh.size())
    return full[rows * like.device_mesh.get_local_rank() :][:rows]
