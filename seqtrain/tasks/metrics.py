"""Compare outputs with references. An output may have several, of which the closest counts."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from seqtrain.components import import_object, parameter_names
from seqtrain.data.ragged import Array
from seqtrain.data.scripts import tokenizer_for
from seqtrain.errors import UserError
from seqtrain.progress import warn_once
from seqtrain.tasks.rouge import ROUGE_NAMES, rouge

References = Sequence[Sequence[str]]  # [output][alternative]
Metrics = dict[str, float | str]

NORMALIZED_WER = "wer_normalized"
BY_TOKEN = ("loss", "ppl", "draft_ppl", "accuracy")  # so they depend on the vocabulary
WITHOUT_STEPS = "_without_steps"  # ends the name of a score that a plain search has
HIGHER_IS_BETTER = frozenset(
    {"accuracy", "bleu", "bleu_lc", "chrf", "rouge1", "rouge2", "rougeL", "rougeLsum", "spearman"}
)
# Scores that an untrained model reaches: those below these values, or above the error rates.
FLOORS = {"bleu": 1, "bleu_lc": 1, "chrf": 5, "rouge1": 2, "rouge2": 1, "rougeL": 2, "accuracy": 1}
FLOORS["rougeLsum"] = FLOORS["rougeL"]
FLOORS |= dict.fromkeys(("wer", NORMALIZED_WER, "cer", "ter", "sequence_error"), 98)
_MOST_WORDS_FOR_TER = 500  # its search for shifts takes cubic time


@dataclass(frozen=True)
class Metric:
    """A score of a whole split. `task.metrics` takes the import path of one.

    Attributes:
        name: Its key in metrics.jsonl, which `train.best_by` can name.
        higher_is_better: Its direction.
        function: Takes `sources`, `outputs` and `references`, each with one entry an example. A
            source is a string, or a dict if there are several source fields. An example's
            references are a list of strings. With an argument `candidates`, it also gets each
            example's n-best list. It returns a number, or a dict that has the number under `name`
            beside anything else to record, or a list of the examples' scores, whose mean counts.
    """

    name: str
    higher_is_better: bool
    function: Callable[..., float | Sequence[float] | Mapping[str, float | str]]

    @property
    def takes_candidates(self) -> bool:
        return "candidates" in parameter_names(self.function)


@dataclass(frozen=True)
class Statistics:
    """Numbers for each example, and the score as a function of their sums."""

    rows: Array  # [examples, numbers]
    score: Callable[[Array], float]
    signature: str | None = None

    def of(self, chosen: Array | slice = slice(None)) -> float:
        return float(self.score(self.rows[chosen].sum(0)))


def choose_bleu_tokenizer(setting: str, references: References) -> str:
    """BLEU counts words, so scripts that do not space their words need another tokenizer."""
    needed = tokenizer_for([first for first, *_ in references])
    if needed != "13a" and setting in ("13a", "intl", "none"):
        warn_once(
            "the references do not space their words, so BLEU with "
            f"task.bleu_tokenizer={setting} means little. Use {needed}."
        )
    return needed if setting == "auto" else setting


def bleu_scorer(tokenizer: str, references: References, lowercase: bool = False) -> Any:
    from sacrebleu.metrics import BLEU

    try:
        return BLEU(lowercase, force=True, tokenize=choose_bleu_tokenizer(tokenizer, references))
    except RuntimeError:
        raise UserError(
            f"task.bleu_tokenizer={tokenizer} needs MeCab. Run: pip install "
            f"'sacrebleu[{tokenizer[:2]}]'"
        ) from None


def reference_streams(references: References) -> Any:
    """sacreBLEU's layout: one list for each alternative, with None where an output lacks it."""
    most = max(map(len, references))
    return [[refs[n] if n < len(refs) else None for refs in references] for n in range(most)]


def _sacrebleu(scorer: Any, outputs: Sequence[str], references: References) -> Statistics:
    """The two halves of its `corpus_score`."""
    rows = np.array(scorer._extract_corpus_statistics(outputs, reference_streams(references)))
    return Statistics(
        rows.astype(np.float64), lambda sums: scorer._compute_score_from_stats(sums.tolist()).score
    )


def _bleu(
    tokenizer: str, outputs: Sequence[str], references: References, lowercase: bool = False
) -> Statistics:
    bleu = bleu_scorer(tokenizer, references, lowercase)
    return replace(_sacrebleu(bleu, outputs, references), signature=str(bleu.get_signature()))


def chrf_statistics(outputs: Sequence[str], references: References) -> Statistics:
    from sacrebleu.metrics import CHRF

    return _sacrebleu(CHRF(), outputs, references)


def _ter(outputs: Sequence[str], references: References) -> Statistics:
    from sacrebleu.metrics import TER

    _warn_if_unspaced("ter", references)
    for number, found in enumerate(references, 1):
        require_short_for_ter(found, f"example {number:,}")
    return _sacrebleu(TER(), outputs, references)


