"""Read tables of recordings: their segments, and the layouts of well-known corpora.

A segment travels in the name of its file, as in a media fragment: `talk.wav#t=1.5,3`. Times that
are counted in samples are written `talk.wav#samples=24000,48000`, and `&channel=0` after
either takes the first channel alone.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from seqtrain.data.files import Row
from seqtrain.data.formats.source import Source

SEGMENT = re.compile(
    r"(.*)#(t|samples)=(\d+(?:\.\d+)?)(?:,(\d+(?:\.\d+)?))?" + r"(?:&channel=(\d+))?", re.S
)
_SEGMENT_COLUMNS = ("offset", "duration", "start", "stop")
# The columns of the audio and of its text in Common Voice, NeMo, SpeechBrain and audio folders.
_LAYOUTS = (
    ("path", "sentence"),
    ("audio_filepath", "text"),
    ("wav", "wrd"),
    ("file_name", "transcription"),
)


def segment_name(path: str, start: float, end: float | None, unit: str = "t") -> str:
    if not 0 <= start < math.inf or not (end is None or start < end < math.inf):
        raise ValueError("not a segment")
    return f"{path}#{unit}={start:.6f}" + ("" if end is None else f",{end:.6f}")


def read_recordings(source: Source, read: Callable[[Source], Iterator[Row]]) -> Iterator[Row]:
    """Read a table whose first field is audio."""
    source = replace(_with_layout(source), optional=_SEGMENT_COLUMNS)
    before = None
    warned = False
    for row in read(source):
        path, *texts = row.texts[: len(source.fields)]
        times = [text.strip() for text in row.texts[len(source.fields) :]]
        try:
            name = _with_segment(path.strip(), *times) if path.strip() and any(times) else path
        except ValueError:
            pairs = zip(_SEGMENT_COLUMNS, times, strict=True)
            shown = ", ".join(f"{column} {time[:20]}" for column, time in pairs if time)
            source.bad_row(row.line, path, f"not a stretch of a recording ({shown})")
            continue
        if before and name and before[0] == name and before[1:] != texts and not warned:
            source.warn(
                f", line {row.line}: the same recording has another text than on the line before. "
                "If these are segments, give the columns offset and duration in seconds."
            )
            warned = True
        before = [name, *texts]
        yield row._replace(texts=before)


def _with_segment(path: str, offset: str, duration: str, start: str, stop: str) -> str:
    """NeMo has `offset` and `duration` in seconds, SpeechBrain `start` and `stop` in samples."""
    if offset:
        end = float(offset) + float(duration) if duration and float(duration) else None
        return segment_name(path, float(offset), end)
    if start and stop and not float(start) == float(stop) == 0:
        until = None if float(stop) == -1 else int(stop)
        return segment_name(path, int(start), until, "samples")
    return path


def _with_layout(source: Source) -> Source:
    """Find the columns of a well-known corpus, unless the user has named them."""
    format = source.format
    fields = (*source.fields, *source.unused)
    header = _header(source)
    if len(fields) != 2 or format.columns or format.header is False or fields[0] in header:
        return source
    is_ljspeech = (source.path.parent / "wavs").is_dir() and not format.delimiter
    if is_ljspeech and re.match(r"[^|\n]+\|[^|\n]*\|[^|\n]*(\n|$)", source.start):
        columns = dict(zip(fields, ("1", "3"), strict=True))  # the third has numbers spelt out
        return replace(
            source, format=replace(format, columns=columns, delimiter="|", quoting=False)
        )
    for names in _LAYOUTS:
        if set(names[: len(source.fields)]) <= header:
            columns = dict(zip(fields, names, strict=True))
            return replace(source, format=replace(format, columns=columns))
    return source


def _header(source: Source) -> set[str]:
    """The keys of JSON at the start of a file, or else the cells of its first line."""
    if source.start.startswith(("{", "[")):
        return set(re.findall(r'"(\w+)"\s*:', source.start[:4096].casefold()))
    cells = re.split(r"[\t,;|]", source.start.partition("\n")[0].casefold())
    return {cell.strip(' "\r') for cell in cells}
