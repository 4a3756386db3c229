"""What the name of a field means, and how a field holds a list of texts."""

import functools
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence

Fields = Mapping[str, str]  # one example's texts, by field

AUDIO = "audio"
RESERVED = ("target", "prefix", "score")
SCORED_PAIR = ("sentence1", "sentence2", "score")
_LIKE_A_LIST = re.compile(r"""\s*\[\s*(["']|\]\s*$)""")


@functools.cache
def is_source(field: str) -> bool:
    """Further references are called `target 2` and so on."""
    return field.partition(" ")[0] not in RESERVED


def side_of(field: str) -> str:
    """Which of the two tokenizers a field goes through."""
    return "source" if is_source(field) else "target"


def normalize(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def join_items(items: Sequence[str]) -> str:
    """A list is kept as JSON, except that a list with no text in it is blank."""
    return json.dumps(items, ensure_ascii=False) if any(items) else ""


def split_items(text: str) -> list[str]:
    """A text that does not look like a list is a list of one. A broken list is a ValueError."""
    if not _LIKE_A_LIST.match(text):
        return [text]
    items = json.loads(text, strict=False)
    if not all(isinstance(item, str) for item in items):
        raise ValueError("not all are texts")
    "".join(items).encode()  # half of a surrogate pair fails here
    return items or [""]
