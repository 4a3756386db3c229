"""Read the wanted keys of files that hold named values: JSON Lines, a JSON array and Parquet."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from seqtrain.data.files import EMPTY_ROWS, Row, UnclearColumns
from seqtrain.data.formats.source import MAX_RECORD, Source
from seqtrain.data.languages import named_language
from seqtrain.data.messages import without_nulls
from seqtrain.data.strings import MAX_LINE
from seqtrain.errors import UserError, import_extra


class _Number(str):
    """A number stays as it was written: 1.10 is a text, not 1.1."""


_DECODER = json.JSONDecoder(parse_int=_Number, parse_float=_Number, strict=False)
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]\ufeff]*")


LOG_COLUMNS = ("messages", "conversations", "conversation")
_FOR_CHATS = "For a chat log, use +recipe=finetune_chat"


class _BadRecord(Exception):
    pass


class _Picker:
    """Takes the wanted texts out of records. The first record says where they are."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.keys: list[list[str]] = []

    def texts(self, record: dict[str, Any], line: int) -> list[str]:
        source = self.source
        if not self.keys:
            self.choose_keys(record, f"{source.path}, line {line}")
        pairs = zip(self.keys, source.fields, strict=True)
        texts = [
            _text(record, key, field in source.format.lists, field in source.nested)
            for key, field in pairs
        ]
        return texts + [self._optional(record, name) for name in source.optional]

    def choose_keys(self, record: dict[str, Any], where: str) -> None:
        """Any key of a chat may matter, so those that are left are named."""
        source = self.source
        source.reading.codes |= dict.fromkeys(filter(named_language, record))
        self.keys = _find_keys(source, record, where)
        used = {name.casefold() for name in (*(key[0] for key in self.keys), *source.optional)}
        if source.nested and (left := [name for name in record if name.casefold() not in used]):
            source.note(f"keys that are not used: {', '.join(left[:30])}")

    def _optional(self, record: dict[str, Any], name: str) -> str:
        """It lies beside the first field."""
        try:
            return _text(record, [*self.keys[0][:-1], name], False, name in self.source.nested)
        except _BadRecord:
            return ""

    def rows(self, records: Iterable[tuple[int, dict[str, Any]]]) -> Iterator[Row]:
        for line, record in records:
            try:
                texts = self.texts(record, line)
            except _BadRecord as problem:
                self.source.bad_row(line, json.dumps(record, default=str), str(problem))
            else:
                yield Row(self.source.path, line, texts)


def read_json_lines(source: Source) -> Iterator[Row]:
    source.note("JSON Lines", source.encoding)
    for row in json_rows(source, source.lines()):
        yield row if row.texts else source.skipped(row.line, EMPTY_ROWS)


def json_rows(source: Source, lines: Iterable[str]) -> Iterator[Row]:
    """A blank line gives a row with no texts."""
    picker = _Picker(source)
    for line, text in enumerate(lines, 1):
        try:
            texts = picker.texts(_parse(text), line) if text.strip() else []
        except _BadRecord as problem:
            source.bad_row(line, text, str(problem))
        else:
            yield Row(source.path, line, texts)


def read_array(source: Source) -> Iterator[Row]:
    source.note("a JSON array", source.encoding)
    return _Picker(source).rows(_objects(source))


def _objects(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield an array's objects with their lines, holding little more than one at a time."""
    text = ""
    line = 1
    is_closed = False
    for piece in chain(source.text(), [""]):
        text += piece
        position = 0
        while gap := _BETWEEN_OBJECTS.match(text, position):
            line += gap[0].count("\n")
            position = gap.end()
            is_closed = is_closed or "]" in gap[0]
            if position == len(text):
                break
            try:
                record, end = _DECODER.raw_decode(text, position)
            except (ValueError, RecursionError) as error:
                if piece and len(text) - position < MAX_RECORD:
                    break  # the rest may be in the next piece
                raise source.error(
                    line,
                    f"not a whole JSON object of at most {MAX_RECORD:,} characters "
                    f"({getattr(error, 'msg', error)}). Fix it.",
                ) from None
            if not isinstance(record, dict):
                raise source.error(line, "an item of the array is not a JSON object. Fix it.")
            yield line, record
            line += text.count("\n", position, end)
            position = end
            is_closed = False
        text = text[position:]
    if not is_closed:
        raise source.error(line, "the array does not end, so the file is cut short. Copy it again.")


def read_parquet(source: Source) -> Iterator[Row]:
    path = source.path
    progress = source.reading.progress
    arrow = import_extra("pyarrow", f"reading {path}", "parquet")
    parquet = import_extra("pyarrow.parquet", f"reading {path}", "parquet")
    source.note("Parquet")
    try:
        table = parquet.ParquetFile(path)
        picker = _Picker(source)
        picker.choose_keys(_outline(table.schema_arrow), str(path))
        optional = set(source.optional) & set(table.schema_arrow.names)
        batches = table.iter_batches(1024, columns=[*{key[0] for key in picker.keys} | optional])
        row_bytes = path.stat().st_size / max(1, table.metadata.num_rows)
        records = (record for batch in batches for record in batch.to_pylist())
        if source.nested:  # Parquet gives every object all the keys that any has
            records = ({k: without_nulls(v) for k, v in record.items()} for record in records)
        for row in picker.rows(enumerate(records, 1)):
            if progress:
                progress.advance(row_bytes)
            yield row
    except (arrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a whole Parquet file ({error}). Copy it again.") from None


def _outline(columns: Any) -> dict[str, Any]:
    """An Arrow schema in the shape of one of its records."""
    return {c.name: _outline(c.type) if hasattr(c.type, "fields") else None for c in columns}


def _parse(text: str) -> dict[str, Any]:
    try:
        record = _DECODER.decode(text)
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


def _find_keys(source: Source, record: dict[str, Any], where: str) -> list[list[str]]:
    leaves = {".".join(key): key for key in _leaves(record)}
    loose = {name.strip().casefold(): key for name, key in leaves.items()}
    numbered = {str(number): key for number, key in enumerate(leaves.values(), 1)}
    keys = []
    for field in source.fields:
        name = source.column(field)
        key = leaves.get(name) or loose.get(name.strip().casefold()) or numbered.get(name)
        if key is None:
            raise UnclearColumns(
                f"{where}: no key {name!r}. Set data.columns.{field} to one of: "
                f"{', '.join(list(leaves)[:30])}."
                + (f" {_FOR_CHATS}." if loose.keys() & LOG_COLUMNS and not source.nested else "")
            )
        keys.append(key)
    return keys


def _text(record: dict[str, Any], key: list[str], is_list: bool, is_nested: bool = False) -> str:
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
    if is_nested and isinstance(value, list | dict):
        value = _as_json(value)
    if isinstance(value, list) and name.casefold() in LOG_COLUMNS:
        raise _BadRecord(f"{name!r} holds a list instead of a string. {_FOR_CHATS}")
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


def _as_json(value: Any) -> str:
    """With its numbers as numbers, as the arguments of a tool call need them."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_as_json(str(k))}: {_as_json(v)}' for k, v in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_json, value))}]"
    is_number = isinstance(value, _Number)
    return str(value) if is_number else json.dumps(value, ensure_ascii=False, default=str)
