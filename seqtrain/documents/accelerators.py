"""The mark before a menu's underlined letter, as in `_File`. It is no part of the word."""

from collections.abc import Sequence

import regex

from seqtrain.documents.units import Unit, spelt

_MARKS = "_&"
_FEWEST = 3  # messages that show a catalogue to use a mark
_LONGEST = 80
_SHORT_LABEL = 4  # words


class Accelerators:
    """Those of one catalogue. `declared` is the mark that its header names, if any."""

    def __init__(self, messages: Sequence[str], declared: str | None = None) -> None:
        self._words = {word.lower() for text in messages for word in regex.findall(r"\w+", text)}
        counts = {mark: sum(bool(self._find(m, mark)) for m in messages) for mark in _MARKS}
        commonest = max(counts, key=counts.__getitem__)
        is_common = counts[commonest] >= max(_FEWEST, len(messages) / 100)
        self._mark = declared or (commonest if is_common else "")

    def taken_out(self, text: str) -> tuple[str, str]:
        """Return the text without it, and its letter."""
        found = self._mark and self._find(text, self._mark)
        if not found:
            return text, ""
        return text[: found.end(1)] + text[found.start(2) :], found[2]

    def put_back(self, parts: Unit, letter: str) -> str:
        """It goes on the same letter, or else on the first, and never into a placeholder."""
        for pattern in (regex.escape(letter), r"[\p{Latin}\p{Cyrillic}\p{Greek}]"):
            for place, part in enumerate(parts):
                if isinstance(part, str) and (found := regex.search(f"(?i){pattern}", part)):
                    marked = part[: found.start()] + self._mark + part[found.start() :]
                    return spelt([*parts[:place], marked, *parts[place + 1 :]])
        return f"{spelt(parts)}({self._mark}{letter.upper()})"  # as in Chinese and Japanese menus

    def _find(self, text: str, mark: str) -> regex.Match[str] | None:
        """A doubled mark, `&amp;` and `user_id` have none."""
        if len(text) > _LONGEST or text.replace(2 * mark, "").count(mark) != 1:
            return None
        sign = regex.escape(mark)
        pattern = rf"(?<![\w%${{&])(\p{{L}}*+){sign}([\p{{L}}\d])(\p{{L}}*+)(?![\w;])"
        if not (found := regex.search(pattern, text)):
            return None
        word = "".join(found.groups())
        is_label = word.istitle() and len(text.split()) <= _SHORT_LABEL
        return found if not found[1] or is_label or word.lower() in self._words else None
