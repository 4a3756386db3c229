"""Write a data set as one line-aligned file for each split and field."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path


def write_rows(
    folder: Path,
    splits: Mapping[str, Iterable[Sequence[str]]],
    fields: Sequence[str] = ("source", "target"),
) -> None:
    for split, rows in splits.items():
        with ExitStack() as stack:
            paths = (folder / f"{split}.{field}" for field in fields)
            streams = [stack.enter_context(path.open("w", encoding="utf-8")) for path in paths]
            for row in rows:
                for stream, text in zip(streams, row, strict=True):
                    stream.write(text + "\n")
