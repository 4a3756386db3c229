"""Turn a `state_dict` of the user's into named tensors and back, without a pickle.

Tensors keep their own entries. All else goes into one further entry, as JSON in which every value
that JSON lacks is a list that starts with its type.
"""

import json
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

_REST = "structure"
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, Counter, OrderedDict)}
_FACTORIES = {kind.__name__: kind for kind in (list, set, dict, int, float)}  # of a defaultdict


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> None: ...


def as_tensors(state: object) -> dict[str, Tensor]:
    """Raises `TypeError` for a value that is neither plain nor an array."""
    tensors: dict[str, Tensor] = {}

    def encoded(value: object) -> object:
        if isinstance(value, Tensor | np.ndarray):
            name = str(len(tensors))
            is_tensor = isinstance(value, Tensor)
            tensors[name] = torch.as_tensor(value if is_tensor else np.array(value)).detach()
            return ["tensor" if is_tensor else "array", name]
        if isinstance(value, Mapping) and type(value) in _MAPPINGS.values():
            return [type(value).__name__, [list(map(encoded, item)) for item in value.items()]]
        factory = getattr(value, "default_factory", None)
        if isinstance(value, defaultdict) and factory and factory in _FACTORIES.values():
            return ["defaultdict", [factory.__name__, encoded(dict(value))]]
        if isinstance(value, deque):
            return ["deque", [encoded(list(value)), value.maxlen]]
        if type(value) in _COLLECTIONS.values():
            return [type(value).__name__, list(map(encoded, value))]  # type: ignore[call-overload]
        if isinstance(value, np.generic):
            return encoded(value.item())
        if value is None or isinstance(value, str | int | float):
            return value
        raise TypeError(f"a {type(value).__name__} cannot be stored without a pickle")

    text = json.dumps(encoded(state))
    return {**tensors, _REST: torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)}


def from_tensors(tensors: Mapping[str, Tensor], device: torch.device) -> Any:
    def decoded(value: Any) -> Any:
        if not isinstance(value, list):
            return value
        kind, content = value
        if kind == "tensor":
            return tensors[content].to(device) if tensors[content].ndim else tensors[content]
        if kind == "array":
            return tensors[content].numpy()
        if kind in _MAPPINGS:
            return _MAPPINGS[kind]({decoded(key): decoded(inner) for key, inner in content})
        if kind == "defaultdict":
            return defaultdict(_FACTORIES[content[0]], decoded(content[1]))
        if kind == "deque":
            return deque(*map(decoded, content))
        return _COLLECTIONS[kind](map(decoded, content))

    return decoded(json.loads(tensors[_REST].numpy().tobytes()))
