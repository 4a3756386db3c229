"""Translate the values of a JSON file of messages. Every other character stays."""

import json
import re
from collections.abc import Iterator
from typing import Any

from seqtrain.documents.units import Job, spliced

_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?', re.DOTALL)
_LOCALE = re.compile(r'("@@locale"\s*:\s*)"[\w-]*"')
_MESSAGE_KEYS = {"message", "defaultMessage"}
_NOTE_KEYS = {"description", "placeholders", "id"}  # beside a message, they are for translators


class _Object(list[tuple[str, Any]]):
    """Its pairs in order, even if a key repeats."""


def translate(job: Job) -> bytes:
    text = job.text("JSON")
    try:
        values = list(_strings(json.loads(text, object_pairs_hook=_Object, parse_int=float), True))
    except (ValueError, RecursionError) as error:
        raise job.source.error(getattr(error, "lineno", 1), "not valid JSON. Fix it.") from None
    places = [found.span(1) for found in _STRING.finditer(text) if not found[2]]
    wanted = [(place, value) for place, value in zip(places, values, strict=True) if value]
    results = job.translate([[value] for _, value in wanted])
    for (_, value), result in zip(wanted, results, strict=True):
        job.log_note(value, result)
    edits = (
        (*place, json.dumps(result.text, ensure_ascii=False))
        for (place, value), result in zip(wanted, results, strict=True)
        if result.text != value
    )
    written = spliced(text, edits)
    if language := job.languages[1]:
        written = _LOCALE.sub(rf'\1"{language.replace("-", "_")}"', written)
    return written.encode(errors="backslashreplace")


def _strings(value: Any, is_wanted: bool) -> Iterator[str]:
    """Yield every string that is no key, or a blank one for one that is to stay."""
    if isinstance(value, _Object):
        names = {key for key, inner in value if isinstance(inner, str)} & _MESSAGE_KEYS
        is_entry = names and all(key in _MESSAGE_KEYS | _NOTE_KEYS for key, _ in value)
        for key, inner in value:
            is_note = key.startswith(("@", "$")) or (is_entry and key not in names)
            yield from _strings(inner, is_wanted and not is_note)
    elif isinstance(value, list):
        for inner in value:
            yield from _strings(inner, is_wanted)
    elif isinstance(value, str):
        yield value if is_wanted else ""
