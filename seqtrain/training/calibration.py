"""Fit the confidence of outputs to a validation."""

from dataclasses import asdict
from typing import Any

from seqtrain.config.schema import Config
from seqtrain.tasks.evaluation import Evaluation
from seqtrain.tasks.metrics import chrf_statistics
from seqtrain.tasks.seq2seq import Seq2Seq
from seqtrain.tasks.task import Task
from seqtrain.text.review import Confidence

_MOST_EXAMPLES = 3000


def fit_confidence(config: Config, task: Task, validation: Evaluation) -> dict[str, Any] | None:
    """Return what a model stores of it, if it has turned enough texts into others."""
    if not (isinstance(task, Seq2Seq) and config.fields("evaluate").is_text_pair):
        return None
    answers = task.scorer.answers(validation.outputs, validation.texts)
    answers = answers[:: 1 + len(answers) // _MOST_EXAMPLES]
    if not answers:
        return None
    chrf = chrf_statistics([a.output.text for a in answers], [a.references for a in answers])
    examples = [
        (str(answer.source), answer.output, chrf.of(slice(number, number + 1)))
        for number, answer in enumerate(answers)
    ]
    confidence = Confidence.fit(examples)
    return asdict(confidence) if confidence else None
