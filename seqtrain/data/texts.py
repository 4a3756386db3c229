"""Copy examples out of their files once, so that any of them can be looked up."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import numpy as np

from seqtrain.data.files import Files, Format, Reading, Row
from seqtrain.data.languages import Languages, language_of_file, named_language
from seqtrain.data.oddities import Oddities
from seqtrain.data.ragged import Array, Ragged, RaggedWriter, map_array
from seqtrain.data.reader import read_rows, reading_progress
from seqtrain.data.strings import normalize
from seqtrain.errors import UserError
from seqtrain.store.cache import cached, digest, fingerprint
from seqtrain.store.files import read_json, write_json
from seqtrain.vocab.spelling import control_characters

BLANK = 0  # the hash of a text with nothing but white space

_ATTEMPTS = 3


class _Changed(UserError):
    """A file is no longer the one that was hashed."""


def text_hash(text: str) -> bytes:
    if not text or text.isspace():
        return bytes(8)
    return hashlib.blake2b(text.encode(), digest_size=8).digest()


def loose_hash(text: str) -> bytes:
    """Whatever its letter case and spacing."""
    return text_hash(" ".join(normalize(text).casefold().split()))


class Texts:
    """The examples of some files as they were read, with a hash of every text."""

    def __init__(self, files: Files, format: Format, audio_dir: str | None = None) -> None:
        self.audio_dir = audio_dir
        self.files = files
        self.fields = files.fields
        self.lists = format.lists
        self._format = format
        for attempts_left in reversed(range(_ATTEMPTS)):
            self._contents = [fingerprint(path) for path in files.paths]
            try:
                self._folder = self._cached()
                break
            except _Changed:
                if not attempts_left:
                    raise
        self.fingerprint = digest(self._contents)
        summary = read_json(self.folder / "summary.json")
        self.notes: list[str] = summary["notes"]
        self.warnings: list[str] = summary["warnings"]
        self.controls: dict[str, str] = summary["controls"]  # each field's control characters
        self.counts: dict[str, int] = summary["counts"]
        self.first_skipped: dict[str, str] = summary["first_skipped"]
        self.header: list[str] | None = summary["header"]
        self.languages = languages_of(files, format, summary["languages"])
        self._length: int = summary["examples"]
        self._file_starts: list[tuple[int, int]] = summary["file_starts"]
        if not self._length:
            skipped = "".join(f" ({what}: {number:,})" for what, number in self.counts.items())
            raise UserError(f"{files.paths[0]} holds no examples{skipped}. Check the file.")

    def _cached(self) -> Path:
        files = self.files

        def copy(folder: Path) -> None:
            _copy(files, self._format, folder)
            for path, content in zip(files.paths, self._contents, strict=True):
                if fingerprint(path) != content:
                    raise _Changed(f"{path} has changed while in use. Wait until it is complete.")

        # Names are part of the key only because the notes mention them.
        names = [path.name for path in files.paths]
        how = [
            files.limit,
            files.kaldi,
            files.starts_with_audio,
            files.holds_chats,
            asdict(self._format),
        ]
        key = [self._contents, names, self.fields, *how]
        return cached("texts", key, copy)

    @property
    def folder(self) -> Path:
        """The entry in the cache, which is made again if someone has deleted it."""
        if not self._folder.is_dir():
            self._folder = self._cached()
        return self._folder

    def __len__(self) -> int:
        return self._length

    def column(self, field: str) -> Ragged:
        return Ragged(self.folder / field, np.uint8, len(self))

    def hashes(self, field: str) -> Array:
        return map_array(self.folder / f"{field}.hashes", np.uint64, len(self))

    def read(self, field: str, rows: Iterable[int]) -> Iterator[str]:
        """Read without mapping, so that a pass over a corpus does not become resident."""
        column = self.column(field)
        with column.path.open("rb") as stream:
            for row in rows:
                start, end = column.offsets[row : row + 2].tolist()
                stream.seek(start)
                yield stream.read(end - start).decode()

    def line(self, row: int) -> int:
        return int(map_array(self.folder / "lines", np.int64, len(self))[row])

    def path(self, row: int) -> Path:
        _, file = self._file_starts[bisect_right(self._file_starts, row, key=lambda s: s[0]) - 1]
        return self.files.paths[file]

    def origin(self, row: int) -> str:
        return f"{self.path(row)}, line {self.line(row)}"


def languages_of(files: Files, format: Format, declared: list[Languages]) -> list[Languages]:
    """Those that the files declare, or else those that their columns or endings both name."""
    if declared or len(files.fields) < 2 or files.kaldi:
        return [(source, target) for source, target in declared]
    if files.tables:
        names = (format.columns.get(field, field) for field in (files.fields[0], "target"))
        found = [tuple(named_language(name.rpartition(".")[2]) for name in names)]
    else:
        pairs = zip(files.aligned[0], files.aligned[-1], strict=True)
        found = [tuple(map(language_of_file, pair)) for pair in pairs]
    return list(dict.fromkeys((a, b) for a, b in found if a and b and a != b))


def _blocks(rows: Iterator[Row]) -> Iterator[list[Row]]:
    """Group rows by file, in bounded memory."""
    block: list[Row] = []
    size = 0
    for row in rows:
        if block and (size > 1 << 21 or row.path is not block[0].path):
            yield block
            block = []
            size = 0
        block.append(row)
        size += 100 + sum(map(len, row.texts))
    if block:
        yield block


def _copy(files: Files, format: Format, folder: Path) -> None:
    examples = 0
    oddities = Oddities()
    controls: list[set[str]] = [set() for _ in files.fields]
    file_starts: dict[Path, int] = {}
    progress = reading_progress(f"reading {files.paths[0].name}", files)
    with ExitStack() as stack:
        reading = Reading(stack.enter_context(progress))
        lines = stack.enter_context((folder / "lines").open("wb"))
        columns = [stack.enter_context(RaggedWriter(folder / field)) for field in files.fields]
        hashes = [stack.enter_context((folder / f"{f}.hashes").open("wb")) for f in files.fields]
        for block in _blocks(read_rows(files, format, reading)):
            file_starts.setdefault(block[0].path, examples)
            examples += len(block)
            oddities.add(block)
            lines.write(np.array([row.line for row in block], np.int64).tobytes())
            for side, texts in enumerate(zip(*(row.texts for row in block), strict=True)):
                controls[side] |= control_characters("".join(texts))
                encoded = [text.encode() for text in texts]
                columns[side].extend(b"".join(encoded), [len(text) for text in encoded])
                hashes[side].write(b"".join(map(text_hash, texts)))
    numbers = {path: number for number, path in reversed(list(enumerate(files.paths)))}
    summary = {
        "examples": examples,
        "file_starts": [(start, numbers[path]) for path, start in file_starts.items()],
        "controls": {f: "".join(sorted(c)) for f, c in zip(files.fields, controls, strict=True)},
        "notes": reading.notes,
        "warnings": list(dict.fromkeys([*reading.warnings, *oddities.warnings()])),
        "counts": dict(+reading.counts),
        "first_skipped": reading.first_skipped,
        "languages": list(reading.languages),
        "header": reading.header,
    }
    write_json(folder / "summary.json", summary)
