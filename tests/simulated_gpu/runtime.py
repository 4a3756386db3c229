"""Stand-ins for torch.cuda, and for NCCL."""

import contextlib
import os
import threading
import types

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map

from seqtrain.distributed import devices
from tests.simulated_gpu import CARDS
from tests.simulated_gpu.tensors import CreatingOnGpu, GpuTensor


def install(cards):
    def properties(device=None):
        # Every tensor says cuda:0, so there a rank means its own card.
        number = device if isinstance(device, int) else int(os.environ.get("LOCAL_RANK", 0))
        major, minor = CARDS[cards[number]]
        return types.SimpleNamespace(name=f"simulated {cards[number]}", major=major, minor=minor)

    def has_flash_attention(asked):
        half = asked.query.dtype in (torch.float16, torch.bfloat16)
        return half and properties().major >= 8 and torch.backends.cuda.flash_sdp_enabled()

    def visible_gpus():
        devices.check_gpus(len(cards))
        return len(cards)

    torch._C._set_only_lift_cpu_tensors(True)  # so that torch.tensor(..., device=) is dispatched
    torch.autograd.set_multithreading_enabled(False)
    torch.__future__.set_swap_module_params_on_conversion(True)
    torch.Tensor.pin_memory = lambda self: self
    torch.compile = lambda function, **_: function  # the compiler cannot trace these tensors
    devices.visible_gpus = visible_gpus
    cuda = torch.cuda
    for name in (
        "_lazy_init", "empty_cache", "manual_seed", "manual_seed_all", "set_device",
        "set_rng_state", "synchronize",
    ):  # fmt: skip
        setattr(cuda, name, lambda *_, **__: None)
    cuda.is_available = cuda.is_bf16_supported = lambda *_, **__: True
    cuda.is_current_stream_capturing = lambda: False
    cuda.current_device = cuda.max_memory_allocated = lambda *_: 0
    cuda.mem_get_info = lambda _: (12 << 30, 16 << 30)
    cuda.memory_reserved = lambda _: 0
    fractions = [1.0]
    cuda.get_per_process_memory_fraction = lambda _: fractions[-1]
    cuda.set_per_process_memory_fraction = lambda fraction, _: fractions.append(fraction)
    torch.backends.cuda.can_use_flash_attention = has_flash_attention
    cuda.device = lambda _: contextlib.nullcontext()
    cuda.device_count = lambda: len(cards)
    cuda.get_arch_list = lambda: ["sm_75", "sm_90"]
    cuda.get_device_properties = properties
    cuda.get_rng_state = lambda *_: torch.zeros(1, dtype=torch.uint8)
    cuda.amp.common.amp_definitely_not_available = lambda: False
    _collectives_on_gloo()
    CreatingOnGpu().__enter__()
    run = threading.Thread.run

    def run_with_gpu(thread):  # both settings belong to one thread
        torch._C._set_only_lift_cpu_tensors(True)
        with CreatingOnGpu():
            run(thread)

    threading.Thread.run = run_with_gpu


def _collectives_on_gloo():
    join = dist.init_process_group

    def join_gloo(backend, device_id=None, **options):
        assert (backend == "nccl") == (device_id is not None)
        join("gloo", **options)

    def unwrapping(collective):
        def call(*args, group=None, **options):
            def unwrap(tensor):
                if not isinstance(tensor, torch.Tensor):
                    return tensor
                assert isinstance(tensor, GpuTensor) == (group is None), "the wrong group"
                return tensor.on_cpu if group is None else tensor

            return collective(*tree_map(unwrap, args), group=group, **options)

        return call

    dist.init_process_group = join_gloo
    for name in ("all_reduce", "all_gather", "broadcast"):
        setattr(dist, name, unwrapping(getattr(dist, name)))
