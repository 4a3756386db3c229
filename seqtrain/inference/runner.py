"""Predict and score texts in batches, on one or more devices."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from seqtrain.config import build
from seqtrain.config.schema import Config
from seqtrain.data.corpus import Example
from seqtrain.data.plan import split_over_ranks
from seqtrain.data.ragged import Array
from seqtrain.distributed.devices import pass_tokens
from seqtrain.distributed.group import Parallel
from seqtrain.engine.evaluation import in_batches
from seqtrain.engine.precision import autocast, choose_precision, kernel_settings
from seqtrain.engine.state import TokenLimits
from seqtrain.errors import UserError
from seqtrain.inference.inputs import Inputs
from seqtrain.nn.transfer import to_device
from seqtrain.progress import count
from seqtrain.tasks.contrastive import Contrastive
from seqtrain.tasks.seq2seq import Seq2Seq
from seqtrain.tasks.task import Task
from seqtrain.vocab.vocabulary import Vocabulary

T = TypeVar("T")


@dataclass(frozen=True)
class Hypothesis:
    """An output, and what the model thinks of it. The last token is the end mark."""

    text: str
    score: float  # `log_prob` under the length penalty
    log_prob: float
    tokens: list[str]
    token_log_probs: list[float]


class Runner:
    """Works through examples with fixed settings, on all devices, and counts what is notable."""

    def __init__(self, config: Config, vocabulary: Vocabulary, models: Sequence[nn.Module]):
        self.config, self.vocabulary = config, vocabulary
        self.tasks = [build.build_task(config, model, vocabulary).eval() for model in models]
        self.device = self.tasks[0].device
        setting = config.parallel.precision
        precisions = {choose_precision(setting, Parallel(task.device)) for task in self.tasks}
        self.precision = precisions.pop() if len(precisions) == 1 else torch.float16
        limit = pass_tokens(config.batch.valid_tokens, self.device, 2 * self.tasks[0].cpu_tokens)
        self.token_limits = TokenLimits(limit, limit)
        self.counts: Counter[str] = Counter()
        self.inputs = Inputs(config, vocabulary, self.counts)

    def _map(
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
            device, mine = task.device, [examples[position] for position in share]
            with torch.no_grad(), autocast(device, self.precision):
                batches = in_batches(
                    lambda b: work(task, b), mine, hypotheses, self.token_limits, refuse
                )
                return [result for _, results in batches for result in results]

        sizes = np.array([example.size for example in examples], np.int64)
        shares = split_over_ranks(np.arange(len(examples)), sizes, len(self.tasks))
        with kernel_settings(self.device, self.precision):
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

    def encode(self, examples: Sequence[Example]) -> Array:
        if not isinstance(self.tasks[0], Contrastive):
            raise UserError("this model gives no vectors. Train one with +recipe=simcse.")
        found = self._map(
            lambda task, b: list(task.vectors([e.sources[0] for e in b])), examples, 1
        )
        return np.array(found, np.float32).reshape(len(examples), self.tasks[0].model.dim)

    def predict(self, examples: Sequence[Example]) -> list[str]:
        def work(task: Task, batch: Sequence[Example]) -> list[Any]:
            if isinstance(task, Seq2Seq):  # even if its validation was set not to decode
                return [outputs[0] for outputs in task.candidates(batch)]
            return task.predict(batch)

        outputs = self._map(work, examples, self.tasks[0].hypotheses)
        self.counts["capped"] += sum(getattr(output, "capped", False) for output in outputs)
        return [str(output) for output in outputs]

    def n_best(self, examples: Sequence[Example]) -> list[list[Hypothesis]]:
        """Score the texts as `score` would: a search can spell a text in unusual pieces."""
        width = self.seq2seq().hypotheses
        found = self._map(lambda task, batch: task.candidates(batch), examples, width)
        self.counts["capped"] += sum(outputs[0].capped for outputs in found)
        pairs = [(e, o.text) for e, outputs in zip(examples, found, strict=True) for o in outputs]
        targets = [
            Example(e.index, {**e.ids, "target": self.inputs.encode("target", t)[0]})
            for e, t in pairs
        ]
        scored = iter(self.score(targets, [text for _, text in pairs]))
        lists = [[next(scored) for _ in outputs] for outputs in found]
        if self.config.decode.mbr:
            return lists
        return [sorted(hypotheses, key=lambda h: -h.score) for hypotheses in lists]

    def score(self, examples: Sequence[Example], texts: Sequence[str]) -> list[Hypothesis]:
        def work(task: Seq2Seq, batch: Sequence[Example]) -> list[list[float]]:
            gold, _ = task.token_scores(to_device(task.collate(batch), task.device))
            return [part.tolist() for part in gold.split([len(e.ids["target"]) + 1 for e in batch])]

        tokenizer, penalty = self.vocabulary["target"], self.seq2seq().decoding.length_penalty
        scored = []
        for example, text, values in zip(
            examples, texts, self._map(work, examples, 1), strict=True
        ):
            tokens = [tokenizer.pieces[id] for id in (*example.ids["target"], tokenizer.eos_id)]
            scored.append(
                Hypothesis(text, sum(values) / len(values) ** penalty, sum(values), tokens, values)
            )
        return scored

    def notes(self) -> list[str]:
        counts = self.counts
        cut = count(counts["truncated"], "input") + (
            " was" if counts["truncated"] == 1 else " were"
        )
        notes = {
            "truncated": f"{cut} cut to decode.max_input_length, or to the model's positions "
            f"(first: {self.inputs.origin(counts['first truncated'])}, to {counts['first limit']})",
            "capped": f"{count(counts['capped'], 'output')} reached the length cap, which "
            "decode.max_length sets",
            "joined": f"{count(counts['joined'], 'output')} had line breaks, which became spaces; "
            "--jsonl keeps them",
        }
        return [note for what, note in notes.items() if counts[what]]

    def warn(self) -> None:
        for note in self.notes():
            warnings.warn(note, stacklevel=3)
