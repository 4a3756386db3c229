"""Turn the `parallel.*` keys into a kind of device and a number of ranks."""

import os
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

from seqtrain.config.schema import ParallelConfig
from seqtrain.errors import UserError

if TYPE_CHECKING:
    import torch

_MOST_CPU_RANKS = 256
# Rough sustained rates in training. They only size a model for a budget in minutes.
_CORE_FLOPS, _GPU_FLOPS = 2.5e10, 3e13


@dataclass(frozen=True)
class Hardware:
    device_type: str
    ranks: int

    @property
    def flops(self) -> float:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        return self.ranks * _GPU_FLOPS if self.device_type == "cuda" else cores * _CORE_FLOPS


def under_torchrun() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def _visible_gpus() -> int:
    from importlib.metadata import version

    if version("torch").endswith("+cpu"):  # spares a launcher the import of torch
        return 0
    import torch

    return torch.cuda.device_count()


def find_hardware(parallel: ParallelConfig) -> Hardware:
    gpus = 0 if parallel.device == "cpu" else _visible_gpus()
    if parallel.device == "cuda" and not gpus:
        raise UserError("parallel.device=cuda, but torch sees no GPU. Use parallel.device=cpu.")
    ranks = local = max(1, gpus) if parallel.devices == "auto" else parallel.devices
    if under_torchrun():
        ranks = int(os.environ["WORLD_SIZE"])
        local = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if parallel.devices not in ("auto", ranks, local):
            raise UserError(
                f"parallel.devices={parallel.devices}, but torchrun has started {ranks} ranks. "
                "Set parallel.devices=auto."
            )
    if local > (gpus or _MOST_CPU_RANKS):
        limit = f"torch sees {gpus} GPUs" if gpus else f"the limit on a CPU is {_MOST_CPU_RANKS}"
        raise UserError(f"parallel.devices={local}, but {limit}. Lower it.")
    return Hardware("cuda" if gpus else "cpu", ranks)


def precision_of(parallel: ParallelConfig, device: "torch.device") -> "torch.dtype":
    import torch

    name: str = parallel.precision
    if name == "auto" and device.type == "cuda":
        name = "bfloat16" if torch.cuda.get_device_properties(device).major >= 8 else "float16"
    return {"bfloat16": torch.bfloat16, "float16": torch.float16}.get(name, torch.float32)


def pass_tokens(setting: int | str, device: "torch.device", cpu_tokens: int) -> int:
    """`auto` starts from a size that keeps the device busy. Trials lower it if need be."""
    if isinstance(setting, int):
        return setting
    return 65_536 if device.type == "cuda" else cpu_tokens
