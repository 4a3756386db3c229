"""Treat a tensor alike whether FSDP has sharded it or not."""

from typing import Any

from torch import Tensor


def local(tensor: Tensor) -> Tensor:
    """This rank's shard of a tensor, or all of it if it is not sharded."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def whole(tensor: Tensor) -> Tensor:
    """All of a tensor. If it is sharded, this is a collective."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "device_mesh")


def local_rows(sharded: Any) -> slice:
    """Those that this rank holds. The last ranks may have fewer, and the slice ends beyond them."""
    mesh = sharded.device_mesh
    rows = -(-len(sharded) // mesh.size())
    return slice(rows * mesh.get_local_rank(), rows * (mesh.get_local_rank() + 1))


def local_part(full: Tensor, like: Tensor) -> Tensor:
    """The rows of `full` that this rank holds of `like`."""
    return full[local_rows(like)] if is_sharded(like) else full


def sharded_like(part: Tensor, like: Tensor) -> Tensor:
    """The opposite of `local`, for a tensor that has the same rows as this rank's of `like`."""
    if not is_sharded(like):
        return part
    from torch.distributed.tensor import DTensor

    assert isinstance(like, DTensor)
    return DTensor.from_local(
        part, like.device_mesh, like.placements, shape=like.shape, stride=like.stride()
    )
