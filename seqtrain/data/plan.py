"""Decide which examples form each update, and only afterwards split them over the ranks.

An epoch is a shuffled list of examples, cut into updates wherever the token budget is full. The
shuffle depends on the seed and the epoch, and the cuts on the examples' sizes. Nothing here knows
how many ranks there are, so update n has the same examples on any hardware, and a resume only
has to look up (epoch, step). Updates are not sorted by length, because batches are packed and
padding costs nothing. Each rank then takes a share of about equal cost, and cuts that into
micro-batches that fit its memory.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqtrain.data.ragged import Array


@dataclass(frozen=True)
class Epoch:
    order: Array  # example indices
    bounds: Array  # update n takes order[bounds[n] : bounds[n + 1]]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, step: int) -> Array:
        return self.order[self.bounds[step] : self.bounds[step + 1]]


@dataclass(frozen=True)
class Share:
    """One corpus of a mixture: how many examples it has, and how many an epoch draws."""

    examples: int
    drawn: int


def mixture(
    examples: Sequence[int], weights: Sequence[float] | None, temperature: float
) -> list[Share]:
    """An epoch has as many examples as all corpora together, shared by weight or temperature."""
    sizes = np.array(examples, float)
    shares = np.array(weights, float) if weights else (sizes / sizes.max()) ** (1 / temperature)
    drawn = np.rint(shares / shares.sum() * sizes.sum()).clip(min=1)
    return [Share(size, int(number)) for size, number in zip(examples, drawn, strict=True)]


class Plan:
    """A pure function of the sizes, the seed and the budget of an update."""

    def __init__(
        self,
        sizes: Array,
        seed: int,
        *,
        tokens: int,
        sentences: int | None = None,
        shares: Sequence[Share] = (),
    ) -> None:
        self.sizes = sizes
        self.seed = seed
        self.tokens = tokens
        self.sentences = sentences
        self.shares = shares or [Share(len(sizes), len(sizes))]
        self._latest: tuple[int, Epoch] | None = None

    def epoch(self, number: int) -> Epoch:
        """Return an epoch's updates. Epochs count from 1."""
        if self._latest is None or self._latest[0] != number:
            self._latest = None  # frees its memory first
            order = self._order(number)
            self._latest = number, Epoch(order, self._bounds(order))
        return self._latest[1]

    def _order(self, epoch: int) -> Array:
        """Each corpus is an endless run of shuffled passes, and an epoch takes the next stretch."""
        stretches = []
        first = 0
        index_type = np.uint32 if len(self.sizes) < 1 << 32 else np.int64
        for corpus, share in enumerate(self.shares):
            start = (epoch - 1) * share.drawn
            end = epoch * share.drawn
            for number in range(start // share.examples, -(-end // share.examples)):
                shuffled = np.arange(first, first + share.examples, dtype=index_type)
                np.random.default_rng([self.seed, 0, corpus, number]).shuffle(shuffled)
                offset = number * share.examples
                stretches.append(shuffled[max(0, start - offset) : end - offset])
            first += share.examples
        if len(stretches) == 1:
            return stretches[0]
        order = np.concatenate(stretches)
        np.random.default_rng([self.seed, 1, epoch]).shuffle(order)
        return order

    def _bounds(self, order: Array) -> Array:
        if self.sentences:
            return np.append(np.arange(0, len(order), self.sentences), len(order))
        totals = self.sizes[order].astype(np.int64)
        np.cumsum(totals, out=totals)
        bounds = [0]
        spent = 0
        while bounds[-1] < len(order):
            end = int(totals.searchsorted(spent + self.tokens, side="right"))
            bounds.append(max(end, bounds[-1] + 1))  # an example over the budget stands alone
            spent = int(totals[bounds[-1] - 1])
        return np.array(bounds)


def split_over_ranks(indices: Array, sizes: Array, ranks: int) -> list[Array]:
    """Give each rank about the same cost. A rank's examples come longest first."""
    ordered = indices[np.argsort(-sizes[indices].astype(np.int64), kind="stable")]
    if ranks == 1:
        return [ordered]
    loads = [(0, rank) for rank in range(ranks)]
    owners = np.empty(len(ordered), np.int64)
    for position, size in enumerate(sizes[ordered].tolist()):
        load, owners[position] = loads[0]
        heapq.heapreplace(loads, (load + size, loads[0][1]))
    return [ordered[owners == rank] for rank in range(ranks)]


def micro_batches(sizes: Sequence[int], limit: int, padding: float = 1) -> list[slice]:
    """Cut a run of sizes into micro-batches of at most `limit` tokens, or of one example.

    Padded to its longest example, a micro-batch stays within `padding` times the limit.
    """
    batches = []
    start = 0
    total = 0
    longest = 0
    for position, size in enumerate(sizes):
        padded = max(longest, size) * (position - start + 1)
        if position > start and (total + size > limit or padded > padding * limit):
            batches.append(slice(start, position))
            start = position
            total = 0
            longest = 0
        total += size
        longest = max(longest, size)
    return [*batches, slice(start, len(sizes))] if sizes else []
