"""Which tokens may follow others, judged by their bytes.

A vocabulary with byte tokens can spell things that are not text: half of a character, or a control
character. And a forced prefix that ends inside a word has tokens that training never showed there.
"""

import functools
import re
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]

_CONTROL = re.compile("[\0-\x1f\x7f-\x9f]")
_LONGEST_CHARACTER = 4  # bytes
_MOST_REDONE = 8  # tokens at the end of a prefix


def control_characters(text: str) -> set[str]:
    return set(_CONTROL.findall(text))


class Spelling:
    """`tokens` has each id's bytes. `controls` are the control characters that may be written."""

    def __init__(self, tokens: Sequence[bytes], controls: str) -> None:
        self._tokens = tokens
        self._controls = set(controls) - {"\0"}
        needs = [self._bytes_missing(token) for token in tokens]
        self.banned = [id for id, need in enumerate(needs) if need is None]  # between characters
        self._needs = np.array([need or 0 for need in needs])
        self._partial = np.array([id for id, t in enumerate(tokens) if not _is_whole(t)], np.int64)
        self._partial_set = set(self._partial.tolist())
        self._sorted = sorted((token, id) for id, token in enumerate(tokens) if needs[id] == 0)
        self._continuations = functools.cache(self._find_continuations)

    def _bytes_missing(self, data: bytes, is_spelt: bool = False) -> int | None:
        """How many more bytes end the last character, or None if this can never be good text."""
        for missing in range(_LONGEST_CHARACTER):
            for filler in (b"\xa0", b"\x80")[: 1 + bool(missing)]:
                if _is_whole(data + filler * missing):
                    text = (data + filler * missing).decode()
                    is_bad = control_characters(text) - self._controls
                    return None if is_bad or (is_spelt and "\ufffd" in text) else missing
        return None

    def too_long(self, steps_left: int) -> Ids:
        """The tokens that open a character which could not be ended in time."""
        return self._partial[self._needs[self._partial] >= steps_left]

    def may_be_open(self, last_tokens: Ids) -> NDArray[np.bool_]:
        return np.isin(last_tokens, self._partial)

    def has_partial(self, ids: Sequence[int]) -> bool:
        """Whether any of them holds a part of a character."""
        return not self._partial_set.isdisjoint(ids)

    def continuations(self, history: Sequence[int], steps_left: int) -> Ids | None:
        """The only tokens that may follow, if the history ends inside a character."""
        last = (id for id in history[-_LONGEST_CHARACTER:] if id < len(self._tokens))
        tail = b"".join(self._tokens[id] for id in last)
        started = re.search(rb"[\xc0-\xff][\x80-\xbf]{0,2}\Z", tail)
        if not started or _is_whole(started[0]):
            return None
        ids = self._continuations(started[0], min(steps_left, _LONGEST_CHARACTER))
        return ids if len(ids) else None

    def _find_continuations(self, started: bytes, steps_left: int) -> Ids:
        needs = (self._bytes_missing(started + self._tokens[id], True) for id in self._partial)
        return self._partial[[need is not None and need < steps_left for need in needs]]

    def completions(self, prefix: Sequence[int]) -> dict[int, Ids]:
        """For places in a prefix's last word: the longer tokens that hold all the rest of it.

        This is known as token healing.
        """
        found = {}
        rest = b""
        for place in reversed(range(len(prefix))[-_MOST_REDONE:]):
            token = self._tokens[prefix[place]]
            if not token:
                break
            rest = token + rest
            start, end = (bisect_left(self._sorted, (rest + b,)) for b in (b"\0", b"\xff"))
            found[place] = np.array([id for _, id in self._sorted[start:end]], np.int64)
            if token.startswith(b" "):
                break
        return found


def _is_whole(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data
