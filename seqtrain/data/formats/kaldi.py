"""Read a Kaldi data folder: `wav.scp`, `text` and any `segments`, joined by their ids."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from seqtrain.data.files import Files, Row, regular_file
from seqtrain.data.formats.recordings import segment_name
from seqtrain.data.formats.source import Source

_NOT_A_FILE = re.compile(r"^\||\|$|^-$|\.ark:\d+$")
_CHANNELS = {"A": "0", "B": "1"}
_Entries = dict[str, tuple[int, str]]  # each id's line, and the rest of that line


def kaldi_files(files: Files, folder: Path, key: str) -> Files:
    names = ["wav.scp", "text"] if len(files.fields) > 1 else ["wav.scp"]
    if (folder / "segments").exists():
        names.append("segments")
    sides = tuple((regular_file(folder / name, key),) for name in names)
    return replace(files, aligned=sides, kaldi=True)


def read_kaldi(sources: list[Source]) -> Iterator[Row]:
    """Without `segments`, each recording is one utterance."""
    by_name = {source.path.name: source for source in sources}
    listing = by_name["wav.scp"]
    text = by_name.get("text")
    utterances = _entries(listing)
    for line, path in utterances.values():
        if _NOT_A_FILE.search(path):
            raise listing.error(
                line,
                "this is a command or an archive, and seqtrain runs none. Convert the audio to "
                "WAV or FLAC, and give that file's path.",
            )
    if segments := by_name.get("segments"):
        listing, utterances = segments, _segments(segments, listing, utterances)
    listing.note("a Kaldi folder", listing.encoding)
    transcripts = {}
    if text:
        transcripts = _entries(text)
        _require(listing, utterances, text, transcripts)
        _require(text, transcripts, listing, utterances)
    for name, (line, path) in utterances.items():
        yield Row(listing.path, line, [path, transcripts[name][1]] if text else [path], name)


def _require(source: Source, entries: _Entries, other: Source, partners: _Entries) -> None:
    for name, (line, _) in entries.items():
        if name not in partners:
            raise source.error(line, f"{name} has no line in {other.path}. Add one.")


def _segments(source: Source, listing: Source, recordings: _Entries) -> _Entries:
    utterances = {}
    for name, (line, rest) in _entries(source).items():
        try:
            recording, start, end, *channel = rest.split()[:4]
            _require(source, {recording: (line, "")}, listing, recordings)
            until = None if float(end) == -1 else float(end)
            segment = segment_name(recordings[recording][1], float(start), until)
            if channel:
                segment += f"&channel={int(_CHANNELS.get(channel[0].upper(), channel[0]))}"
            utterances[name] = line, segment
        except ValueError:
            raise source.error(
                line, "expected an utterance, a recording, and a start before an end. Fix the line."
            ) from None
    return utterances


def _entries(source: Source) -> _Entries:
    entries: _Entries = {}
    for line, text in enumerate(source.lines(), 1):
        if text.strip():
            name, *rest = text.strip().split(maxsplit=1)
            if name in entries:
                raise source.error(line, f"{name} is also on line {entries[name][0]}. Keep one.")
            entries[name] = line, "".join(rest)
    return entries
