"""Intervals and p-values of scores, by resampling the examples (the bootstrap).

Every score is resampled with the same draws, which are also sacreBLEU's, so those of two systems
are paired. Examples that are merged into one with several references are drawn as one.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from seqtrain.data.corpus import Corpus
from seqtrain.data.ragged import Array
from seqtrain.inference.runner import Runner
from seqtrain.progress import log
from seqtrain.tasks.evaluation import Evaluation
from seqtrain.tasks.metrics import Metric, Statistics, perplexity
from seqtrain.tasks.scoring import Answer, Scorer, apply

Interval = tuple[float, float]
Samples = dict[str, Array]  # by metric, its score in each draw
_SEED = 12345
_RESAMPLES = 1000
_SLOW_RESAMPLES = 200  # of a score that has to be computed anew each time
_MOST_SECONDS = 0.05  # for one call of such a metric


def of_task(runner: Runner, evaluation: Evaluation) -> Samples:
    def score(rows: Array) -> Mapping[str, object]:
        outputs = [evaluation.outputs[n] for n in rows]
        return runner.output_metrics(outputs, [evaluation.texts[n] for n in rows])

    return _of_function(score, len(evaluation.outputs))


def of_outputs(scorer: Scorer, evaluation: Evaluation) -> Samples:
    """The scorer's latest scores have to be those of this evaluation."""
    statistics = scorer.statistics(evaluation.outputs, evaluation.texts)
    answers = scorer.answers(evaluation.outputs, evaluation.texts)
    samples = {name: of_sums(each) for name, each in statistics.items()}
    for metric in (metric for metric in scorer.metrics if metric.name not in statistics):
        result = scorer.results.get(metric.name) or apply(metric, answers)
        if result.by_answer:
            samples[metric.name] = of_sums(result.by_answer)
        elif result.seconds <= _MOST_SECONDS:
            samples |= _of_metric(metric, answers)
        else:
            log.info(
                "%s is too slow to be resampled. For an interval and a p-value, let it return a "
                "list of the examples' scores.", metric.name,
            )  # fmt: skip
    return samples


def of_tokens(runner: Runner, corpus: Corpus, evaluation: Evaluation) -> Samples:
    by_example = np.array(runner.token_sums(corpus.examples(np.arange(len(corpus)))))
    _, groups = np.unique(runner.scorer.firsts(corpus.texts()), return_inverse=True)
    sums = np.stack([np.bincount(groups, column) for column in by_example.T], 1)
    found = {"ppl": Statistics(sums, lambda total: perplexity(-total[0], total[1]))}
    if "accuracy" in evaluation.metrics:
        found["accuracy"] = Statistics(sums, lambda total: 100 * total[2] / total[1])
    loss = Statistics(sums, lambda total: -total[0] / total[1])
    if math.isclose(loss.of(), float(evaluation.metrics["loss"]), rel_tol=1e-2):
        found["loss"] = loss  # it has no further term, such as CTC
    return {name: of_sums(statistics) for name, statistics in found.items()}


def of_sums(statistics: Statistics) -> Array:
    size = len(statistics.rows)
    weights = (np.bincount(rows, minlength=size) for rows in _draws(size, _RESAMPLES))
    return np.array([statistics.score(weight @ statistics.rows) for weight in weights])


def interval(samples: Array) -> Interval:
    """The middle 95%."""
    low, high = np.nanpercentile(samples, [2.5, 97.5], method="nearest")
    return float(low), float(high)


def p_value(ours: Array, theirs: Array, difference: float) -> float:
    """How likely a difference this large is, either way, by the choice of examples alone."""
    if not difference:
        return 1.0
    gaps = ours - theirs
    as_large = np.abs(gaps - np.nanmean(gaps)) >= abs(difference)
    return float((as_large.sum() + 1) / (len(gaps) + 1))


def _draws(size: int, times: int) -> Iterator[Array]:
    random = np.random.default_rng(_SEED)
    return (random.integers(size, size=size) for _ in range(times))


def _of_metric(metric: Metric, answers: Sequence[Answer]) -> Samples:
    return _of_function(lambda rows: apply(metric, [answers[n] for n in rows]).scores, len(answers))


def _of_function(score: Callable[[Array], Mapping[str, object]], size: int) -> Samples:
    scores = defaultdict(list)
    for rows in _draws(size, _SLOW_RESAMPLES):
        if not (result := score(rows)):
            break
        for name, value in result.items():
            if isinstance(value, float):
                scores[name].append(value)
    return {name: np.array(values) for name, values in scores.items() if np.isfinite(values).any()}
