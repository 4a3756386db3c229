"""Weights that never change and can be fetched again, as under LoRA. Only `model/` has them."""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from seqtrain.distributed.group import Parallel
from seqtrain.distributed.launcher import heartbeat
from seqtrain.errors import RunError
from seqtrain.nn.outlines import wanted_dtypes
from seqtrain.nn.tensor_files import as_bytes


@dataclass(frozen=True)
class Frozen:
    """`values` are those of the outline, which are mapped from a file. Only rank 0 keeps them."""

    outlines: Mapping[str, Tensor]
    values: Mapping[str, Tensor]
    checksums: Mapping[str, int]
    digest: str

    @classmethod
    def of(cls, outline: nn.Module, names: Sequence[str], parallel: Parallel) -> "Frozen":
        dtypes = wanted_dtypes(outline)
        weights = {name: outline.get_parameter(name) for name in names}
        outlines = {
            name: torch.empty_like(weight, device="meta", dtype=dtypes.get(id(weight)))
            for name, weight in weights.items()
        }
        values = {name: weights[name].detach() for name in names if parallel.is_main}
        digest = hashlib.sha256()
        for name, tensor in values.items():
            digest.update(as_bytes(tensor.to(outlines[name].dtype)))
            heartbeat()
        checksums = {name: zlib.crc32(as_bytes(tensor)) for name, tensor in values.items()}
        agreed = parallel.gather(digest.hexdigest(), patient=True)[0]
        return cls(outlines, values, checksums, agreed)

    def read(self, name: str) -> Tensor:
        if zlib.crc32(as_bytes(self.values[name])) != self.checksums[name]:
            raise RunError(
                "the files of the base model have been overwritten during the run. Restore them, "
                "and resume."
            )
        return self.values[name]
