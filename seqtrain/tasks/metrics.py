"""Compare outputs with references. An output may have several, of which the closest counts."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein
from sacrebleu.metrics import BLEU, CHRF

from seqtrain.errors import UserError
from seqtrain.progress import log

References = Sequence[Sequence[str]]  # [output][alternative]

_HAN = re.compile("[\u3400-\u9fff]")
_UNSPACED = re.compile("[\u3040-\u30ff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")


def choose_bleu_tokenizer(setting: str, references: References) -> str:
    """BLEU counts words, so scripts that do not space their words need another tokenizer."""
    sample = "".join(first for first, *_ in references[:: 1 + len(references) // 1000])
    han, unspaced = len(_HAN.findall(sample)), len(_UNSPACED.findall(sample))
    needed = "13a"
    if han + unspaced > 0.3 * len(sample) and sample.count(" ") < 0.15 * len(sample):
        needed = "char" if unspaced > 0.1 * han else "zh"
    if needed != "13a" and setting in ("13a", "intl", "none"):
        log.warning(
            "the references do not space their words, so BLEU with task.bleu_tokenizer=%s means "
            "little. Use %s.", setting, needed,
        )  # fmt: skip
    return needed if setting == "auto" else setting


def bleu_scorer(tokenizer: str, references: References) -> BLEU:
    try:
        return BLEU(tokenize=choose_bleu_tokenizer(tokenizer, references), force=True)
    except RuntimeError:
        raise UserError(
            f"task.bleu_tokenizer={tokenizer} needs MeCab. Run: pip install "
            f"'sacrebleu[{tokenizer[:2]}]'"
        ) from None


def reference_streams(references: References) -> Any:
    """sacreBLEU's layout: one list for each alternative, with None where an output lacks it."""
    most = max(map(len, references))
    return [[refs[n] if n < len(refs) else None for refs in references] for n in range(most)]


def error_rate(
    outputs: Sequence[str], references: References, split: Callable[[str], Sequence[str]]
) -> float:
    edits = length = 0
    for output, alternatives in zip(outputs, references, strict=True):
        units = split(output)
        distance, size = min(
            (Levenshtein.distance(units, r), len(r)) for r in map(split, alternatives)
        )
        edits, length = edits + distance, length + size
    return 100 * edits / max(1, length)


def text_metrics(
    names: Sequence[str], outputs: Sequence[str], references: References, bleu_tokenizer: str
) -> dict[str, float | str]:
    scores: dict[str, float | str] = {}
    if "bleu" in names:
        bleu = bleu_scorer(bleu_tokenizer, references)
        scores["bleu"] = bleu.corpus_score(outputs, reference_streams(references)).score
        scores["bleu_signature"] = str(bleu.get_signature())
    if "chrf" in names:
        scores["chrf"] = CHRF().corpus_score(outputs, reference_streams(references)).score
    if "wer" in names:
        scores["wer"] = error_rate(outputs, references, str.split)
    if "cer" in names:
        scores["cer"] = error_rate(outputs, references, str)
    if "sequence_error" in names:
        wrong = sum(output not in refs for output, refs in zip(outputs, references, strict=True))
        scores["sequence_error"] = 100 * wrong / len(outputs)
    return scores


def perplexity(cross_entropy: float, tokens: float) -> float:
    mean = cross_entropy / tokens
    return math.inf if mean > 700 else math.exp(mean)  # which would overflow


def spearman(first: Sequence[float], second: Sequence[float]) -> float:
    """The correlation of ranks, times 100. Equal values share their mean rank."""

    def centred_ranks(values: Sequence[float]) -> Any:
        _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
        return (sizes.cumsum() - sizes / 2)[groups] - len(values) / 2

    x, y = centred_ranks(first), centred_ranks(second)
    return float(100 * (x @ y) / max(1e-9, np.sqrt((x @ x) * (y @ y))))
