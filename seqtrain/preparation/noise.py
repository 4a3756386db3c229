"""Find the pairs whose texts give them away, without a model.

What is noise depends on the corpus: sums change their numbers, and phonemes are in no language.
So each check is first tried on a sample, and goes by what is usual there.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import ftfy.badness
import numpy as np
import regex

from seqtrain.data.scripts import UNSPACED
from seqtrain.text.identification import commonest_language, log_likelihoods
from seqtrain.text.numbers import numbers_in
from seqtrain.text.spans import certain_spans

Pair = tuple[str, str]

_SURE = 15.0  # nats by which another language beats the usual one
_SURE_PER_CHARACTER = 0.4
_USUAL_LEAD = 0.1  # in nats a character, up to which a side counts as being in a known language
_MOST_FAULTY = 0.5  # of the pairs that have what a check compares
_FEWEST_WORDS = 4
_SIGNS = regex.compile(r"[%${<]")
_POSITION = regex.compile(r"(?<=%)\d+\$")
_NAME_IN_BRACES = regex.compile(r"\W+\w*")
_WORD = regex.compile(rf"[{UNSPACED}]{{1,2}}|[^\s\p{{P}}{UNSPACED}]+")
_DIGITS = regex.compile(r"\d+")


def _is_garbled(text: str) -> bool:
    return not text.isascii() and ("\ufffd" in text or ftfy.badness.is_bad(text))


def _placeholders(text: str) -> Counter[str]:
    """Without what a translator may change: positions, attributes, and the branches of a plural."""
    found: Counter[str] = Counter()
    for start, end in certain_spans(text) if _SIGNS.search(text) else ():
        item = _POSITION.sub("", text[start:end])
        if item[0] == "<":
            found["</"] += item.count("</") + item.count("/>")  # `<file>` may be a word
        elif "{" in item and (name := _NAME_IN_BRACES.match(item)):
            found[name[0]] += 1
        elif item[0] in "%$":
            found[item] += 1
    return +found


def _placeholders_differ(source: str, target: str) -> bool | None:
    """None where there is nothing to compare, as in the next."""
    ours, theirs = _placeholders(source), _placeholders(target)
    return ours != theirs if ours or theirs else None


def _numbers_differ(source: str, target: str) -> bool | None:
    """A side may spell out a number below 100, but not have another in its place."""
    ours, theirs = numbers_in(source), numbers_in(target)
    if not (ours or theirs):
        return None
    lost, added = ours - theirs, theirs - ours
    return bool(lost and added) or any(len(number) > 2 for number in lost + added)


def _mostly_agree(differ: Callable[[str, str], bool | None], sample: Sequence[Pair]) -> bool:
    verdicts = [verdict for pair in sample if (verdict := differ(*pair)) is not None]
    return sum(verdicts) <= max(_MOST_FAULTY * len(verdicts), len(sample) / 10)


@dataclass(frozen=True)
class _Language:
    """That of one side. For one that is not known, it is the nearest, and `doubt` exceeds 1."""

    code: str
    doubt: float

    @classmethod
    def of(cls, texts: Sequence[str]) -> "_Language":
        code = commonest_language(texts)
        leads = [_lead(text, code) / len(text) for text in texts]
        return cls(code, max(1, float(np.quantile(leads, 0.7)) / _USUAL_LEAD))

    def is_other(self, text: str) -> bool:
        margin = self.doubt * max(_SURE, _SURE_PER_CHARACTER * len(text))
        return _lead(text, self.code) > margin


def _lead(text: str, code: str) -> float:
    """By how much the likeliest language beats this one."""
    scores = log_likelihoods(text)
    return max(scores.values()) - scores[code]


class Noise:
    """`kept` are the reasons that are not to count. The sample has no blank text."""

    def __init__(self, sample: Sequence[Pair], kept: Collection[str]) -> None:
        self._languages = [_Language.of(side) for side in zip(*sample, strict=True)]
        self._copies_numbers = _mostly_agree(_numbers_differ, sample)
        checks: dict[str, Callable[[str, str], bool | None]] = {
            "garbled": lambda source, target: _is_garbled(source) or _is_garbled(target),
            "language": self._is_in_another_language,
        }
        if _mostly_agree(_placeholders_differ, sample):
            checks["placeholders"] = _placeholders_differ
        if self._copies_numbers:
            checks["numbers"] = _numbers_differ
        self._checks = {reason: check for reason, check in checks.items() if reason not in kept}

    def _is_in_another_language(self, *pair: str) -> bool:
        return any(map(_Language.is_other, self._languages, pair))

    def fault(self, source: str, target: str) -> str | None:
        return next((name for name, check in self._checks.items() if check(source, target)), None)

    def outline(self, source: str, target: str) -> str:
        """What near-duplicates share: all but letter case, spacing, punctuation and numbers.

        In a pair of a few words, those may be the very point.
        """
        texts = [unicodedata.normalize("NFKC", text).casefold() for text in (source, target)]
        words = [_WORD.findall(text) for text in texts]
        if min(map(len, words)) < _FEWEST_WORDS:
            return f"{source}\0{target}"
        joined = "\0".join(map(" ".join, words))
        return _DIGITS.sub("0", joined) if self._copies_numbers else joined