def require_short_for_ter(references: Sequence[str], place: str) -> None:
    if (words := max(len(text.split()) for text in references)) > _MOST_WORDS_FOR_TER:
        raise UserError(
            f"{place}: ter takes references of up to {_MOST_WORDS_FOR_TER:,} words, and this has "
            f"{words:,}. Remove it, or leave ter out of task.metrics."
        )


def _warn_if_unspaced(name: str, references: References) -> None:
    if tokenizer_for([first for first, *_ in references]) != "13a":
        warn_once(
            f"the references do not space their words, so {name} counts whole phrases as words. "
            "Use cer, with task.metrics=[cer]."
        )


def _percentage(rows: Sequence[tuple[float, float]]) -> Statistics:
    """Each row has a numerator and a denominator."""
    return Statistics(np.array(rows, np.float64), lambda sums: 100 * sums[0] / max(1, sums[1]))


def _error_rate(
    split: Callable[[str], Sequence[str]], outputs: Sequence[str], references: References
) -> Statistics:
    return _percentage([
        min((Levenshtein.distance(split(output), r), len(r)) for r in map(split, alternatives))
        for output, alternatives in zip(outputs, references, strict=True)
    ])  # fmt: skip


def _wer(outputs: Sequence[str], references: References) -> Statistics:
    _warn_if_unspaced("wer", references)
    return _error_rate(str.split, outputs, references)


def _normalized_wer(
    normalize: Callable[[str], str], outputs: Sequence[str], references: References
) -> Statistics:
    normalized = [list(map(normalize, alternatives)) for alternatives in references]
    return _error_rate(str.split, list(map(normalize, outputs)), normalized)


def _sequence_error(outputs: Sequence[str], references: References) -> Statistics:
    return _percentage([(o not in refs, 1) for o, refs in zip(outputs, references, strict=True)])


def _mean_of_best(
    measure: Callable[[str, str], float], outputs: Sequence[str], references: References
) -> Statistics:
    pairs = zip(outputs, references, strict=True)
    return _percentage([(max(measure(output, r) for r in refs), 1) for output, refs in pairs])


@dataclass(frozen=True)
class Summed:
    """The function of a metric that comes from sums over the examples, so resampling is cheap."""

    name: str
    statistics: Callable[[Sequence[str], References], Statistics]

    def __call__(self, _: Sequence[Any], outputs: Sequence[str], references: References) -> Metrics:
        found = self.statistics(outputs, references)
        signature = {f"{self.name}_signature": found.signature} if found.signature else {}
        return {self.name: found.of(), **signature}


@dataclass(frozen=True)
class TopK:
    """The share of examples with a reference among their best `k` outputs."""

    k: int

    def __call__(
        self,
        _: Sequence[Any],
        outputs: Sequence[str],
        references: References,
        candidates: References,
    ) -> list[float]:
        pairs = zip(candidates, references, strict=True)
        return [100.0 * any(text in right for text in found[: self.k]) for found, right in pairs]


def top_k(name: str) -> int | None:
    """The K of a name such as `top5`."""
    found = re.fullmatch(r"top([1-9]\d{0,2})", name)
    return int(found[1]) if found else None


def built_in_metrics(
    bleu_tokenizer: str, normalize: Callable[[str], str] = str, stems: bool = False
) -> dict[str, Metric]:
    statistics: dict[str, Any] = {
        "bleu": partial(_bleu, bleu_tokenizer),
        "bleu_lc": partial(_bleu, bleu_tokenizer, lowercase=True),
        "chrf": chrf_statistics,
        "wer": _wer,
        "cer": partial(_error_rate, str.strip),
        "sequence_error": _sequence_error,
        "ter": _ter,
        **{name: partial(_mean_of_best, partial(rouge, name, stems)) for name in ROUGE_NAMES},
        NORMALIZED_WER: partial(_normalized_wer, normalize),
    }
    return {n: Metric(n, n in HIGHER_IS_BETTER, Summed(n, statistics[n])) for n in statistics}


METRIC_NAMES = tuple(name for name in built_in_metrics("auto") if name != NORMALIZED_WER)


def find_metrics(
    names: Sequence[str],
    bleu_tokenizer: str,
    normalize: Callable[[str], str] | None = None,
    stems: bool = False,
) -> list[Metric]:
    """The built-in ones in their own order, and then the user's.

    With a model's own way to normalise transcripts, `wer` is measured both ways.
    """
    wanted = [*names, NORMALIZED_WER] if normalize and "wer" in names else names
    built_in = built_in_metrics(bleu_tokenizer, normalize or str, stems)
    metrics = [metric for name, metric in built_in.items() if name in wanted]
    metrics += [Metric(name, True, TopK(k)) for name in names if (k := top_k(name))]
    for name in (name for name in names if name not in built_in and not top_k(name)):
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
