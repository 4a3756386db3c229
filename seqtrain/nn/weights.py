"""Name, store and restore a model's tensors."""

import copy
import fnmatch
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from seqtrain.errors import UserError, suggestion
from seqtrain.nn.tensor_files import StoredTensors
from seqtrain.store.files import damaged

TASK_PREFIX = "task."


def named_weights(model: nn.Module) -> dict[str, Tensor]:
    """The parameters and stored buffers, with a tied tensor under its first name only."""
    first_names: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        first_names.setdefault(id(tensor), (name, tensor))
    return dict(first_names.values())


def unwrapped(model: nn.Module) -> nn.Module:
    """The module as its author has written it, where one of ours only adapts it as `network`."""
    return model.get_submodule("network") if getattr(model, "adapts_network", False) else model


def stored_name(name: str) -> str:
    """A model's tensors are stored under their own names, and those of its task under `task.`."""
    return name.removeprefix("model.") if name.startswith("model.") else TASK_PREFIX + name


def task_weights(task: nn.Module) -> dict[str, Tensor]:
    """The weights of a task and its model, by their stored names."""
    return {stored_name(name): tensor for name, tensor in named_weights(task).items()}


def parts_named(task: nn.Module, pattern: str, key: str) -> list[nn.Parameter]:
    """The parameters of a part such as `encoder`, or of all parts such as `*embedding`."""
    parameters = {stored_name(n): p for n, p in task.named_parameters(remove_duplicate=False)}
    # A pretrained model's parts lie deeper, as in `network.model.encoder`.
    for whole in (f"{pattern}.*", f"*.{pattern}.*"):
        if found := [p for name, p in parameters.items() if fnmatch.fnmatch(f"{name}.", whole)]:
            return found
    parts = dict.fromkeys(name.split(".")[0] for name in parameters)
    raise UserError(f"{key}: the model has no part {pattern}. {suggestion(pattern, parts)}")


def blocks(model: nn.Module) -> Iterator[nn.Module]:
    """The model's layers: the members of its outermost module lists."""
    for child in model.children():
        yield from child.children() if isinstance(child, nn.ModuleList) else blocks(child)


class _Replacement:
    """Stands in for a module's method. A copy of the module gets the plain one, bound to itself."""

    def __init__(self, plain: Any, call: Callable[..., Any]) -> None:
        self.plain = plain
        self.call = call

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.call(*arguments, **options)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.plain, memo)

    def __reduce__(self) -> Any:
        return self.plain.__reduce__()


def replace_method(module: nn.Module, name: str, call: Callable[..., Any]) -> None:
    setattr(module, name, _Replacement(getattr(module, name), call))


def wrap_in_training(block: nn.Module, wrap: Callable[[Any], Callable[..., Any]]) -> None:
    """Change how a layer runs where it has gradients. Validation and searches run it as it is."""
    plain = block.forward
    wrapped = wrap(plain)

    def forward(*arguments: Any, **options: Any) -> Any:
        return (wrapped if torch.is_grad_enabled() else plain)(*arguments, **options)

    replace_method(block, "forward", forward)


def shardable_blocks(model: nn.Module) -> Iterator[nn.Module]:
    """The layers that run equally often for every batch and share no weights, as FSDP needs."""
    looped = [module for module in model.modules() if getattr(module, "loops", False)]
    inside = {id(member) for module in looped for member in module.modules()}
    uses = Counter(id(p) for _, p in model.named_parameters(remove_duplicate=False))
    for block in (*getattr(model, "further_blocks", ()), *blocks(model)):
        own = Counter(id(p) for _, p in block.named_parameters(remove_duplicate=False))
        if id(block) not in inside and all(uses[weight] == own[weight] for weight in own):
            yield block


def check_shapes(wanted: Mapping[str, Tensor], found: Mapping[str, Tensor], path: Path) -> None:
    """A run that has no weights of its task is whole: they stay as the task makes them."""
    for name in sorted(wanted.keys() | found.keys()):
        if name.startswith(TASK_PREFIX) and not (name in wanted and name in found):
            continue
        if name not in wanted or name not in found or wanted[name].shape != found[name].shape:
            raise damaged(path, f"its tensor {name} does not fit the model")


@torch.no_grad()
def load_weights(model: nn.Module, *paths: Path) -> dict[str, Tensor]:
    """Fill a model from files, of which later ones win. Return their task's tensors."""
    weights = named_weights(model)
    files = list(map(StoredTensors, paths))
    outlines = {name: outline for file in files for name, outline in file.outlines().items()}
    check_shapes(weights, outlines, paths[-1])
    owners = {name: file for file in files for name in file}
    for name, tensor in weights.items():
        tensor.copy_(owners[name][name])
    return {name: owners[name][name] for name in outlines if name not in weights}
