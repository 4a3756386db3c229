"""Declare a config key, with its default, its meaning and its bounds."""

from dataclasses import field
from typing import Any, Literal

Auto = Literal["auto"]


def key(default: Any, doc: str, **rules: Any) -> Any:
    """Return a dataclass field for a config key. A callable default is a factory.

    The rules are the bounds `least`, `above`, `most` and `below`, and `path` for names of files.
    """
    metadata = {"doc": doc, **rules}
    if callable(default):
        return field(default_factory=default, metadata=metadata)
    return field(default=default, metadata=metadata)
