"""What a format hands to a translator: sentences, with the markup that stands inside them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from seqtrain.data.formats.source import Source
from seqtrain.data.languages import Languages
from seqtrain.progress import log

_NAME = re.compile(r"(?<!\S)(&[a-z]\w*+|[a-z0-9]*+_\w++)(?![^\s.,;:!?)]|[.,;:!?)]\S)", re.ASCII)


@dataclass(frozen=True, eq=False)
class Mark:
    """Something that has to come out unchanged, exactly once.

    Attributes:
        text: How the file spells it.
        opens: Whether a later mark closes it.
        closes: The mark that it closes.
        is_ordered: Whether no mark of its sentence may change places.
        payload: Whatever else the format needs to write it.
    """

    text: str = ""
    opens: bool = False
    closes: "Mark | None" = None
    is_ordered: bool = False
    payload: Any = None


Unit = Sequence[str | Mark]


@dataclass(frozen=True)
class Translation:
    """`flags` are reasons to review it, and `confidence` is that of its weakest line."""

    parts: Unit
    flags: tuple[str, ...] = ()
    confidence: float | None = None

    @property
    def note(self) -> str:
        """For the reviewer, if there is a reason."""
        expected = "" if self.confidence is None else f" (confidence {self.confidence:.0f})"
        return f"review: {', '.join(self.flags)}{expected}" if self.flags else ""

    @property
    def text(self) -> str:
        return spelt(self.parts)


@dataclass(frozen=True)
class Job:
    """One file to translate."""

    source: Source
    languages: Languages  # of the model
    translate: Callable[[Sequence[Unit]], list[Translation]]
    count_as_left: Callable[[Translation], Translation]
    review_below: float | None = None

    def translate_prose(self, units: Sequence[Unit]) -> list[Translation]:
        """Prose has no accelerators, so there `_exit` and `user_id` are names from a program."""
        return self.translate(
            [[own for part in unit for own in _names_apart(part)] for unit in units]
        )

    def note_on(self, translation: Translation) -> str:
        """For a file that is ready to publish, where only a reviewer wants notes."""
        return "" if self.review_below is None else translation.note

    def log_note(self, original: str, translation: Translation) -> None:
        """For a format that has no place for it."""
        if note := self.note_on(translation):
            log.warning("%s, at %r: %s", self.source.path, original[:60], note)

    def text(self, format: str) -> str:
        """With its line ends as they are."""
        return self.source.whole_text(format)


def _names_apart(part: str | Mark) -> Unit:
    if isinstance(part, Mark):
        return [part]
    return [Mark(own) if number % 2 else own for number, own in enumerate(_NAME.split(part))]


def spelt(parts: Unit, escape: Callable[[str], str] = str) -> str:
    return "".join(escape(part) if isinstance(part, str) else part.text for part in parts)


def has_words(parts: Unit) -> bool:
    return any(isinstance(part, str) and any(map(str.isalpha, part)) for part in parts)


def paired(parts: Iterable[str | Mark | tuple[str, str, bool]]) -> list[str | Mark]:
    """Turn each `(text, name, is_end)` into a mark. One without a partner stands alone."""
    found: list[str | Mark] = []
    opened: list[tuple[str, int]] = []  # names, and places in `found`
    for part in parts:
        if not isinstance(part, tuple):
            found.append(part)
            continue
        text, name, is_end = part
        start = None
        if not is_end:
            opened.append((name, len(found)))
        elif opened and opened[-1][0] == name:
            place = opened.pop()[1]
            found[place] = start = Mark(spelt(found[place : place + 1]), opens=True)
        found.append(Mark(text, closes=start))
    return found


def spliced(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """Replace spans, which are in order, and leave every other character as it is."""
    pieces = []
    done = 0
    for start, end, new in edits:
        pieces += [text[done:start], new]
        done = end
    return "".join([*pieces, text[done:]])
