"""Have a network compute logits only for the tokens that have a loss, or not at all.

Each network has its own way from states to logits: it may scale, cap or shift them. So it runs as
it is, and a hook hands its output layer only the wanted states. If nothing follows that layer,
the hook keeps the states for the fused loss, and hands on none.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from seqtrain.nn.dropout import uncounted
from seqtrain.nn.linear import Linear
from seqtrain.nn.predictions import Logits, States

Run = Callable[[], Tensor]  # calls the network, and returns its logits


@dataclass
class _Request:
    rows: Tensor  # of the flattened states
    passed: int | None = None  # how many of them go through the layer, if not all
    replacement: Tensor | None = None  # for the layer's output
    states: Tensor | None = None


_request: ContextVar[_Request | None] = ContextVar("request", default=None)  # one for each thread


def _select(_: nn.Module, inputs: tuple[Tensor, ...]) -> Any:
    if request := _request.get():
        request.states = inputs[0].flatten(0, -2)[request.rows]
        return request.states[None, : request.passed]
    return None


def _replace(*_: Any) -> Tensor | None:
    request = _request.get()
    return None if request is None or request.replacement is None else request.replacement.clone()


def _answer(run: Run, request: _Request) -> Tensor:
    token = _request.set(request)
    try:
        logits = run().flatten(0, -2)
    finally:
        _request.reset(token)
    return logits[request.rows] if request.states is None else logits


class Head:
    def __init__(self, layer: nn.Module | None) -> None:
        self._layer = layer
        self._is_plain = None if type(layer) is Linear and layer.bias is None else False
        if layer is not None:
            layer.register_forward_pre_hook(_select)
            layer.register_forward_hook(_replace)

    def logits(self, run: Run, rows: Tensor) -> Tensor:
        return _answer(run, _Request(rows))

    def predictions(self, run: Run, rows: Tensor) -> States | Logits:
        layer: Any = self._layer
        if self._is_plain is None:
            self._is_plain = self._passes_unchanged(run, rows[:1], len(layer.weight))
        if not self._is_plain:
            return Logits(self.logits(run, rows))
        request = _Request(rows, passed=0)
        _answer(run, request)
        assert request.states is not None
        return States(request.states, layer.weight)

    @torch.no_grad()
    def _passes_unchanged(self, run: Run, row: Tensor, entries: int) -> bool:
        """Whether the network returns whatever its output layer gives."""
        given = torch.linspace(-50, 50, entries, device=row.device)[None]
        request = _Request(row, replacement=given[None])
        with uncounted():
            returned = _answer(run, request)
        torch.clear_autocast_cache()  # whose casts have no gradients now
        return request.states is not None and torch.equal(returned.float(), given)
