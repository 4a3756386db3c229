"""The mark before a menu's underlined letter, as in `_File`. It is no part of the word."""

from collections.abc import Iterable

import regex

from seqtrain.documents.units import Unit, spelt

_MARKS = "_&"
_FEWEST = 3  # messages that show a catalogue to use a mark
_LONGEST = 80


def mark_of(messages: Iterable[str]) -> str | None:
    """The one that most often stands before a word's capital."""
    texts = list(messages)
    patterns = {mark: regex.compile(rf"(?<![\w&]){mark}\p{{Lu}}\p{{Ll}}") for mark in _MARKS}
    counts = {mark: sum(bool(patterns[mark].search(text)) for text in texts) for mark in _MARKS}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] >= _FEWEST else None


def taken_out(text: str, mark: str | None) -> tuple[str, str]:
    """Return the text without it, and its letter. `file_name` and `&amp;` have none."""
    if not mark or text.count(mark) != 1 or len(text) > _LONGEST:
        return text, ""
    found = regex.search(
        rf"(?<![\w%${{])(\p{{L}}*){regex.escape(mark)}(\p{{L}})(\p{{L}}*)(?![\w;])", text
    )
    if not found:
        return text, ""
    before, letter, after = found.groups()
    is_identifier = mark == "_" and len(before) > 1 and (before + letter + after).isupper()
    is_identifier |= mark == "_" and before.islower() and min(len(before), len(after)) >= 3
    return (text, "") if is_identifier else (text.replace(mark, ""), letter)


def put_back(parts: Unit, mark: str, letter: str) -> str:
    """It goes on the same letter, or else on the first, and never into a placeholder."""
    for pattern in (regex.escape(letter), r"[\p{Latin}\p{Cyrillic}\p{Greek}]"):
        for place, part in enumerate(parts):
            if isinstance(part, str) and (found := regex.search(pattern, part, regex.IGNORECASE)):
                marked = part[: found.start()] + mark + part[found.start() :]
                return spelt([*parts[:place], marked, *parts[place + 1 :]])
    return f"{spelt(parts)}({mark}{letter.upper()})"  # as in Chinese and Japanese menus
