"""Write examples and records into the files of a folder."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from seqtrain.data.files import Files, Row
from seqtrain.store.files import open_text


class Sinks(ExitStack):
    """The open files of one folder."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    def open(self, name: str) -> "Sink":
        return Sink(self.enter_context(open_text(self._folder / name)).write)

    def examples(self, name: str, files: Files) -> "ExampleSink":
        """Aligned files stay aligned files. Tables become JSON Lines, which can hold any text."""
        names = [f"{name}.jsonl"] if files.tables else [f"{name}.{field}" for field in files.fields]
        return ExampleSink([self.open(name) for name in names], files)


class Sink:
    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write

    def line(self, text: str) -> None:
        self._write(text + "\n")

    def record(self, values: dict[str, object]) -> None:
        self.line(json.dumps(values, ensure_ascii=False))


class ExampleSink:
    def __init__(self, sinks: list[Sink], files: Files) -> None:
        self._sinks = sinks
        self._files = files

    def add(self, row: Row) -> None:
        if self._files.tables:
            self._sinks[0].record(dict(zip(self._files.fields, row.texts, strict=True)))
        else:
            for sink, text in zip(self._sinks, row.texts, strict=True):
                sink.line(text)
