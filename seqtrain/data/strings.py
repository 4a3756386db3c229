"""The string of a field: how it is normalised, and how it holds a list of texts."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence

from seqtrain.errors import UserError

Fields = Mapping[str, str]  # one example's texts, by field

MAX_LINE = 1_000_000  # characters
_LIKE_A_LIST = re.compile(r"""\s*\[\s*(["']|\]\s*$)""")


def checked_string(text: object, name: str) -> str:
    """Refuse what a program has passed, if no file could hold it."""
    if not isinstance(text, str):
        raise UserError(f"{name} is a {type(text).__name__}, not a string.")
    if len(text) > MAX_LINE or text != text.encode(errors="replace").decode():
        raise UserError(f"{name} is not valid Unicode of at most {MAX_LINE:,} characters.")
    return text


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
