"""What stands in for a `Layout` in a search, so that a layer's one `forward` serves there too.

In a search a layer gets the newest token of each hypothesis. All that it does to a token alone is
as in training. Attention finds the earlier tokens here, by the order of its calls within a step.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from seqtrain.errors import UserError
from seqtrain.nn.kv_cache import KVCache
from seqtrain.nn.packed import Layout


class SearchStep:
    """`memories` are the layouts of all that the decoder attends to."""

    def __init__(self, memories: Sequence[Layout]) -> None:
        mask = memories[0].mask
        self.positions = torch.full((1,), -1, device=mask.device)  # all hypotheses share one
        self._cache = KVCache(len(mask), mask.device)
        self.projections: list[tuple[Tensor, Tensor]] = []  # [sentences, ...], with their masks
        self._histories: list[Tensor] = []  # [hypotheses, steps, ...]
        self._projections_used = self._histories_used = 0

    def __getattr__(self, name: str) -> None:
        if name not in ("pad", "unpad", "mask", "lengths", "offsets", "longest"):
            raise AttributeError(name)
        raise UserError(
            f"a decoder layer uses layout.{name}, but a cached search gives it one token at a "
            "time. Decode by `forward`: in your model, set `start = seqtrain.EncoderDecoder.start`."
        )

    def advance(self) -> None:
        self.positions += 1
        self._projections_used = self._histories_used = 0
        self._cache.advance()

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        """As `Stepper.reorder`."""
        self._cache.select(rows, sentences)
        self._histories = [history.index_select(0, rows) for history in self._histories]
        if sentences is not None:
            self.projections = [
                (pairs.index_select(0, sentences), mask[sentences])
                for pairs, mask in self.projections
            ]

    def attend_to_past(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return self._cache.attend(q, k, v)

    def attend_to_memory(self, q: Tensor, pairs: Tensor, mask: Tensor) -> Tensor:
        """A sentence's hypotheses share its memory, so they act as its queries."""
        keys, values = pairs.permute(2, 0, 3, 1, 4)
        queries = q.unflatten(0, (len(mask), -1)).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask[:, None, None])
        return mixed.transpose(1, 2).reshape(len(q), -1)

    def projected(self, project: Callable[[], Tensor], layout: Layout) -> tuple[Tensor, Tensor]:
        """A memory's padded keys and values, which the first step computes, and their mask."""
        if self._projections_used == len(self.projections):
            self.projections.append((layout.pad(project()), layout.mask))
        self._projections_used += 1
        return self.projections[self._projections_used - 1]

    def history(self, newest: Tensor) -> Tensor:
        """`[hypotheses, ...]` in, and `[hypotheses, steps, ...]` of all steps so far out."""
        place = self._histories_used
        self._histories_used += 1
        if place == len(self._histories):
            self._histories.append(newest[:, None])
        else:
            self._histories[place] = torch.cat([self._histories[place], newest[:, None]], 1)
        return self._histories[place]
