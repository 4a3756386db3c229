"""Build a model without holding its weights, and give them their place later.

The weights of an outline are on the meta device, or are mapped from a file in the file's type. A
module's `weight_dtypes` names those that are still so, each with the type that it is to have.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from seqtrain.nn.tensor_files import as_bytes


@contextmanager
def _changing_new_parameters(
    change: Callable[[nn.Parameter], nn.Parameter], least: int
) -> Iterator[None]:
    """Buffers stay as they are, since no file has all of them."""
    seen: dict[int, tuple[nn.Parameter, nn.Parameter]] = {}  # holding both keeps the ids unique

    def registered(_module: nn.Module, _name: str, parameter: nn.Parameter | None) -> Any:
        if parameter is None or parameter.is_meta or nn.parameter.is_lazy(parameter):
            return None
        if parameter.numel() >= least and id(parameter) not in seen:
            seen[id(parameter)] = parameter, change(parameter)
        return seen[id(parameter)][1] if id(parameter) in seen else None

    with register_module_parameter_registration_hook(registered):
        yield


@contextmanager
def weights_on_meta(least: int = 0) -> Iterator[None]:
    """For the parameters that are made meanwhile, from this many numbers on."""

    def emptied(parameter: nn.Parameter) -> nn.Parameter:
        outline = nn.Parameter(parameter.detach().to("meta"), parameter.requires_grad)
        parameter.data = parameter.new_empty(1).expand_as(parameter)  # lets go of its memory
        return outline

    with _changing_new_parameters(emptied, least):
        yield


@contextmanager
def weights_on_disk(folder: Path, least: int) -> Iterator[None]:
    """The same, but they get their values, in nameless files that the system can page out to."""

    def mapped(parameter: nn.Parameter) -> nn.Parameter:
        with tempfile.NamedTemporaryFile(dir=folder) as file:
            size = parameter.numel()
            file.write(as_bytes(parameter))
            file.flush()
            values = torch.from_file(file.name, shared=True, size=size, dtype=parameter.dtype)
        parameter.data = values.view_as(parameter)
        return parameter

    folder.mkdir(parents=True, exist_ok=True)
    with _changing_new_parameters(mapped, least):
        yield


def replace_parameters(model: nn.Module, change: Callable[[nn.Parameter], Tensor]) -> None:
    """Tied ones stay tied. `change` returns a parameter itself to keep it."""
    made: dict[int, tuple[nn.Parameter, Tensor]] = {}
    for module in model.modules():
        for name, old in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            if id(old) not in made:
                new = change(old)
                made[id(old)] = old, old if new is old else nn.Parameter(new, old.requires_grad)
            setattr(module, name, made[id(old)][1])


def wanted_dtypes(model: nn.Module) -> dict[int, torch.dtype]:
    """By the ids of an outline's weights."""
    return {
        id(module.get_parameter(name)): dtype
        for module in model.modules()
        for name, dtype in getattr(module, "weight_dtypes", {}).items()
    }


def placed(weight: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """A copy that no longer depends on any file. A meta tensor becomes zeros."""
    if weight.is_meta:
        return torch.zeros(weight.shape, device=device, dtype=dtype)
    return weight.detach().to(device, dtype, copy=True, memory_format=torch.contiguous_format)


def materialize(model: nn.Module, device: torch.device) -> None:
    """Put a model on a device, one weight at a time."""
    dtypes = wanted_dtypes(model)
    if dtypes:
        replace_parameters(
            model, lambda p: placed(p, device, dtypes[id(p)]) if id(p) in dtypes else p
        )
    model.to(device)
