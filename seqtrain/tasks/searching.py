"""What metrics ask of a search, and what an evaluation reports about it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from seqtrain.data.example import Example
from seqtrain.data.strings import Fields
from seqtrain.generation.generator import Generator
from seqtrain.tasks.metrics import Metric, Metrics, top_k
from seqtrain.tasks.scoring import Scorer
from seqtrain.text.config import Decoding
from seqtrain.text.output import Output, StepCounts


def with_candidates(search: Decoding, metrics: Sequence[Metric]) -> Decoding:
    """`topK` needs K outputs. Another metric gets `decode.n_best` of them, or else the beam."""
    usual = search.n_best if search.n_best > 1 else search.width
    wanted = [top_k(metric.name) or usual for metric in metrics if metric.takes_candidates]
    n_best = max([search.n_best, *wanted])
    return replace(search, n_best=n_best, mbr=search.mbr and max(search.mbr, n_best))


def outputs_to_score(
    examples: Sequence[Example],
    for_metrics: Generator,
    usual: Generator,
    answer: Callable[[Sequence[Example]], list[Output]],
) -> list[Output]:
    """Return each answer with its candidates, and with the text of a search without steps."""
    lists = for_metrics.candidates(examples)
    if for_metrics.decoding.width == usual.decoding.width:
        answers = [found[0] for found in lists]
    else:  # a search that was widened for one metric must not change the others
        answers = answer(examples)
    plain = usual.without_steps(examples)
    return [
        replace(best, candidates=list(map(str, found)), without_steps=text)
        for best, found, text in zip(answers, lists, plain, strict=True)
    ]


def search_metrics(
    scorer: Scorer, decoding: Decoding, outputs: Sequence[Output], texts: Sequence[Fields]
) -> Metrics:
    scores = scorer.without_steps(outputs, texts)
    scores["capped"] = sum(output.capped for output in outputs)
    counts = sum((output.counts for output in outputs), StepCounts())
    if decoding.protect:
        scores["forced"] = counts.forced_spans
    if decoding.glossary:
        scores |= {"terms": counts.terms, "terms_forced": counts.forced_terms}
    return scores
