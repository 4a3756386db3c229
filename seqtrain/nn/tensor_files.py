"""Read and write safetensors files, also those that are larger than memory or come in parts."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from seqtrain.store.files import FORMAT, damaged
from seqtrain.store.layout import parts_of

_METADATA = {"seqtrain_format": str(FORMAT)}
_TYPE_NAMES = {
    torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16",
    torch.int64: "I64", torch.int32: "I32", torch.int16: "I16", torch.int8: "I8",
    torch.uint8: "U8", torch.bool: "BOOL",
}  # fmt: skip


class StoredTensors(Mapping[str, Tensor]):
    """The files are mapped, so only what is used is read. Each part has some rows of a tensor."""

    def __init__(self, path: Path) -> None:
        self._pieces: dict[str, list[Tensor]] = {}
        for part in parts_of(path):
            try:
                tensors = safetensors.torch.load_file(part)
            except (OSError, safetensors.SafetensorError) as error:
                raise damaged(part, error) from None
            for name, tensor in tensors.items():
                self._pieces.setdefault(name, []).append(tensor)

    def __getitem__(self, name: str) -> Tensor:
        pieces = self._pieces[name]
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces)

    def __contains__(self, name: object) -> bool:
        return name in self._pieces

    def __iter__(self) -> Iterator[str]:
        return iter(self._pieces)

    def __len__(self) -> int:
        return len(self._pieces)

    def outlines(self) -> dict[str, Tensor]:
        """Meta tensors of the same shapes and types."""
        return {
            name: torch.empty(_joined_shape(pieces), dtype=pieces[0].dtype, device="meta")
            for name, pieces in self._pieces.items()
        }

    def rows(self, name: str, wanted: slice) -> Tensor:
        taken = []
        first = 0
        for piece in self._pieces[name]:
            taken.append(piece[max(0, wanted.start - first) : max(0, wanted.stop - first)])
            first += len(piece)
        return torch.cat(taken)


def _joined_shape(pieces: list[Tensor]) -> tuple[int, ...]:
    shape = pieces[0].shape
    return shape if len(pieces) == 1 else (sum(map(len, pieces)), *shape[1:])


def load_tensors(path: Path) -> dict[str, Tensor]:
    return dict(StoredTensors(path))


def save_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    stream_tensors(tensors, tensors.__getitem__, path)


def stream_tensors(
    outlines: Mapping[str, Tensor], read: Callable[[str], Tensor], path: Path
) -> None:
    """Write one tensor at a time, in its outline's type. The library would hold all at once."""
    names = sorted(outlines, key=lambda name: (-outlines[name].element_size(), name))  # aligned
    header: dict[str, object] = {"__metadata__": _METADATA}
    start = 0
    for name in names:
        outline = outlines[name]
        end = start + outline.numel() * outline.element_size()
        kind = _TYPE_NAMES[outline.dtype]
        header[name] = {"dtype": kind, "shape": list(outline.shape), "data_offsets": [start, end]}
        start = end
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for name in names:
            file.write(as_bytes(read(name).to("cpu", outlines[name].dtype)))


def as_bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().contiguous().flatten().view(torch.uint8).numpy().data
