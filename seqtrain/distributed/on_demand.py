"""Use a sharded model on each rank by itself, with only a few layers whole at a time.

FSDP needs all ranks to run the same layers in the same order. In validation they do not: they have
other batches, and decode for other lengths. So here a rank asks for a layer when its code reads one
of that layer's weights. In each round all ranks say what they want, and gather one of those layers
together. They take the next in the model's order, which keeps them in step where they can be. A
rank that is done goes on serving the others.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor, nn

from seqtrain.distributed.group import Parallel
from seqtrain.distributed.shards import local, local_rows

MOST_HELD = 1 << 27  # bytes of layers, so that a small decoder is not gathered for every token
_NOTHING = -1


class LazyParameters(dict[str, nn.Parameter | None]):
    """A module's `_parameters`. Reading one gives it whole, and listing them gives the shards."""

    def __init__(self) -> None:
        super().__init__()
        self.getters: dict[str, Callable[[], Tensor]] = {}

    def __getitem__(self, name: str) -> Tensor | None:  # type: ignore[override]
        return self.getters[name]() if name in self.getters else super().__getitem__(name)


class OnDemand:
    """Each unit is a list of sharded weights. The last holds those outside layers, and is kept."""

    def __init__(self, units: Sequence[Sequence[Tensor]], parallel: Parallel) -> None:
        self._units = units
        self._parallel = parallel
        self._places = {id(w): (n, i) for n, unit in enumerate(units) for i, w in enumerate(unit)}
        self._held: OrderedDict[int, list[Tensor]] = OrderedDict()
        self._latest = _NOTHING
        # For the layers of others. Memory must not run out once a round has begun.
        most = max((self._bytes(weight) for unit in units for weight in unit), default=0)
        self._scratch = torch.empty(most, dtype=torch.uint8, device=parallel.device)

    def getter(self, weight: Tensor) -> Callable[[], Tensor]:
        return partial(self._weight, *self._places[id(weight)])

    def finish(self) -> None:
        while (unit := self._agree(_NOTHING)) != _NOTHING:
            self._serve(unit)

    def _weight(self, unit: int, place: int) -> Tensor:
        if unit not in self._held:
            self._make_room(unit)
            buffers = [self._scratch.new_empty(self._bytes(each)) for each in self._units[unit]]
            while (served := self._agree(unit)) != unit:
                self._serve(served)
            self._held[unit] = list(map(self._gather, self._units[unit], buffers))
        return self._held[unit][place]

    def _make_room(self, unit: int) -> None:
        layers = [held for held in self._held if held != len(self._units) - 1]
        size = sum(self._bytes(weight) for n in (*layers, unit) for weight in self._units[n])
        while layers and size > MOST_HELD:
            size -= sum(map(self._bytes, self._units[layers[0]]))
            del self._held[layers.pop(0)]

    def _agree(self, unit: int) -> int:
        wanted = set(self._parallel.exchange(unit)) - {_NOTHING}
        latest = self._latest
        self._latest = min(wanted, key=lambda n: (n <= latest, n), default=_NOTHING)
        return self._latest

    def _serve(self, unit: int) -> None:
        for weight in self._units[unit]:
            self._gather(weight, self._scratch[: self._bytes(weight)])

    def _bytes(self, weight: Tensor) -> int:
        """With equally many rows from each rank."""
        ranks = self._parallel.world_size
        return ranks * -(-len(weight) // ranks) * weight.shape[1:].numel() * weight.element_size()

    @torch.no_grad()
    def _gather(self, weight: Tensor, buffer: Tensor) -> Tensor:
        rows = buffer.view(weight.dtype).view(-1, *weight.shape[1:])
        own = rows[local_rows(weight)]
        own[: len(local(weight))] = local(weight)
        gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor  # in 2.11
        gather(rows, own)
        return rows[: len(weight)]
