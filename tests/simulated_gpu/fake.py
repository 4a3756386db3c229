"""An H100 for fake tensors, which have shapes and no values, and a meter of what is done on it.

This runs models at their full size. `install` needs a process that has loaded the shim.
"""

import types
import weakref
from collections import Counter

import torch
import torch.nn.attention.varlen
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from seqtrain.nn import attention

CARD = torch.device("cuda", 0)
PROPERTIES = types.SimpleNamespace(
    name="H100", gcnArchName="H100", major=9, minor=0, multi_processor_count=132, warp_size=32,
    regs_per_multiprocessor=65536, max_threads_per_multi_processor=2048, total_memory=80 << 30,
    max_threads_per_block=1024, L2_cache_size=50 << 20, shared_memory_per_block_optin=232448,
)  # fmt: skip
PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
_UNREAD = ("new_zeros", "zeros_like", "gather", "scatter_", "copy_")  # their first argument


def install():
    """Return the mode in which to make and use tensors."""
    cuda = torch.cuda
    cuda.get_device_properties = lambda *_: PROPERTIES
    cuda.get_device_capability = lambda *_: (PROPERTIES.major, PROPERTIES.minor)
    cuda.amp.common.amp_definitely_not_available = lambda: False
    cuda.is_bf16_supported = lambda *_, **__: True
    cuda._lazy_init = lambda: None
    cuda.current_device = lambda: 0
    attention.has_flash = lambda device, dtype, head_dim: dtype != torch.float32
    torch.autograd.set_multithreading_enabled(False)
    return FakeTensorMode(allow_non_fake_inputs=True)


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _bytes(tensor):
    """A dimension that is only broadcast is read once."""
    sizes = [size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride]
    return min(torch.Size(sizes).numel() * tensor.element_size(), tensor.untyped_storage().nbytes())


def _moved(name, arguments, results):
    read = tensors_in(arguments[1:] if name in _UNREAD else arguments)
    if name.startswith(("_foreach", "_fused")) and name.endswith("_"):
        results = tensors_in(arguments[0])
    if name in ("embedding", "index_select"):  # of a table, no more is read than is written
        read = [min(read[0], results[0], key=_bytes)]
    return sum(map(_bytes, read + ([] if name == "scatter_" else results)))


class Meter(TorchDispatchMode):
    """Counts launches, the FLOP of products, the bytes of all else, and the peak of new memory."""

    def __init__(self):
        super().__init__()
        self.totals = Counter()
        self.held = self.peak = 0
        self.is_in_graph = False  # where only the calls of libraries are real
        self._storages = set()

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def hold(self, tensors):
        for storage in (tensor.untyped_storage() for tensor in tensors):
            if storage._cdata not in self._storages:
                self._storages.add(storage._cdata)
                self.held += storage.nbytes()
                weakref.finalize(storage, self._release, storage._cdata, storage.nbytes())
        self.peak = max(self.peak, self.held)

    def _release(self, storage, size):
        self._storages.discard(storage)
        self.held -= size

    def __torch_dispatch__(self, op, _, args=(), kwargs=None):
        returned = op(*args, **(kwargs or {}))
        name = op.__name__.partition(".")[0]
        results = tensors_in(returned)
        if op.is_view or op.namespace == "prim" or name == "_unsafe_view":
            return returned
        if self.is_in_graph and name not in PRODUCTS and "varlen" not in name:
            return returned
        if not self.is_in_graph and not op._schema.is_mutable:
            self.hold(results)
        if name in PRODUCTS:
            self.totals.update(launches=1, flops=2 * args[-2].numel() * args[-1].shape[-1])
        elif "empty" not in name:
            self.totals.update(launches=1, bytes=_moved(name, args, results))
        return returned
