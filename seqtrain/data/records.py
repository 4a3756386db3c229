"""Read the wanted keys of files that hold named values: JSON Lines and Parquet."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from seqtrain.data.files import Format, Reading, Row
from seqtrain.data.lines import read_lines
from seqtrain.data.strings import MAX_LINE
from seqtrain.errors import UserError, import_extra


class _BadRecord(Exception):
    pass


def read_json_lines(
    path: Path, fields: tuple[str, ...], format: Format, reading: Reading
) -> Iterator[Row]:
    lines = read_lines(path, format.encoding, reading.progress)
    for row in json_rows(lines, path, fields, format, reading):
        if row.texts:
            yield row
        else:
            reading.counts["empty rows skipped"] += 1


def json_rows(
    lines: Iterable[str], path: Path, fields: tuple[str, ...], format: Format, reading: Reading
) -> Iterator[Row]:
    """A blank line gives a row with no texts."""
    keys: list[list[str]] = []
    for line, text in enumerate(lines, 1):
        texts = []
        try:
            if text.strip():
                record = _parse(text)
                keys = keys or _find_keys(record, fields, format, f"{path}, line {line}")
                texts = _texts(record, keys, fields, format)
        except _BadRecord as problem:
            reading.on_bad_row(Row(path, line, [text]), str(problem))
        else:
            yield Row(path, line, texts)


def read_parquet(
    path: Path, fields: tuple[str, ...], format: Format, reading: Reading
) -> Iterator[Row]:
    arrow = import_extra("pyarrow", f"reading {path}", "parquet")
    parquet = import_extra("pyarrow.parquet", f"reading {path}", "parquet")
    try:
        table = parquet.ParquetFile(path)
        keys = _find_keys(_outline(table.schema_arrow), fields, format, str(path))
        batches = table.iter_batches(1024, columns=list({key[0] for key in keys}))
        row_bytes = path.stat().st_size / max(1, table.metadata.num_rows)
        for line, record in enumerate((r for batch in batches for r in batch.to_pylist()), 1):
            if reading.progress:
                reading.progress.advance(row_bytes)
            try:
                texts = _texts(record, keys, fields, format)
            except _BadRecord as problem:
                reading.on_bad_row(Row(path, line, [str(record)]), str(problem))
            else:
                yield Row(path, line, texts)
    except (arrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a whole Parquet file ({error}). Copy it again.") from None


def _outline(columns: Any) -> dict[str, Any]:
    """An Arrow schema in the shape of one of its records."""
    return {c.name: _outline(c.type) if hasattr(c.type, "fields") else None for c in columns}


def _parse(text: str) -> dict[str, Any]:
    try:
        # Numbers stay as they were written: 1.10 is a text, not 1.1.
        record = json.loads(text, parse_int=str, parse_float=str, strict=False)
    except (ValueError, RecursionError) as error:
        raise _BadRecord(f"not one whole JSON object ({getattr(error, 'msg', error)})") from None
    if not isinstance(record, dict):
        raise _BadRecord("not a JSON object")
    return record


def _leaves(record: dict[str, Any]) -> Iterator[list[str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from ([key, *rest] for rest in _leaves(value))
        else:
            yield [key]


def _find_keys(
    record: dict[str, Any], fields: tuple[str, ...], format: Format, where: str
) -> list[list[str]]:
    leaves = {".".join(key): key for key in _leaves(record)}
    loose = {name.strip().casefold(): key for name, key in leaves.items()}
    numbered = {str(number): key for number, key in enumerate(leaves.values(), 1)}
    keys = []
    for field in fields:
        name = format.columns.get(field, field)
        key = leaves.get(name) or loose.get(name.strip().casefold()) or numbered.get(name)
        if key is None:
            raise UserError(
                f"{where}: no key {name!r}. Set data.columns.{field} to one of: "
                f"{', '.join(list(leaves)[:30])}."
            )
        keys.append(key)
    return keys


def _texts(
    record: dict[str, Any], keys: list[list[str]], fields: tuple[str, ...], format: Format
) -> list[str]:
    return [_text(record, key, f in format.lists) for key, f in zip(keys, fields, strict=True)]


def _text(record: dict[str, Any], key: list[str], is_list: bool) -> str:
    value: Any = record
    name = ".".join(key)
    for part in key:
        if value is None:
            break
        if isinstance(value, dict) and part not in value:
            part = next((k for k in value if k.casefold() == part.casefold()), part)
        if not isinstance(value, dict) or part not in value:
            raise _BadRecord(f"no key {name!r}")
        value = value[part]
    if is_list and value is not None:
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in items):
            raise _BadRecord(f"{name!r} holds something other than a list of strings")
        value = json.dumps(items, ensure_ascii=False)
    if isinstance(value, dict | list | bytes):
        raise _BadRecord(f"{name!r} holds a {type(value).__name__} instead of a string")
    text = "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)
    if len(text) > MAX_LINE:
        raise _BadRecord(f"{name!r} is longer than the limit of {MAX_LINE:,} characters")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise _BadRecord(f"{name!r} holds half of a surrogate pair") from None
    return text
