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
from seqtrain.config.corpora import too_long
from seqtrain.config.hardware import pass_tokens, precision_of
from seqtrain.config.schema import Config
from seqtrain.config.sources import source_tag
from seqtrain.data.corpus import Example
from seqtrain.data.plan import deal
from seqtrain.data.reader import normalize
from seqtrain.engine.evaluation import in_batches
from seqtrain.engine.gradients import autocast
from seqtrain.engine.state import Budgets
from seqtrain.errors import UserError
from seqtrain.nn.transfer import to_device
from seqtrain.progress import count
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

    def __init__(self, config: Config, vocabulary: Vocabulary, networks: Sequence[nn.Module]):
        self.config, self.vocabulary = config, vocabulary
        self.tasks = [build.build_task(config, network, vocabulary).eval() for network in networks]
        self.device = next(networks[0].parameters()).device
        limit = pass_tokens(config.batch.valid_tokens, self.device, training=False)
        self.budgets = Budgets(limit, limit)
        self.counts: Counter[str] = Counter()
        self.origin = "input "

    def _encode(self, field: str, text: str) -> np.ndarray:
        tokenizer = self.vocabulary["source" if field == "source" else "target"]
        return np.array(
            tokenizer.encode(normalize(text) if self.config.data.normalize else text), np.int64
        )

    def examples(self, rows: Sequence[dict[str, str]], first: int = 0) -> list[Example]:
        decode = self.config.decode
        tag = np.array(
            self.vocabulary.tag_ids(source_tag(self.config, None, "decode.tag")), np.int64
        )
        limit = int(decode.max_input_length)
        examples = []
        for index, row in enumerate(rows, first):
            ids = {field: self._encode(field, text) for field, text in row.items()}
            if any(len(tokens) > limit for tokens in ids.values()):
                if decode.too_long == "refuse":
                    raise too_long(f"{self.origin}{index + 1}", limit)
                self.counts["truncated"] += 1
                self.counts.setdefault("first truncated", index + 1)
                ids = {field: tokens[:limit] for field, tokens in ids.items()}
            examples.append(Example(index, {**ids, "source": np.append(tag, ids["source"])}))
        return examples

    def _map(
        self,
        work: Callable[[Any, Sequence[Example]], list[T]],
        examples: Sequence[Example],
        hypotheses: int,
    ) -> list[T]:
        """Sort by length, share out over the devices, and return the results in input order."""

        def refuse(example: Example) -> UserError:
            return UserError(
                f"{self.origin}{example.index + 1} does not fit in memory. Lower "
                "decode.max_input_length or decode.beam_size."
            )

        def on_device(task: Task, share: np.ndarray) -> list[T]:
            device = next(task.parameters()).device
            mine = [examples[position] for position in share]
            with torch.no_grad(), autocast(device, precision_of(self.config.parallel, device)):
                batches = in_batches(
                    lambda b: work(task, b), mine, hypotheses, self.budgets, refuse
                )
                return [result for _, results in batches for result in results]

        sizes = np.array([example.size for example in examples], np.int64)
        shares = deal(np.arange(len(examples)), sizes, len(self.tasks))
        if len(shares) == 1:
            parts = [on_device(self.tasks[0], shares[0])]
        else:
            with ThreadPoolExecutor(len(shares)) as pool:
                parts = list(pool.map(on_device, self.tasks, shares))
        results = [result for part in parts for result in part]
        return [results[position] for position in np.argsort(np.concatenate(shares))]

    def _seq2seq(self) -> Seq2Seq:
        if not isinstance(self.tasks[0], Seq2Seq):
            raise UserError("this model does not write texts, so it has no scores or n-best lists.")
        return self.tasks[0]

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
        width = self._seq2seq().hypotheses
        found = self._map(lambda task, batch: task.candidates(batch), examples, width)
        self.counts["capped"] += sum(outputs[0].capped for outputs in found)
        pairs = [(e, o.text) for e, outputs in zip(examples, found, strict=True) for o in outputs]
        targets = [
            Example(e.index, {"source": e.ids["source"], "target": self._encode("target", t)})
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

        tokenizer, penalty = self.vocabulary["target"], self._seq2seq().decoding.length_penalty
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
        counts, decode = self.counts, self.config.decode
        cut = count(counts["truncated"], "input") + (
            " was" if counts["truncated"] == 1 else " were"
        )
        notes = {
            "truncated": f"{cut} cut to decode.max_input_length={decode.max_input_length} tokens "
            f"(first: {self.origin}{counts['first truncated']})",
            "capped": f"{count(counts['capped'], 'output')} reached the length cap, which "
            "decode.max_length sets",
            "joined": f"{count(counts['joined'], 'output')} had line breaks, which became spaces; "
            "--jsonl keeps them",
        }
        return [note for what, note in notes.items() if counts[what]]

    def warn(self) -> None:
        for note in self.notes():
            warnings.warn(note, stacklevel=3)
