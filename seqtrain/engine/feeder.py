"""Turn an update's examples into this rank's micro-batches, ahead of time where it can."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from seqtrain.data.corpus import Corpus
from seqtrain.data.example import Example
from seqtrain.data.plan import micro_batches, split_over_ranks
from seqtrain.data.ragged import Array
from seqtrain.distributed.group import Parallel
from seqtrain.engine.generators import seed_generators
from seqtrain.nn.transfer import pinned, to_device
from seqtrain.tasks.task import Task


@dataclass(frozen=True)
class UpdateSpec:
    """The examples of one update, and the seed of all that is random in it."""

    indices: Array
    seed: tuple[int, ...]


@dataclass(frozen=True)
class RankBatches:
    """One rank's part of an update: the examples of each micro-batch, and each one collated."""

    groups: list[list[Example]]
    batches: list[Any]
    waited: float = 0.0  # seconds that the training thread has spent on getting them

    @property
    def examples(self) -> list[Example]:
        return [example for group in self.groups for example in group]


class Feeder:
    def __init__(self, corpus: Corpus, task: Task, parallel: Parallel) -> None:
        self.corpus = corpus
        self._task = task
        self._parallel = parallel
        self._thread = ThreadPoolExecutor(1, "seqtrain-data")
        self._ahead: dict[
            tuple[tuple[int, ...], int], Future[RankBatches]
        ] = {}  # by seed and limit

    def prefetch(self, spec: UpdateSpec, micro_tokens: int) -> None:
        """Begin on the share that `take` will be asked for next."""
        self._ahead = {}
        with suppress(RuntimeError):  # without memory for a thread, `take` does the work
            self._ahead[spec.seed, micro_tokens] = self._thread.submit(
                self._prepare, spec, micro_tokens
            )

    def take(self, spec: UpdateSpec, micro_tokens: int) -> RankBatches:
        """Return the share, with its batches on the device."""
        started = time.perf_counter()
        future = self._ahead.pop((spec.seed, micro_tokens), None)
        share = future.result() if future else self._prepare(spec, micro_tokens)
        if self._task.collates_ahead:
            batches = to_device(share.batches, self._parallel.device)
        else:
            batches = [self.collate(group) for group in share.groups]
        return RankBatches(share.groups, batches, time.perf_counter() - started)

    def collate(self, examples: Sequence[Example]) -> Any:
        """Collate on the training thread, with the global generators seeded by these examples."""
        seed_generators([example.seed for example in examples], self._parallel.device)
        return to_device(self._task.collate(examples), self._parallel.device)

    def _prepare(self, spec: UpdateSpec, micro_tokens: int) -> RankBatches:
        """All that is safe on another thread."""
        task, parallel = self._task, self._parallel
        mine = split_over_ranks(spec.indices, self.corpus.sizes, parallel.world_size)[parallel.rank]
        examples = self.corpus.examples(mine, spec.seed)
        cuts = micro_batches(list(map(task.cost, examples)), micro_tokens, task.padding)
        groups = [examples[cut] for cut in cuts]
        batches = [task.collate(group) for group in groups] if task.collates_ahead else []
        return RankBatches(groups, pinned(batches, parallel.device))
