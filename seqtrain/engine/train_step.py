"""Compute the gradient of one update, the same for any ranks and any micro-batches.

Every rank goes through the same collectives in the same order:

1. Sum the divisors of the loss terms, so that each micro-batch is scaled by the whole update's.
2. Under FSDP, agree on the number of micro-batches. A rank with fewer adds some of weight zero.
3. Sum the gradients, while the last backward pass goes on.
4. Sum the losses, the gradient's norm, and whether any rank has run out of memory.

A rank that runs out of memory still takes part in 3 and 4. Then all ranks repeat the update in
smaller micro-batches, which changes nothing but the rounding.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqtrain.data.corpus import Corpus
from seqtrain.data.example import Example
from seqtrain.distributed.failures import DoesNotFit, ExampleDoesNotFit, RestartSmaller
from seqtrain.distributed.group import Parallel
from seqtrain.distributed.replicas import Replica
from seqtrain.engine.feeder import Feeder, RankBatches, UpdateSpec
from seqtrain.engine.generators import seed_generators
from seqtrain.engine.memory import release_memory
from seqtrain.engine.precision import Precision, autocast, kernel_settings
from seqtrain.engine.state import TokenLimits
from seqtrain.errors import UserError, is_out_of_memory, summary
from seqtrain.nn.dropout import forward_pass
from seqtrain.progress import log


def too_large(corpus: Corpus, example: Example, key: str) -> UserError:
    return UserError(f"{_describe(corpus, example)} Lower {key}, or use a smaller model.")


def _describe(corpus: Corpus, example: Example) -> str:
    return (
        f"{corpus.origin(example.index)}: this example of {example.size:,} tokens does not fit in "
        "memory even alone."
    )


@dataclass(frozen=True)
class StepResult:
    """Totals over all ranks."""

    sums: dict[str, float]
    counts: dict[str, float]
    target_tokens: int
    grad_norm: float
    waited: float = field(compare=False)  # seconds for the data, as the mean of the ranks

    @property
    def loss_is_finite(self) -> bool:
        return bool(np.isfinite(list(self.sums.values())).all())

    @property
    def finite(self) -> bool:
        return self.loss_is_finite and bool(np.isfinite(self.grad_norm))


@dataclass
class _Update:
    """Implements `tasks.task.Update`."""

    step: "TrainStep"
    batches: Sequence[Any]
    real_batches: int
    counts: Mapping[str, float]
    loss_scale: float
    _passes: dict[int, list[int]] = field(default_factory=dict)

    def forward(self, number: int) -> dict[str, Tensor]:
        with (
            autocast(self.step.parallel.device, self.step.precision.dtype),
            forward_pass(self._pass_number(number)),
        ):
            return self.step.replica.task(self.batches[number])

    def _pass_number(self, batch: int) -> int:
        """As with torch's dropout, a task repeats a pass's masks by resetting the generator."""
        draw = int(torch.randint(1 << 62, ()))
        earlier = self._passes.setdefault(batch, [])
        if draw not in earlier:
            earlier.append(draw)
        return earlier.index(draw)

    def backward(self, number: int, loss: Tensor) -> None:
        weight = self.loss_scale if number < self.real_batches else 0.0
        self.step.replica.backward(loss * weight, last=number == len(self.batches) - 1)

    def gather(self, rows: Tensor) -> tuple[Tensor, int]:
        return self.step.parallel.gather_rows(rows)

    def together(self) -> AbstractContextManager[None]:
        return nullcontext() if self.step.replica.sharded else self.step.parallel.sync_errors()


class TrainStep:
    def __init__(
        self,
        replica: Replica,
        corpus: Corpus,
        parallel: Parallel,
        token_limits: TokenLimits,
        precision: Precision,
    ) -> None:
        self.replica = replica
        self.corpus = corpus
        self.parallel = parallel
        self.token_limits = token_limits
        self.precision = precision
        self.feeder = Feeder(corpus, replica.task, parallel)
        self._filler = corpus.examples([int(corpus.sizes.argmin())])
        self._gradients: list[Tensor] = []

    def compute(
        self, spec: UpdateSpec, loss_scale: float = 1.0, upcoming: UpdateSpec | None = None
    ) -> StepResult:
        """Leave the update's gradient in the model, and meanwhile prepare the `upcoming` one."""
        self.replica.task.train()
        while True:
            share = self._take(spec, upcoming)
            outcome = self._attempt(spec, share, loss_scale, is_out_of_memory)
            if isinstance(outcome, StepResult):
                return outcome
            self._shrink(share, outcome)

    def try_once(self, spec: UpdateSpec, loss_scale: float) -> StepResult | str:
        """For code on trial: any failure is returned, and no limit changes for it.

        Sharded ranks cannot get back in step after one, so there it is raised.
        """
        self.replica.task.train()
        survives = is_out_of_memory if self.replica.sharded else lambda _: True
        return self._attempt(spec, self._take(spec, spec), loss_scale, survives)

    def _take(self, spec: UpdateSpec, upcoming: UpdateSpec | None) -> RankBatches:
        share = self.feeder.take(spec, self.token_limits.micro_tokens)
        if upcoming:
            self.feeder.prefetch(upcoming, self.token_limits.micro_tokens)
        return share

    def compute_in_range(
        self, spec: UpdateSpec, loss_scale: float, upcoming: UpdateSpec | None
    ) -> tuple[StepResult, float]:
        """If float16 gradients overflow, repeat the update at a lower scale and skip no data.

        Also return the scale to go on with.
        """
        if self.precision.dtype != torch.float16:
            return self.compute(spec, 1.0, upcoming), loss_scale
        scale = loss_scale
        result = self.compute(spec, scale, upcoming)
        while result.loss_is_finite and not result.finite and scale > 1:
            scale /= 2
            result = self.compute(spec, scale)
        return result, scale if result.finite else loss_scale  # or the scale was not the cause

    def scale(self, factor: float) -> None:
        if factor != 1:
            torch._foreach_mul_(self._gradients, factor)

    def release(self) -> None:
        """Let go of the gradients, so that the replica can free them."""
        self._gradients = []

    def _attempt(
        self,
        spec: UpdateSpec,
        share: RankBatches,
        loss_scale: float,
        survives: Callable[[Exception], bool],
    ) -> StepResult | str:
        """If a rank fails in a way that it `survives`, return the cause. The others have none."""
        replica = self.replica
        parallel = self.parallel
        task = self.replica.task
        counts = parallel.sum(task.counts(share.examples))
        batches = list(share.batches)
        if replica.sharded and (lacking := max(parallel.gather(len(batches))) - len(batches)):
            batches += [self.feeder.collate(self._filler)] * lacking

        seed_generators([*spec.seed, parallel.rank], parallel.device)
        replica.begin()
        terms = []
        cause = ""
        try:
            with kernel_settings(parallel.device, self.precision.dtype):
                terms = task.backward(
                    _Update(self, batches, len(share.batches), counts, loss_scale)
                )
        except Exception as error:
            if not survives(error):
                raise
            if replica.sharded:
                raise RestartSmaller(self._smaller_limit(share)) from None
            cause = summary(error)
        self._gradients = replica.finish()
        self.scale(1 / loss_scale)

        square, sums = self._measure(terms, list(counts))
        totals = parallel.sum(
            {
                **{f"term {name}": value for name, value in sums.items()},
                "square": square,
                "tokens": task.target_tokens(share.examples),
                "waited": share.waited / parallel.world_size,
                "failed": bool(cause),
            }
        )
        if totals["failed"]:
            return cause
        summed = {name: totals[f"term {name}"] for name in counts}
        grad_norm = totals["square"] ** 0.5
        return StepResult(summed, counts, int(totals["tokens"]), grad_norm, totals["waited"])

    def _measure(
        self, terms: list[dict[str, Tensor]], names: list[str]
    ) -> tuple[float, dict[str, float]]:
        """Return this rank's squared gradient norm and loss terms: the update's one host sync."""
        # Added up in float64, since a long float32 sum drifts on a CPU.
        own = self.replica.own_share(self._gradients)
        square = zero = self._gradients[0].new_zeros((), dtype=torch.float64)
        if own:
            square = torch.stack(torch._foreach_norm(own, dtype=torch.float64)).square().sum()
        sums = [sum((t[name].double() for t in terms if name in t), zero) for name in names]
        first, *others = torch.stack([square, *sums]).tolist()
        return first, dict(zip(names, others, strict=True))

    def _smaller_limit(self, share: RankBatches) -> int:
        cost = self.replica.task.cost
        totals = [sum(map(cost, group)) for group in share.groups if len(group) > 1]
        if not totals:
            longest = (share.groups or [self._filler])[0][0]
            raise ExampleDoesNotFit(_describe(self.corpus, longest))
        return max(totals) // 2

    def _shrink(self, share: RankBatches, cause: str) -> None:
        limit = self.token_limits.micro_tokens
        with self.parallel.sync_errors():
            if cause and share.groups:
                limit = self._smaller_limit(share)
        limit = min(self.parallel.gather(limit))
        if limit == self.token_limits.micro_tokens:
            raise DoesNotFit("the model does not fit in memory beside its gradients.")
        self.token_limits.micro_tokens = limit
        release_memory(cause)
        log.info("out of memory: the same update again with batch.micro_tokens=%d", limit)
