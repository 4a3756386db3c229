"""The task of writing a target text for a source text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqtrain.data.corpus import Example, is_thread_safe, thread_safe
from seqtrain.data.fields import Fields, is_source
from seqtrain.data.ragged import Array
from seqtrain.models.encoder_decoder import EncoderDecoder
from seqtrain.models.lstm import LSTM
from seqtrain.nn.loss import label_scores
from seqtrain.nn.packed import Packed
from seqtrain.nn.transfer import to_device
from seqtrain.search.beam import beam_search
from seqtrain.search.consensus import by_consensus
from seqtrain.search.constraints import BeamHypothesis, Constraints
from seqtrain.search.decoding import Decoding
from seqtrain.search.sampling import Sampler, choose_tokens, likeliest
from seqtrain.search.stepper import Stepper
from seqtrain.tasks.metrics import perplexity, text_metrics
from seqtrain.tasks.task import Metrics, Task
from seqtrain.vocab.symbols import Symbols
from seqtrain.vocab.vocabulary import Vocabulary


@dataclass(frozen=True)
class Batch:
    source: Any  # as the model reads it
    target: Packed  # the decoder's inputs
    labels: Tensor  # [target tokens]


@dataclass(frozen=True)
class Output:
    text: str
    capped: bool = False

    def __str__(self) -> str:
        return self.text


def scored_sums(gold: Tensor, correct: Tensor) -> dict[str, Tensor]:
    return {
        "cross_entropy": -gold.double().sum(),
        "log_prob": gold.double().sum(),  # for the perplexity, however the loss is weighted
        "correct": correct.sum(),
        "tokens": torch.tensor(len(gold)),
    }


def _ends(example: Example) -> bool:
    """A block of plain text has no source, and no EOS."""
    return len(example.ids) > 1


class Seq2Seq(Task):
    """Cross-entropy on each target token, and search for predictions."""

    model: EncoderDecoder

    def __init__(
        self,
        model: EncoderDecoder,
        vocabulary: Vocabulary,
        decoding: Decoding,
        label_smoothing: float = 0.1,
        metrics: Sequence[str] = ("bleu", "chrf"),
        bleu_tokenizer: str = "auto",
        merge_references: bool = False,
    ) -> None:
        super().__init__(model)
        self.vocabulary, self.decoding = vocabulary, decoding
        self.label_smoothing, self.metric_names = label_smoothing, metrics
        self.bleu_tokenizer, self.merge_references = bleu_tokenizer, merge_references
        self.hypotheses = decoding.width
        self.padding, self.cpu_tokens = model.padding, model.cpu_tokens

    def _sources(self, examples: Sequence[Example]) -> Any:
        return self.model.read(examples, self.vocabulary["source"].eos_id)

    @property
    def collates_ahead(self) -> bool:
        return super().collates_ahead and is_thread_safe(self.model.read)

    def _labels(self, example: Example) -> Array:
        ids = example.ids["target"]
        return np.concatenate([ids, (self.vocabulary["target"].eos_id,)]) if _ends(example) else ids

    def target_tokens(self, examples: Sequence[Example]) -> int:
        return sum(len(example.ids["target"]) + _ends(example) for example in examples)

    @thread_safe
    def collate(self, examples: Sequence[Example]) -> Batch:
        tokenizer, seeds = self.vocabulary["target"], [example.seed for example in examples]
        labels = Packed.of([self._labels(example) for example in examples], seeds)
        inputs = labels.ids.roll(1).masked_fill_(labels.layout.positions == 0, tokenizer.bos_id)
        return Batch(self._sources(examples), Packed(inputs, labels.layout), labels.ids)

    def counts(self, examples: Sequence[Example]) -> dict[str, float]:
        return {"cross_entropy": self.target_tokens(examples)}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        loss = self.model.loss(batch.source, batch.target, batch.labels, self.label_smoothing)
        return {"cross_entropy": loss}

    def token_scores(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each label's log-probability, and whether it was the model's first choice."""
        return label_scores(self.model.log_probs(batch.source, batch.target), batch.labels)

    def sums(self, batch: Batch) -> dict[str, Tensor]:
        return scored_sums(*self.token_scores(batch))

    def predict(self, examples: Sequence[Example]) -> list[Output | None]:
        if not self.metric_names:
            return [None] * len(examples)
        return [outputs[0] for outputs in self.candidates(examples)]

    def candidates(self, examples: Sequence[Example]) -> list[list[Output]]:
        """Return up to `n_best` outputs for each example. A blank source gives a blank output."""
        filled = [not self._is_blank(example) for example in examples]
        asked = [example for example, is_filled in zip(examples, filled, strict=True) if is_filled]
        found = iter(map(self._select, asked, self._search(asked)) if asked else ())
        return [next(found) if is_filled else [Output("")] for is_filled in filled]

    def _is_blank(self, example: Example) -> bool:
        invisible = self.vocabulary["source"].invisible_ids
        return bool(np.isin(np.concatenate(example.sources), invisible, kind="table").all())

    def _start(self, source: Any) -> Stepper:
        return self.model.start(source)

    def _search(self, examples: Sequence[Example]) -> list[list[BeamHypothesis]]:
        decoding, tokenizer = self.decoding, self.vocabulary["target"]
        prefix = tokenizer.encode(decoding.prefix) if decoding.prefix else []
        constraints = Constraints(
            tokenizer.bos_id,
            tokenizer.eos_id,
            [decoding.cap(sum(map(len, example.sources))) for example in examples],
            self.device,
            banned_ids=tokenizer.control_ids,
            invisible_ids=None if decoding.allow_blank else tokenizer.invisible_ids,
            prefixes=[list(example.ids.get("prefix", prefix)) for example in examples],
            no_repeat_ngram=decoding.no_repeat_ngram or 0,
        )
        stepper = self._start(to_device(self._sources(examples), self.device))
        if decoding.sample:
            sampler = Sampler(
                decoding.seed,
                [example.index for example in examples],
                temperature=decoding.temperature,
                top_k=decoding.top_k,
                top_p=decoding.top_p,
            )
            return choose_tokens(stepper, constraints, sampler, decoding.width)
        if decoding.width == 1:
            return choose_tokens(stepper, constraints, likeliest)
        wanted = decoding.mbr or decoding.n_best
        return beam_search(stepper, constraints, decoding.width, decoding.length_penalty, wanted)

    def _select(self, example: Example, found: list[BeamHypothesis]) -> list[Output]:
        decoding = self.decoding
        outputs: dict[object, Output] = {}
        for number, hypothesis in enumerate(found):
            text = self._text(example, hypothesis.ids)
            # Two beams can spell one text in different pieces. Equal samples both count.
            outputs.setdefault(number if decoding.sample else text, Output(text, hypothesis.capped))
            if len(outputs) == (decoding.mbr or decoding.n_best):
                break
        chosen = list(outputs.values())
        if decoding.mbr:
            chosen = [chosen[number] for number in by_consensus([o.text for o in chosen])]
        return chosen[: decoding.n_best]

    def _text(self, example: Example, ids: list[int]) -> str:
        tokenizer = self.vocabulary["target"]
        if not (self.decoding.replace_unk and tokenizer.unk_id in ids):
            return tokenizer.decode(ids)
        assert isinstance(self.model, LSTM) and isinstance(tokenizer, Symbols)
        pair = Example(example.index, {**example.ids, "target": np.array(ids)})
        batch = to_device(self.collate([pair]), self.device)
        words = example.spelling[: len(example.sources[0])]
        places = [place for place, word in enumerate(words) if word]
        attended = self.model.attention(batch.source, batch.target)[0, :-1, places].argmax(1)
        return tokenizer.join([
            words[places[place]] if id == tokenizer.unk_id else tokenizer.pieces[id]
            for id, place in zip(ids, attended.tolist(), strict=True)
        ])  # fmt: skip

    def references(self, texts: Sequence[Fields]) -> dict[int, list[str]]:
        """Map the examples that are scored to their references."""
        groups: dict[object, tuple[int, list[str]]] = {}
        for index, fields in enumerate(texts):
            sources = tuple(text for field, text in fields.items() if is_source(field))
            targets = (text for field, text in fields.items() if not is_source(field))
            key = sources if self.merge_references else index
            groups.setdefault(key, (index, []))[1].extend(targets)
        return dict(groups.values())

    def metrics(
        self, sums: Mapping[str, float], outputs: Sequence[Output], texts: Sequence[Fields]
    ) -> Metrics:
        scores: Metrics = {
            "ppl": perplexity(-sums["log_prob"], sums["tokens"]),
            "accuracy": 100 * sums["correct"] / sums["tokens"],
        }
        if not self.metric_names:
            return scores
        references = self.references(texts)
        written = [outputs[index].text for index in references]
        scored = text_metrics(
            self.metric_names, written, list(references.values()), self.bleu_tokenizer
        )
        return {**scores, **scored, "capped": sum(output.capped for output in outputs)}
