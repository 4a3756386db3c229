"""Move a batch to a device, whatever holds its tensors."""

import dataclasses
from typing import Any, TypeVar

import torch

T = TypeVar("T")


def to_device(batch: T, device: torch.device) -> T:
    """Copies to a GPU go through pinned memory and do not make the host wait."""
    return batch if device.type == "cpu" else _moved(batch, device)


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, torch.Tensor):
        pinned = value.pin_memory() if value.is_cpu and device.type == "cuda" else value
        return pinned.to(device, non_blocking=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(value, **_moved(vars(value), device))
    if isinstance(value, dict):
        return {key: _moved(item, device) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(_moved(item, device) for item in value)
    return value
