"""Decode recordings that are longer than a model's window, and join what each part says."""

from collections.abc import Callable, Sequence
from itertools import islice
from statistics import fmean

import regex

from seqtrain.data.example import Example
from seqtrain.text.output import Output

_FEWEST_AT_ONCE = 4
_UNSPACED = regex.compile(r"[\p{scx=Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}]$")


def in_windows(
    search: Callable[[Sequence[Example]], list[list[Output]]], windows: Sequence[Sequence[Example]]
) -> list[list[Output]]:
    """A recording of several windows has one output, from the best of each."""
    flat = [window for own in windows for window in own]
    step = max(len(windows), _FEWEST_AT_ONCE)
    found = (each for n in range(0, len(flat), step) for each in search(flat[n : n + step]))
    by_example = (list(islice(found, len(own))) for own in windows)
    return [
        own[0] if len(own) == 1 else [_joined([best for best, *_ in own])] for own in by_example
    ]


def _joined(parts: Sequence[Output]) -> Output:
    text = ""
    for part in filter(None, map(str, parts)):
        text += part if not text or _UNSPACED.search(text) else f" {part}"
    return Output(text, any(part.capped for part in parts), fmean(part.score for part in parts))
