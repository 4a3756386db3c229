"""The characters with which a source tells the model what to copy.

A placeholder stands for a protected span on both sides. A hint follows a source term with the
target term that it has to become: `the⦃ dog⦙ Köter⦄ barks`.
"""

PLACEHOLDERS = "⓵⓶⓷⓸⓹⓺⓻⓼"
_OPEN, _MIDDLE, _CLOSE = HINT_MARKERS = "⦃⦙⦄"
MARKERS = PLACEHOLDERS + HINT_MARKERS


def with_hint(text: str, start: int, end: int, term: str) -> str:
    """The term keeps the space before it, so that it has the pieces that it has in a target."""
    before = text[:start].removesuffix(" ")
    return f"{before}{_OPEN}{text[len(before) : end]}{_MIDDLE} {term}{_CLOSE}{text[end:]}"
