"""Move a batch to a device, whatever holds its tensors."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


def pinned(batch: T, device: torch.device) -> T:
    """Put a batch where a GPU can fetch it without the host waiting. Any thread may do this."""
    if device.type != "cuda":
        return batch
    with torch.cuda.device(device):  # or a new thread would open a context on the first GPU
        return _mapped(batch, lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor)


def to_device(batch: T, device: torch.device) -> T:
    """Copies to a GPU go through pinned memory and do not make the host wait."""
    if device.type == "cpu":
        return batch
    return _mapped(pinned(batch, device), lambda tensor: tensor.to(device, non_blocking=True))


def _mapped(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A dataclass's field that is marked `cpu_only` goes back to its default."""
    if isinstance(value, Tensor):
        return change(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        dropped = {f.name: f.default for f in dataclasses.fields(value) if "cpu_only" in f.metadata}
        return dataclasses.replace(value, **_mapped(vars(value) | dropped, change))
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(_mapped(item, change) for item in value)
    return value
