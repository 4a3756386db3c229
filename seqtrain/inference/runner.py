"""Predict and score texts in batches, on one or more devices."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import nn

from seqtrain.config.compose import with_values
from seqtrain.data.example import Example
from seqtrain.data.plan import split_over_ranks
from seqtrain.distributed.devices import pass_tokens
from seqtrain.distributed.group import Parallel
from seqtrain.engine.evaluation import in_batches
from seqtrain.engine.precision import autocast, choose_precision, kernel_settings
from seqtrain.engine.state import TokenLimits
from seqtrain.errors import UserError
from seqtrain.inference.inputs import Inputs
from seqtrain.nn.transfer import to_device
from seqtrain.nn.weights import task_weights
from seqtrain.progress import count
from seqtrain.tasks.seq2seq import Seq2Seq
from seqtrain.tasks.task import Task
from seqtrain.text.output import is_finite
from seqtrain.training import build
from seqtrain.training.loading import Loaded

T = TypeVar("T")


@dataclass(frozen=True)
class Hypothesis:
    """An output, and what the model thinks of it.

    Attributes:
        text: The output.
        score: `log_prob` over the number of tokens to the power `decode.length_penalty`.
        log_prob: The natural log-probability of all its tokens.
        tokens: Its tokens as the vocabulary spells them. The last is EOS.
        token_log_probs: The log-probability of each.
    """

    text: str
    score: float
    log_prob: float
    tokens: list[str]
    token_log_probs: list[float]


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
        self.config, self.vocabulary = config, vocabulary = loaded.config, loaded.vocabulary
        self.tasks = [_task_around(model, loaded) for model in models]
        self.device = self.tasks[0].device
        cards = [task.device for task in self.tasks]
        self.precision = choose_precision(config.parallel.precision, Parallel(self.device), cards)
        limit = pass_tokens(config.batch.valid_tokens, self.device, 2 * self.tasks[0].cpu_tokens)
        self.token_limits = TokenLimits(limit, limit)
        self.counts: Counter[str] = Counter()
        self.inputs = Inputs(config, vocabulary, self.counts, loaded.usual_length)
        self._loaded, self._models = loaded, models

    def with_values(self, values: dict[str, Any]) -> "Runner":
        """Return one for the same models, with some keys changed."""
        return Runner(replace(self._loaded, config=with_values(self.config, values)), self._models)

    def _map(
        self,
        work: Callable[[Any, Sequence[Example]], list[T]],
        examples: Sequence[Example],
        hypotheses: int,
    ) -> list[T]:
        """Return the work's result for each example. A score that is not finite is an error."""
        results = self.precision.run(lambda: self._share_out(work, examples, hypotheses), is_finite)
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
            device, mine = task.device, [examples[position] for position in share]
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
        if not self.tasks[0].has_search:
            raise UserError("this model does not write texts, so it has no scores or n-best lists.")
        return cast(Seq2Seq, self.tasks[0])

    def answers(self, examples: Sequence[Example]) -> list[Any]:
        first = self.tasks[0]
        answers = self._map(lambda task, batch: task.answers(batch), examples, first.hypotheses)
        self.counts.update(first.count_notable(answers))
        return answers

    def n_best(self, examples: Sequence[Example]) -> list[list[Hypothesis]]:
        """Score the texts as `score` would: a search can spell a text in unusual pieces.

        With steps around the search, an output has the scores of its segments.
        """
        task = self.seq2seq()
        found = self._map(lambda task, batch: task.candidates(batch), examples, task.hypotheses)
        self.counts.update(task.count_notable([outputs[0] for outputs in found]))
        outputs = [(e, o) for e, own in zip(examples, found, strict=True) for o in own]
        segments = [output.segments or [(example, output.text)] for example, output in outputs]
        pairs = list(chain.from_iterable(segments))
        targets = [
            replace(e, ids={**e.ids, "target": self.inputs.encode("target", t)[0]})
            for e, t in pairs
        ]
        scored = iter(self.score(targets, [text for _, text in pairs]))
        whole = (
            self._together(output.text, list(islice(scored, len(own))))
            for (_, output), own in zip(outputs, segments, strict=True)
        )
        lists = [list(islice(whole, len(own))) for own in found]
        if self.config.decode.mbr:
            return lists
        return [sorted(hypotheses, key=lambda h: -h.score) for hypotheses in lists]

    def _together(self, text: str, segments: Sequence[Hypothesis]) -> Hypothesis:
        tokens = [token for segment in segments for token in segment.tokens]
        return self._hypothesis(text, tokens, [p for s in segments for p in s.token_log_probs])

    def _hypothesis(self, text: str, tokens: list[str], log_probs: list[float]) -> Hypothesis:
        divisor = len(log_probs) ** self.config.decode.length_penalty
        return Hypothesis(text, sum(log_probs) / divisor, sum(log_probs), tokens, log_probs)

    def score(self, examples: Sequence[Example], texts: Sequence[str]) -> list[Hypothesis]:
        def work(task: Seq2Seq, batch: Sequence[Example]) -> list[list[float]]:
            gold, _ = task.token_scores(to_device(task.collate(batch), task.device))
            parts = gold.split([task.target_tokens([example]) for example in batch])
            # A chat's earlier replies have scores too.
            lengths = (len(example.ids["target"]) + 1 for example in batch)
            return [part[-length:].tolist() for part, length in zip(parts, lengths, strict=True)]

        tokenizer, scored = self.seq2seq().vocabulary["target"], []
        for example, text, values in zip(
            examples, texts, self._map(work, examples, 1), strict=True
        ):
            tokens = [tokenizer.pieces[id] for id in (*example.ids["target"], tokenizer.eos_id)]
            scored.append(self._hypothesis(text, tokens, values))
        return scored

    def token_sums(self, examples: Sequence[Example]) -> list[list[float]]:
        """Return each target's log-probability, its rightly predicted tokens, and its length."""

        def work(task: Seq2Seq, batch: Sequence[Example]) -> list[list[float]]:
            gold, right = task.token_scores(to_device(task.collate(batch), task.device))
            rows = torch.stack([gold.float(), right.float(), torch.ones_like(gold).float()], 1)
            parts = rows.cpu().split([task.target_tokens([example]) for example in batch])
            return [part.sum(0).tolist() for part in parts]

        return self._map(work, examples, 1)

    def notes(self) -> list[str]:
        """What has gone wrong, or may have."""
        counts, origin = self.counts, self.inputs.origin

        def were(what: str, noun: str) -> str:
            return count(counts[what], noun) + (" was" if counts[what] == 1 else " were")

        cut = were("truncated", "input")
        notes = {
            "far longer": f"{were('far longer', 'input')} far longer than those of training, so "
            f"text may be lost (first: {origin(counts['first far longer'])}). For paragraphs, set "
            "decode.split_sentences=true",
            "sentences cut": f"{were('sentences cut', 'sentence')} cut to decode.max_input_length",
            "forced": f"{counts['forced']:,} of {count(counts['items'], 'protected span')} had to "
            "be forced into the output",
            "messages kept whole": f"{were('messages kept whole', 'ICU plural or select message')} "
            "kept whole, and so not translated",
            "truncated": f"{cut} cut to decode.max_input_length, or to the model's positions "
            f"(first: {self.inputs.origin(counts['first truncated'])}, to {counts['first limit']})",
            "capped": f"{count(counts['capped'], 'output')} reached the length cap, which "
            "decode.max_length sets",
            "joined": f"{count(counts['joined'], 'output')} had line breaks, which became spaces; "
            "--jsonl keeps them",
        }
        return [note for what, note in notes.items() if counts[what]]

    def glossary_report(self) -> str | None:
        terms, forced = self.counts["terms"], self.counts["terms forced"]
        if not self.config.decode.glossary:
            return None
        if not terms:
            return "glossary: none of its terms occurs in the input"
        return (
            f"glossary: the model used {terms - forced:,} of {count(terms, 'term')} "
            f"({1 - forced / terms:.1%})" + (f", and {forced:,} had to be forced" if forced else "")
        )

    def warn(self) -> None:
        report = self.glossary_report() if self.counts["terms forced"] else None
        for note in filter(None, [*self.notes(), report]):
            warnings.warn(note, stacklevel=3)
