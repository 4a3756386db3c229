"""Read a Kaldi data folder: `wav.scp` and `text`, joined by utterance."""

import re
from collections.abc import Iterator
from pathlib import Path

from seqtrain.data.files import Files, Format, Reading, Row, regular_file
from seqtrain.data.lines import read_lines
from seqtrain.errors import UserError

_NOT_A_FILE = re.compile(r"^\||\|$|^-$|\.ark:\d+$")


def kaldi_files(folder: Path, fields: tuple[str, ...], key: str, limit: int | None) -> Files:
    if (folder / "segments").exists():
        raise UserError(
            f"{key}: {folder} has a segments file, which seqtrain does not read. Cut the "
            "recordings into one file for each utterance."
        )
    sides = tuple((regular_file(folder / name, key),) for name in ("wav.scp", "text"))
    return Files(fields, aligned=sides, limit=limit, kaldi=True)


def read_kaldi(recordings: Path, text: Path, format: Format, reading: Reading) -> Iterator[Row]:
    paths, transcripts = (_entries(path, format, reading) for path in (recordings, text))
    for name, (line, path) in paths.items():
        if _NOT_A_FILE.search(path):
            raise UserError(
                f"{recordings}, line {line}: this is a command or an archive, and seqtrain runs "
                "none. Convert the audio to WAV or FLAC, and give that file's path."
            )
        if name not in transcripts:
            raise UserError(f"{recordings}, line {line}: {name} has no line in {text}. Add one.")
    for name, (line, _) in transcripts.items():
        if name not in paths:
            raise UserError(f"{text}, line {line}: {name} has no line in {recordings}. Add one.")
    for name, (line, path) in paths.items():
        yield Row(recordings, line, [path, transcripts[name][1]])


def _entries(path: Path, format: Format, reading: Reading) -> dict[str, tuple[int, str]]:
    entries: dict[str, tuple[int, str]] = {}
    for line, text in enumerate(read_lines(path, format.encoding, reading.progress), 1):
        if text.strip():
            name, *rest = text.strip().split(maxsplit=1)
            if name in entries:
                raise UserError(
                    f"{path}, line {line}: {name} is also on line {entries[name][0]}. Keep one."
                )
            entries[name] = line, "".join(rest)
    return entries
