"""Turn examples that a program holds into a table on the disk, which any rank can read."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from seqtrain.errors import UserError
from seqtrain.store.cache import cached
from seqtrain.store.files import as_json


def table_of(data: Any, name: str, columns: Mapping[str, str] | None = None) -> Path:
    """`data` is a path, pairs, dicts, a dict of columns, a DataFrame or a `datasets.Dataset`.

    The table lies in the cache, and its line N is example N. `columns` renames a pair's sides.
    """
    if isinstance(data, str | os.PathLike):
        return Path(data)
    lines = []
    for number, row in enumerate(_rows(data, name), 1):
        try:
            lines.append(f"{as_json(_plain(_named(row, columns or {})))}\n".encode())
        except (TypeError, ValueError) as error:
            raise UserError(f"{name}, example {number}: {error}.") from None
    content = b"".join(lines)
    file = f"{name}.jsonl"

    def write(folder: Path) -> None:
        (folder / file).write_bytes(content)

    return cached("tables", [name, hashlib.sha256(content).hexdigest()], write) / file


def _rows(data: Any, name: str) -> Iterator[Any]:
    if hasattr(data, "isna"):  # pandas, whose missing cells are of several types
        return iter(data.astype(object).where(data.notna(), None).to_dict("records"))
    if hasattr(data, "iter_rows"):  # Polars
        return iter(data.iter_rows(named=True))
    if not isinstance(data, Mapping):
        return iter(data)
    if any(hasattr(column, "column_names") for column in data.values()):
        raise UserError(f"{name} holds the splits {', '.join(data)}. Give one of them.")
    if len({len(column) for column in data.values()}) > 1:
        raise UserError(f"{name}: the columns {', '.join(data)} differ in length.")
    return (dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True))


def _named(row: Any, columns: Mapping[str, str]) -> Mapping[Any, Any]:
    if isinstance(row, Mapping):
        return row
    if isinstance(row, str) or len(row) != 2:
        raise ValueError("give a pair of a source and a target, or a dict")
    return {columns.get("source", "source"): row[0], columns.get("target", "target"): row[1]}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(name): _plain(inner) for name, inner in value.items()}
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.path.abspath(value) if isinstance(value, os.PathLike) else value
