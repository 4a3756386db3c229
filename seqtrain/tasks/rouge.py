"""ROUGE's F-measure. Unlike rouge-score, it keeps the letters of every script.

Stemming is for English, so there a reference in the Latin script goes through rouge-score's own
tokenizer, as in published results.
"""

import functools
import re
import unicodedata
from collections import Counter
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

from rapidfuzz.distance import LCSseq

from seqtrain.data.scripts import UNSPACED
from seqtrain.errors import import_extra
from seqtrain.text.sentences import sentence_starts

ROUGE_NAMES = ("rouge1", "rouge2", "rougeL", "rougeLsum")
_UNSPACED = re.compile(f"([{UNSPACED}])")


def words(text: str) -> list[str]:
    """Runs of letters, marks and digits. Where a script has no spaces, each character is a word."""
    kept = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text.lower())
    return _UNSPACED.sub(r" \1 ", kept).split()


def rouge(name: str, stems: bool, output: str, reference: str) -> float:
    if name == "rougeLsum":
        output, reference = map(_sentence_a_line, (output, reference))
    elif not stems:
        return (
            _rouge_l(output, reference)
            if name == "rougeL"
            else _rouge_n(int(name[-1]), output, reference)
        )
    letters = list(filter(str.isalpha, reference))
    is_latin = 2 * sum(map(str.isascii, letters)) >= len(letters)
    return float(_scorer(name, stems and is_latin).score(reference, output)[name].fmeasure)


@functools.cache
def _scorer(name: str, stems: bool) -> Any:
    purpose = "rougeLsum or task.rouge_stemming"
    library = import_extra("rouge_score.rouge_scorer", purpose, "rouge")
    stemming = library.tokenizers.DefaultTokenizer(use_stemmer=True)
    return library.RougeScorer(
        [name], tokenizer=stemming if stems else SimpleNamespace(tokenize=words)
    )


def _sentence_a_line(text: str) -> str:
    """A text with line breaks is taken to have them between its sentences."""
    cuts = pairwise([0, *([] if "\n" in text else sentence_starts(text)), len(text)])
    return "\n".join(text[start:end] for start, end in cuts)


def _rouge_n(size: int, output: str, reference: str) -> float:
    ours, theirs = (
        Counter(zip(*(found[start:] for start in range(size)), strict=False))
        for found in (words(output), words(reference))
    )
    return 2 * (ours & theirs).total() / max(1, ours.total() + theirs.total())


def _rouge_l(output: str, reference: str) -> float:
    ours, theirs = words(output), words(reference)
    return 2 * LCSseq.similarity(ours, theirs) / max(1, len(ours) + len(theirs))
