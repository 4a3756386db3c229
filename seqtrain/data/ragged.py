"""Store many arrays of different lengths in two flat files, and map them back into memory."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from seqtrain.errors import UserError

Array = NDArray[Any]


# Each map holds a file open, so those who need the same file share one.
_maps: WeakValueDictionary[tuple[Path, int], Array] = WeakValueDictionary()


def map_array(path: Path, dtype: DTypeLike, length: int) -> Array:
    if not path.is_file() or path.stat().st_size != length * np.dtype(dtype).itemsize:
        raise UserError(f"the cached file {path} has changed while in use. Run the command again.")
    if not length:
        return np.empty(0, dtype)
    key = path, path.stat().st_ino
    if (array := _maps.get(key)) is None:
        array = _maps[key] = np.asarray(np.memmap(path, dtype, "r"))
    return array


class RaggedWriter(ExitStack):
    def __init__(self, stem: Path) -> None:
        super().__init__()
        self._stem = stem
        self._end = 0

    def __enter__(self) -> Self:
        self._values = self.enter_context(Path(f"{self._stem}.values").open("wb"))
        self._offsets = self.enter_context(Path(f"{self._stem}.offsets").open("wb"))
        self._offsets.write(np.int64(0).tobytes())
        return self

    def extend(self, values: bytes, lengths: Array | list[int]) -> None:
        """Append several items, given end to end."""
        ends = self._end + np.cumsum(lengths, dtype=np.int64)
        self._values.write(values)
        self._offsets.write(ends.tobytes())
        self._end = int(ends[-1])


class Ragged:
    def __init__(self, stem: Path, dtype: DTypeLike, length: int) -> None:
        self.path = Path(f"{stem}.values")
        self.offsets = map_array(Path(f"{stem}.offsets"), np.int64, length + 1)
        self.values = map_array(self.path, dtype, int(self.offsets[-1]))

    def __getitem__(self, index: int) -> Array:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def lengths(self) -> Array:
        lengths = np.empty(len(self.offsets) - 1, np.int32)
        np.subtract(self.offsets[1:], self.offsets[:-1], out=lengths, casting="unsafe")
        return lengths
