"""Tensors that say cuda:0, and the counts of what is done with them."""

import sys
from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from tests.simulated_gpu.kernels import KERNELS

aten = torch.ops.aten
operators, syncs = Counter(), Counter()  # by the line of seqtrain and the operator

_INDEXING = {
    aten.index.Tensor,
    aten.index_put.default,
    aten.index_put_.default,
    aten._index_put_impl_.default,
}
_MAY_MIX_DEVICES = {*_INDEXING, aten.copy_.default}
_WAITING = {
    aten._local_scalar_dense.default,
    aten.nonzero.default,
    aten.equal.default,
    aten.masked_select.default,
}


def _caller():
    frame = sys._getframe(2)
    while frame and "/seqtrain/" not in frame.f_code.co_filename:
        frame = frame.f_back
    return f"{frame.f_code.co_filename.split('/seqtrain/')[-1]}:{frame.f_lineno}" if frame else "?"


class GpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        self = torch.Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            strides=values.stride(),
            storage_offset=values.storage_offset(),
            dtype=values.dtype,
            device=torch.device("cuda", 0),
        )
        self.on_cpu = values
        return self

    def __repr__(self):
        return f"GpuTensor({self.on_cpu})"

    def tolist(self):
        syncs[_caller(), "tolist"] += 1
        return self.on_cpu.tolist()

    def numpy(self):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


class CreatingOnGpu(TorchDispatchMode):
    """Catches the operators that are given a device but no tensor on it."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


def _makes_the_host_wait(op, args, kwargs, crosses):
    if op is aten._to_copy.default:
        return crosses and not kwargs.get("non_blocking")
    if op is aten.copy_.default:
        return isinstance(args[0], GpuTensor) != isinstance(args[1], GpuTensor)
    if op in _INDEXING:  # a mask has to be counted, and anything on the host has to be copied
        given = [tensor for tensor in [*args[1], *args[2:3]] if tensor is not None]
        masks = any(index is not None and index.dtype == torch.bool for index in args[1])
        return masks or not all(isinstance(tensor, GpuTensor) for tensor in given)
    return op in _WAITING


def _run(op, args, kwargs):
    tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
    owners = {id(t.on_cpu): t for t in tensors if isinstance(t, GpuTensor)}
    device = kwargs.get("device")
    ends_on_gpu = bool(owners) if device is None else device.type == "cuda"
    if not owners and not ends_on_gpu:
        return op(*args, **kwargs)
    on_host = any(tensor.ndim and not isinstance(tensor, GpuTensor) for tensor in tensors)
    if owners and on_host and op not in _MAY_MIX_DEVICES and "ctc_loss" not in op.__name__:
        raise RuntimeError(f"{op}: tensors on cuda:0 and cpu, at {_caller()}")
    if op in _INDEXING and not isinstance(args[0], GpuTensor):
        raise RuntimeError(f"{op}: cuda indices for a cpu tensor, at {_caller()}")
    if _makes_the_host_wait(op, args, kwargs, crosses=ends_on_gpu != bool(owners)):
        syncs[_caller(), op.__name__] += 1
    if not op.is_view and "empty" not in op.__name__ and "unsafe_view" not in op.__name__:
        operators[_caller(), op.__name__] += 1

    plain, options = tree_map(lambda t: t.on_cpu if isinstance(t, GpuTensor) else t, (args, kwargs))
    if device is not None:
        options = {**options, "device": torch.device("cpu")}
    with torch._C._DisableAutocast():
        results = KERNELS.get(op, op)(*plain, **options)
    if not ends_on_gpu or (op is aten.copy_.default and not isinstance(args[0], GpuTensor)):
        return results

    def wrap(result):
        if not isinstance(result, torch.Tensor):
            return result
        return owners[id(result)] if id(result) in owners and not op.is_view else GpuTensor(result)

    return tree_map(wrap, results)
