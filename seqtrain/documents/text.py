"""Translate plain text, and keep its paragraphs and its indentation."""

import re
import textwrap

from seqtrain.documents.units import Job

_LINE = re.compile(r"([ \t]*(?:(?:[-*\u2022]|\d+[.)])[ \t]+)?)([^\r\n]*)(\r\n|\r|\n|\Z)")
_SHORTEST_WRAPPED = 40  # characters


def translate(job: Job) -> bytes:
    paragraphs: list[list[re.Match[str]]] = []
    for line in _LINE.finditer(job.text("plain text")):
        if paragraphs and _goes_on(paragraphs[-1][-1], line):
            paragraphs[-1].append(line)
        else:
            paragraphs.append([line])
    originals = [" ".join(line[2] for line in lines) for lines in paragraphs]
    written = []
    results = job.translate_prose([[original] for original in originals])
    for lines, original, result in zip(paragraphs, originals, results, strict=True):
        job.log_note(original, result)
        is_same = result.text == original
        written += [line[0] for line in lines] if is_same else [_wrapped(result.text, lines)]
    return "".join(written).encode()


def _goes_on(line: re.Match[str], following: re.Match[str]) -> bool:
    """Whether a sentence has been wrapped. Lines that each hold one stay lines."""
    is_open = len(line[2]) >= _SHORTEST_WRAPPED and line[2].rstrip()[-1:] not in ".!?:;"
    return (
        is_open
        and following[2][:1].islower()
        and following[1].expandtabs() == " " * len(line[1].expandtabs())
    )


def _wrapped(text: str, lines: list[re.Match[str]]) -> str:
    first, last = lines[0], lines[-1]
    if len(lines) > 1:
        width = max(len(line[2]) for line in lines)
        rows = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
        text = (first[3] + last[1]).join(rows)
    return first[1] + text + last[3]
