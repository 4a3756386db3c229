"""Compare outputs with references. An output may have several, of which the closest counts."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from seqtrain.errors import UserError
from seqtrain.imports import import_object
from seqtrain.progress import log

References = Sequence[Sequence[str]]  # [output][alternative]
Metrics = dict[str, float | str]

_HAN = re.compile("[\u3400-\u9fff]")
_UNSPACED = re.compile("[\u3040-\u30ff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")


@dataclass(frozen=True)
class Metric:
    """A score of a whole split. `task.metrics` takes the import path of one.

    Attributes:
        name: Its key in metrics.jsonl, which `train.best_by` can name.
        higher_is_better: Its direction.
        function: Takes `sources`, `outputs` and `references`, each with one entry an example. A
            source is a string, or a dict if there are several source fields. An example's
            references are a list of strings. It returns a number, or a dict that has the number
            under `name` beside anything else to record.
    """

    name: str
    higher_is_better: bool
    function: Callable[
        [Sequence[Any], Sequence[str], References], float | Mapping[str, float | str]
    ]


def score(
    metric: Metric, sources: Sequence[Any], outputs: Sequence[str], references: References
) -> Metrics:
    result = metric.function(sources, outputs, references)
    return dict(result) if isinstance(result, Mapping) else {metric.name: float(result)}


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


def bleu_scorer(tokenizer: str, references: References) -> Any:
    from sacrebleu.metrics import BLEU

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


def _bleu(tokenizer: str, _: object, outputs: Sequence[str], references: References) -> Metrics:
    bleu = bleu_scorer(tokenizer, references)
    result = bleu.corpus_score(outputs, reference_streams(references))
    return {"bleu": result.score, "bleu_signature": str(bleu.get_signature())}


def _chrf(_: object, outputs: Sequence[str], references: References) -> float:
    from sacrebleu.metrics import CHRF

    return float(CHRF().corpus_score(outputs, reference_streams(references)).score)


def _error_rate(
    split: Callable[[str], Sequence[str]], _: object, outputs: Sequence[str], references: References
) -> float:
    edits = length = 0
    for output, alternatives in zip(outputs, references, strict=True):
        units = split(output)
        distance, size = min(
            (Levenshtein.distance(units, r), len(r)) for r in map(split, alternatives)
        )
        edits, length = edits + distance, length + size
    return 100 * edits / max(1, length)


def _sequence_error(_: object, outputs: Sequence[str], references: References) -> float:
    wrong = sum(output not in refs for output, refs in zip(outputs, references, strict=True))
    return 100 * wrong / len(outputs)


def built_in_metrics(bleu_tokenizer: str = "auto") -> dict[str, Metric]:
    metrics = (
        Metric("bleu", True, partial(_bleu, bleu_tokenizer)),
        Metric("chrf", True, _chrf),
        Metric("wer", False, partial(_error_rate, str.split)),
        Metric("cer", False, partial(_error_rate, str)),
        Metric("sequence_error", False, _sequence_error),
    )
    return {metric.name: metric for metric in metrics}


METRIC_NAMES = tuple(built_in_metrics())


def find_metrics(names: Sequence[str], bleu_tokenizer: str) -> list[Metric]:
    """The built-in ones in their own order, and then the user's."""
    metrics = [metric for name, metric in built_in_metrics(bleu_tokenizer).items() if name in names]
    for name in names:
        if "." in name:
            metric = import_object(name, "task.metrics")
            if not isinstance(metric, Metric):
                raise UserError(f"task.metrics: {name} has to be a seqtrain.Metric.")
            if metric.name in (*(m.name for m in metrics), "loss", "ppl", "accuracy", "examples"):
                raise UserError(f"task.metrics: {name} is called {metric.name}, as another is.")
            metrics.append(metric)
    return metrics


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
