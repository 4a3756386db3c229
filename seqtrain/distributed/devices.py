"""Turn the `parallel.*` keys into a kind of device and a number of ranks."""

import math
import os
import re
import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from seqtrain.distributed.config import ParallelConfig
from seqtrain.errors import UserError

if TYPE_CHECKING:
    import torch

_MOST_CPU_RANKS = 256
_ARCHITECTURE = re.compile(r"(?:sm|compute)_(\d+)")
# Rough sustained rates in training. They only size a model for a budget in minutes.
_CORE_FLOPS = 2.5e10
_GPU_FLOPS = 3e13
# Tokens times width squared, by the card's generation. Estimated from 0.7 ms of launches a layer.
_BUSY_WORK = {7: 2e8, 8: 7e8, 9: 3e9}


@dataclass(frozen=True)
class Hardware:
    device_type: str
    ranks: int
    gpus: tuple[str, ...] = ()  # if the run may use only these

    @property
    def needs_launcher(self) -> bool:
        """Whether the ranks are processes of their own."""
        return self.ranks > 1 or bool(self.gpus)

    @property
    def flops(self) -> float:
        cores = usable_cores()
        return self.ranks * _GPU_FLOPS if self.device_type == "cuda" else cores * _CORE_FLOPS


def starts_in_bfloat16(precision: str, hardware: Hardware) -> bool:
    """As far as this machine's first card tells, before the ranks have met."""
    if precision != "auto" or hardware.device_type != "cuda":
        return precision == "bfloat16"
    import torch

    return bool(torch.cuda.get_device_properties(0).major >= 8)


def busy_cards(tokens: float, width: int) -> int:
    """How many of this machine's cards an update of this many tokens keeps busy.

    The host takes the same time to launch a layer's kernels for any batch, and the card's time goes
    by the tokens and the square of the model's width. A card that is done sooner only waits.
    """
    import torch

    major = torch.cuda.get_device_properties(0).major
    return max(1, math.ceil(tokens * width**2 / _BUSY_WORK[min(9, max(7, major))]))


def under_torchrun() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def visible_gpus() -> int:
    """How many GPUs torch sees. Any that it cannot use is refused now, before all other work."""
    from importlib.metadata import version

    if version("torch").endswith("+cpu"):  # spares a launcher the import of torch
        return 0
    import torch

    gpus = torch.cuda.device_count()  # this counts cards that torch has no code for, too
    if gpus:
        check_gpus(gpus)
    return gpus


def check_gpus(gpus: int) -> None:
    import torch

    if not torch.cuda.is_available():
        raise UserError(
            f"torch {torch.__version__} needs a driver for CUDA {torch.version.cuda}, and cannot "
            "use this machine's. Update the driver, install a torch that is built for an older "
            "CUDA, or set parallel.device=cpu."
        )
    built_for = [
        int(found[1]) for found in map(_ARCHITECTURE.match, torch.cuda.get_arch_list()) if found
    ]
    for number in range(gpus):
        card = torch.cuda.get_device_properties(number)
        if 10 * card.major + card.minor < min(built_for, default=0):
            raise UserError(
                f"GPU {number}, a {card.name}, is sm_{card.major}{card.minor}, and torch "
                f"{torch.__version__} needs sm_{min(built_for)} or newer. Install a torch that is "
                "built for CUDA 12.6, hide the card with CUDA_VISIBLE_DEVICES, or set "
                "parallel.device=cpu."
            )


def find_hardware(parallel: ParallelConfig) -> Hardware:
    """The devices of a training run, whose ranks torchrun may have started already."""
    if not under_torchrun():
        return local_hardware(parallel)
    ranks, local = int(os.environ["WORLD_SIZE"]), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if parallel.devices not in ("auto", ranks, local):
        raise UserError(
            f"parallel.devices={parallel.devices}, but torchrun has started {ranks} ranks. "
            "Set parallel.devices=auto."
        )
    return replace(local_hardware(replace(parallel, devices=local)), ranks=ranks)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def local_hardware(parallel: ParallelConfig) -> Hardware:
    """The devices that `parallel.*` asks for on this machine."""
    gpus = 0 if parallel.device == "cpu" else visible_gpus()
    if parallel.device == "cuda" and not gpus:
        raise UserError("parallel.device=cuda, but torch sees no GPU. Use parallel.device=cpu.")
    ranks = max(1, gpus) if parallel.devices == "auto" else parallel.devices
    if ranks > (gpus or _MOST_CPU_RANKS):
        limit = f"torch sees {gpus} GPUs" if gpus else f"the limit on a CPU is {_MOST_CPU_RANKS}"
        raise UserError(f"parallel.devices={ranks}, but {limit}. Lower it.")
    return Hardware("cuda" if gpus else "cpu", ranks)


def pass_tokens(setting: int | str, device: "torch.device", cpu_tokens: int) -> int:
    """`auto` starts from a size that keeps the device busy. Trials lower it if need be."""
    if isinstance(setting, int):
        return setting
    return 65_536 if device.type == "cuda" else cpu_tokens
