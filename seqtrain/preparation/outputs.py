"""Write several files of examples, all of them or none."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from seqtrain.data.files import Files, Row
from seqtrain.store.files import text_output
from seqtrain.store.kinds import refuse_overwriting


class Outputs(ExitStack):
    """Files get their names only when the block ends without an error."""

    def __init__(self, folder: Path, inputs: Sequence[Path]) -> None:
        super().__init__()
        self._folder = folder
        self._inputs = list(inputs)

    def open(self, name: str) -> "Sink":
        path = self._folder / name
        refuse_overwriting(self._inputs, [path])
        return Sink(self.enter_context(text_output(path)).write)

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
