"""Notice text that has been read rightly, but is probably not what the user means."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from seqtrain.data.files import Row
from seqtrain.progress import count

_PIECES = (
    "text that is already split into subwords, with @@ or \u2581. Scores on pieces cannot be "
    "compared with others. Join the pieces, and let vocab=sentencepiece split them"
)
_RETURNS = (
    "a carriage return (CR) inside the text. Only LF ends a line, so if these are line ends, the "
    "pairs between them are shifted. Replace them"
)


@dataclass
class _Oddity:
    pattern: re.Pattern[str]
    message: str
    least_share: float
    rows: int = 0
    first: list[Row] = field(default_factory=list)


class Oddities:
    def __init__(self) -> None:
        self._rows = 0
        self._kinds = [
            _Oddity(re.compile(r"\r(?!\n)"), _RETURNS, least_share=0),
            _Oddity(re.compile(r"@@ (?<=[^\s@]@@ )| \u2581(?=\w)"), _PIECES, least_share=0.01),
        ]

    def add(self, rows: Sequence[Row]) -> None:
        self._rows += len(rows)
        together = " ".join(text for row in rows for text in row.texts)
        if not any(mark in together for mark in ("\r", "@@", "\u2581")):
            return
        for kind in self._kinds:
            found = [row for row in rows if any(map(kind.pattern.search, row.texts))]
            kind.rows += len(found)
            kind.first = [*kind.first, *found][:5]

    def warnings(self) -> Iterator[str]:
        for kind in self._kinds:
            if kind.rows > kind.least_share * self._rows:
                path = kind.first[0].path
                lines = ", ".join(str(row.line) for row in kind.first if row.path == path)
                yield f"{count(kind.rows, 'example')} ({path}, line {lines}) with {kind.message}."
