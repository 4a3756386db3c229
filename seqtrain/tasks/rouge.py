"""ROUGE's F-measure, without stemming. Unlike rouge-score, it keeps the letters of every script."""

import re
import unicodedata
from collections import Counter

from rapidfuzz.distance import LCSseq

from seqtrain.data.scripts import UNSPACED

_UNSPACED = re.compile(f"([{UNSPACED}])")


def words(text: str) -> list[str]:
    """Runs of letters, marks and digits. Where a script has no spaces, each character is a word."""
    kept = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text.lower())
    return _UNSPACED.sub(r" \1 ", kept).split()


def rouge_n(size: int, output: str, reference: str) -> float:
    ours, theirs = (
        Counter(zip(*(found[start:] for start in range(size)), strict=False))
        for found in (words(output), words(reference))
    )
    return 2 * (ours & theirs).total() / max(1, ours.total() + theirs.total())


def rouge_l(output: str, reference: str) -> float:
    ours, theirs = words(output), words(reference)
    return 2 * LCSseq.similarity(ours, theirs) / max(1, len(ours) + len(theirs))
