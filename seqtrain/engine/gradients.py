"""Compute the gradient of one update, the same for any ranks and any micro-batches."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqtrain.data.corpus import Corpus, Example
from seqtrain.data.plan import deal, micro_batches
from seqtrain.data.ragged import Array
from seqtrain.engine.memory import OutOfMemory, is_out_of_memory, release_memory
from seqtrain.engine.parallel import Parallel
from seqtrain.engine.replicas import Replica
from seqtrain.engine.state import Budgets
from seqtrain.errors import UserError
from seqtrain.nn.transfer import to_device
from seqtrain.progress import log


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


def too_large(corpus: Corpus, example: Example, key: str) -> UserError:
    return UserError(
        f"{corpus.origin(example.index)}: this example of {example.size:,} tokens does not fit in "
        f"memory even alone. Lower {key}, or use a smaller model."
    )


class RestartSmaller(Exception):
    """Memory ran out while other ranks wait for this one, so only a restart can go on."""

    def __init__(self, micro_tokens: int) -> None:
        super().__init__(f"out of memory; restarting with batch.micro_tokens={micro_tokens}")
        self.micro_tokens = micro_tokens


@dataclass(frozen=True)
class Work:
    """The examples of one update, and the seed of all that is random in it."""

    indices: Array
    seed: tuple[int, ...]


@dataclass(frozen=True)
class Outcome:
    """Totals over all ranks."""

    sums: dict[str, float]
    counts: dict[str, float]
    target_tokens: int
    grad_norm: float

    @property
    def finite(self) -> bool:
        return bool(np.isfinite([self.grad_norm, *self.sums.values()]).all())


@dataclass(frozen=True)
class _Share:
    key: tuple[tuple[int, ...], int]
    groups: list[list[Example]]
    batches: list[Any]


@dataclass
class _Update:
    """Implements `tasks.task.Update`."""

    owner: "Gradients"
    batches: Sequence[Any]
    real_batches: int
    counts: Mapping[str, float]
    loss_scale: float

    def forward(self, number: int) -> dict[str, Tensor]:
        with autocast(self.owner.parallel.device, self.owner.precision):
            return self.owner.replica.task(self.batches[number])

    def backward(self, number: int, loss: Tensor) -> None:
        weight = self.loss_scale if number < self.real_batches else 0.0
        self.owner.replica.backward(loss * weight, last=number == len(self.batches) - 1)

    def gather(self, rows: Tensor) -> tuple[Tensor, int]:
        return self.owner.parallel.gather_rows(rows)

    def together(self) -> AbstractContextManager[None]:
        return nullcontext() if self.owner.replica.sharded else self.owner.parallel.together()


class Gradients:
    def __init__(
        self,
        replica: Replica,
        corpus: Corpus,
        parallel: Parallel,
        budgets: Budgets,
        precision: torch.dtype = torch.float32,
    ) -> None:
        self.replica, self.corpus, self.parallel = replica, corpus, parallel
        self.budgets, self.precision = budgets, precision
        self._filler = corpus.examples([int(corpus.sizes.argmin())])
        self._prefetched: _Share | None = None
        self._tensors: list[Tensor] = []

    def compute(self, work: Work, loss_scale: float = 1.0, upcoming: Work | None = None) -> Outcome:
        """Leave the update's gradient in the model. If memory runs out, go again in pieces."""
        while True:
            share = self._share(work)
            try:
                return self._attempt(work, share, loss_scale, upcoming)
            except OutOfMemory as failure:
                cause = str(failure)  # empty if it was another rank
            self._shrink(share, cause)

    def scale(self, factor: float) -> None:
        if factor != 1:
            torch._foreach_mul_(self._tensors, factor)

    def _share(self, work: Work) -> _Share:
        key = work.seed, self.budgets.micro_tokens
        prefetched, self._prefetched = self._prefetched, None
        if prefetched and prefetched.key == key:
            return prefetched
        task, parallel = self.replica.task, self.parallel
        mine = deal(work.indices, self.corpus.sizes, parallel.size)[parallel.rank]
        examples = self.corpus.examples(mine, work.seed)
        cuts = micro_batches([e.size for e in examples], self.budgets.micro_tokens, task.padding)
        groups = [examples[cut] for cut in cuts]
        return _Share(key, groups, [to_device(task.collate(g), parallel.device) for g in groups])

    def _attempt(self, work: Work, share: _Share, scale: float, upcoming: Work | None) -> Outcome:
        replica, parallel, task = self.replica, self.parallel, self.replica.task
        examples = [example for group in share.groups for example in group]
        counts = parallel.sum(task.counts(examples))
        batches = list(share.batches)
        if replica.sharded:
            filler = to_device(task.collate(self._filler), parallel.device)
            batches += [filler] * (max(parallel.gather(len(batches))) - len(batches))

        self._seed(work)
        task.train()
        replica.begin()
        terms, cause = [], ""
        try:
            terms = task.backward(_Update(self, batches, len(share.batches), counts, scale))
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if replica.sharded:
                raise RestartSmaller(self._smaller_limit(share)) from None
            cause = repr(error)
        self._tensors = replica.finish()
        self.scale(1 / scale)
        # Added up in float64, since a long float32 sum drifts on a CPU.
        norms = torch._foreach_norm(self._tensors, dtype=torch.float64)
        measured = [torch.stack(norms).square().sum()]
        measured += [
            sum((t[name].double() for t in terms), measured[0].new_zeros(())) for name in counts
        ]
        if upcoming and not cause and parallel.device.type == "cuda":
            self._prefetched = self._share(upcoming)  # while the GPU is still busy

        square, *sums = torch.stack(measured).tolist()  # the update's one wait for the device
        totals = parallel.sum(
            {
                **{f"term {name}": value for name, value in zip(counts, sums, strict=True)},
                "square": square if replica.sharded or parallel.leads else 0.0,
                "tokens": task.target_tokens(examples),
                "failed": bool(cause),
            }
        )
        if totals["failed"]:
            raise OutOfMemory(cause)
        summed = {name: totals[f"term {name}"] for name in counts}
        return Outcome(summed, counts, int(totals["tokens"]), totals["square"] ** 0.5)

    def _seed(self, work: Work) -> None:
        seed = int(np.random.SeedSequence([*work.seed, self.parallel.rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.parallel.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _smaller_limit(self, share: _Share) -> int:
        totals = [sum(e.size for e in group) for group in share.groups if len(group) > 1]
        if not totals:
            longest = (share.groups or [self._filler])[0][0]
            raise too_large(self.corpus, longest, "data.max_length.*")
        return max(totals) // 2

    def _shrink(self, share: _Share, cause: str) -> None:
        limit = self.budgets.micro_tokens
        with self.parallel.together():
            if cause and share.groups:
                limit = self._smaller_limit(share)
        limit = min(self.parallel.gather(limit))
        if limit == self.budgets.micro_tokens:
            raise UserError(
                "the model does not fit in memory. Use a smaller one, or parallel=fsdp."
            )
        self.budgets.micro_tokens = limit
        release_memory(cause)
        log.info("out of memory: the same update again with batch.micro_tokens=%d", limit)
