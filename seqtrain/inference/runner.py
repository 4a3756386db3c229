"""Predict and score texts in batches, on one or more devices."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from seqtrain.config.compose import with_values
from seqtrain.data.example import Example
from seqtrain.data.plan import split_over_ranks
from seqtrain.data.ragged import Array
from seqtrain.distributed.devices import pass_tokens
from seqtrain.distributed.group import Parallel
from seqtrain.engine.evaluation import in_batches
from seqtrain.engine.precision import autocast, choose_precision, kernel_settings
from seqtrain.engine.state import TokenLimits
from seqtrain.errors import UserError
from seqtrain.generation.hypotheses import Hypothesis, n_best, scored
from seqtrain.inference.inputs import Inputs
from seqtrain.nn.weights import task_weights
from seqtrain.progress import log
from seqtrain.tasks.seq2seq import Seq2Seq
from seqtrain.tasks.task import Task
from seqtrain.text.output import Output, is_finite
from seqtrain.text.review import Reviewer
from seqtrain.text.steps import SentenceTooLong
from seqtrain.training import build
from seqtrain.training.limits import too_long
from seqtrain.training.loading import Loaded

T = TypeVar("T")


@torch.no_grad()
def _task_around(model: nn.Module, loaded: Loaded) -> Task:
    task = build.build_task(loaded.config, model, loaded.vocabulary)
    if loaded.task_weights:
        for name, tensor in task_weights(task).items():
            if name in loaded.task_weights:
                tensor.copy_(loaded.task_weights[name])
    # A model may have no parameters, if its task has them all.
    return task.to(next(model.parameters(), torch.empty(0)).device).eval()


class Runner:
    """Works through examples with fixed settings, on all devices, and counts what is notable."""

    def __init__(self, loaded: Loaded, models: Sequence[nn.Module]) -> None:
        self.config = config = loaded.config
        self.vocabulary = loaded.vocabulary
        self.tasks = [_task_around(model, loaded) for model in models]
        self.device = self.tasks[0].device
        cards = [task.device for task in self.tasks]
        self.precision = choose_precision(config.parallel.precision, Parallel(self.device), cards)
        limit = pass_tokens(config.batch.valid_tokens, self.device, 2 * self.tasks[0].cpu_tokens)
        self.token_limits = TokenLimits(limit, limit)
        self.inputs = Inputs(loaded)
        self.findings = self.inputs.findings
        self.review = Reviewer(loaded.confidence, loaded.vocabulary.conventions.scripts)
        self.loaded = loaded
        self._models = models

    def with_values(self, values: dict[str, Any]) -> "Runner":
        """Return one for the same models, with some keys changed."""
        return Runner(replace(self.loaded, config=with_values(self.config, values)), self._models)

    def _map(
        self,
        work: Callable[[Any, Sequence[Example]], list[T]],
        examples: Sequence[Example],
        hypotheses: int,
    ) -> list[T]:
        """Return the work's result for each example. A score that is not finite is an error."""
        share_out = partial(self._share_out, work, examples, hypotheses)
        try:
            results = self.precision.run(share_out, is_finite)
        except SentenceTooLong as error:
            raise too_long(self.inputs.origin(error.index), error.limit) from None
        for example, result in zip(examples, results, strict=True):
            if not is_finite(result):
                origin = self.inputs.origin(example.index)
                raise self.precision.not_finite(f"{origin}: the model's score")
        return results

    def _share_out(
        self,
        work: Callable[[Any, Sequence[Example]], list[T]],
        examples: Sequence[Example],
        hypotheses: int,
    ) -> list[T]:
        """Sort by length, share out over the devices, and return the results in input order."""

        def refuse(example: Example) -> UserError:
            return UserError(
                f"{self.inputs.origin(example.index)} does not fit in memory. Lower "
                "decode.max_input_length or decode.beam_size."
            )

        def on_device(task: Task, share: np.ndarray) -> list[T]:
            device = task.device
            mine = [examples[position] for position in share]
            with torch.no_grad(), autocast(device, self.precision.dtype):
                batches = in_batches(
                    partial(work, task),
                    mine,
                    lambda e: task.cost(e) * hypotheses,
                    self.token_limits,
                    refuse,
                )
                return [result for _, results in batches for result in results]

        sizes = np.array([example.size for example in examples], np.int64)
        shares = split_over_ranks(np.arange(len(examples)), sizes, len(self.tasks))
        with kernel_settings(self.device, self.precision.dtype):
            if len(shares) == 1:
                parts = [on_device(self.tasks[0], shares[0])]
            else:
                with ThreadPoolExecutor(len(shares)) as pool:
                    parts = list(pool.map(on_device, self.tasks, shares))
        results = [result for part in parts for result in part]
        return [results[position] for position in np.argsort(np.concatenate(shares))]

    def seq2seq(self) -> Seq2Seq:
        if not isinstance(self.tasks[0], Seq2Seq):
            raise UserError("this model does not write texts, so it has no scores or n-best lists.")
        return self.tasks[0]

    def answers(self, examples: Sequence[Example]) -> list[Any]:
        hypotheses = self.tasks[0].hypotheses
        answers = self._map(lambda task, batch: task.answers(batch), examples, hypotheses)
        self.findings.add_outputs(answers)
        return answers

    def n_best(self, examples: Sequence[Example]) -> list[list[Hypothesis]]:
        def encode(text: str) -> Array:
            return self.inputs.encode("target", text)[0]

        def work(task: Seq2Seq, batch: Sequence[Example]) -> list[tuple[Output, list[Hypothesis]]]:
            return n_best(task.generator, batch, encode, self.review)

        found = self._map(work, examples, self.seq2seq().hypotheses)
        self.findings.add_outputs(first for first, _ in found)
        return [hypotheses for _, hypotheses in found]

    def score(self, examples: Sequence[Example], texts: Sequence[str]) -> list[Hypothesis]:
        text_of = {example.index: text for example, text in zip(examples, texts, strict=True)}

        def work(task: Seq2Seq, batch: Sequence[Example]) -> list[Hypothesis]:
            return scored(task.generator, [(text_of[pair.index], [pair]) for pair in batch])

        return self._map(work, examples, 1)

    def token_sums(self, examples: Sequence[Example]) -> list[list[float]]:
        """Return each target's log-probability, its rightly predicted tokens, and its length."""

        def work(task: Seq2Seq, batch: Sequence[Example]) -> list[list[float]]:
            scores = task.generator.token_scores(batch)
            return [[*own.sum(0).tolist(), len(own)] for own in scores]

        return self._map(work, examples, 1)

    def log_findings(self) -> None:
        for finding in self.findings.warnings():
            log.warning("%s", finding)
        if self.config.decode.glossary:
            log.info("%s", self.findings.of_glossary())

    def warn(self) -> None:
        for finding in self.findings.warnings():
            warnings.warn(finding, stacklevel=3)
        if self.findings.steps.forced_terms:
            warnings.warn(self.findings.of_glossary(), stacklevel=3)
