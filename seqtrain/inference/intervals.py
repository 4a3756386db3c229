"""95% intervals of scores, by resampling the examples (the percentile bootstrap)."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from seqtrain.data.corpus import Corpus
from seqtrain.data.ragged import Array
from seqtrain.engine.evaluation import Evaluation
from seqtrain.inference.runner import Runner
from seqtrain.tasks.metrics import Statistics, perplexity
from seqtrain.tasks.seq2seq import Seq2Seq

Interval = tuple[float, float]
_RESAMPLES = 1000
_SLOW_RESAMPLES = 200  # of a score that has to be computed anew each time


def intervals(runner: Runner, corpus: Corpus, evaluation: Evaluation) -> dict[str, Interval]:
    task = runner.tasks[0]
    outputs = evaluation.outputs
    texts = evaluation.texts
    statistics: dict[str, Statistics] = {}
    score_anew: Callable[..., Mapping[str, object]] = task.output_metrics
    if isinstance(task, Seq2Seq):
        statistics = _by_token(runner, corpus, evaluation) | task.scorer.statistics(outputs, texts)
        others = [metric for metric in task.scorer.metrics if metric.name not in statistics]
        score_anew = replace(task.scorer, metrics=others).scores

    def resampled(rows: Array) -> Mapping[str, object]:
        return score_anew([outputs[n] for n in rows], [texts[n] for n in rows])

    found = {name: _of_sums(values) for name, values in statistics.items()}
    return found | _of_function(resampled, len(outputs))


def _draws(size: int, times: int) -> Iterator[Array]:
    random = np.random.default_rng(0)
    return (random.integers(size, size=size) for _ in range(times))


def _bounds(scores: list[float]) -> Interval:
    low, high = np.percentile(scores, [2.5, 97.5], method="nearest")
    return float(low), float(high)


def _of_sums(statistics: Statistics) -> Interval:
    size = len(statistics.rows)
    weights = (np.bincount(rows, minlength=size) for rows in _draws(size, _RESAMPLES))
    return _bounds([statistics.score(weight @ statistics.rows) for weight in weights])


def _of_function(score: Callable[[Array], Mapping[str, object]], size: int) -> dict[str, Interval]:
    scores = defaultdict(list)
    for rows in _draws(size, _SLOW_RESAMPLES):
        if not (result := score(rows)):
            break
        for name, value in result.items():
            if isinstance(value, float) and not math.isnan(value):
                scores[name].append(value)
    return {name: _bounds(values) for name, values in scores.items()}


def _by_token(runner: Runner, corpus: Corpus, evaluation: Evaluation) -> dict[str, Statistics]:
    sums = np.array(runner.token_sums(corpus.examples(np.arange(len(corpus)))))
    found = {
        "ppl": Statistics(sums, lambda total: perplexity(-total[0], total[2])),
        "accuracy": Statistics(sums, lambda total: 100 * total[1] / total[2]),
    }
    loss = Statistics(sums, lambda total: -total[0] / total[2])
    if math.isclose(loss.of(), float(evaluation.metrics["loss"]), rel_tol=1e-2):
        found["loss"] = loss  # it has no further term, such as CTC
    return found
