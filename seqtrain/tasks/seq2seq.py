"""The task of writing a target text for a source text."""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from seqtrain.data.corpus import TAG
from seqtrain.data.example import Example, holds_tokens, is_thread_safe, thread_safe
from seqtrain.data.ragged import Array
from seqtrain.data.strings import Fields
from seqtrain.errors import UserError
from seqtrain.generation.config import Decoding
from seqtrain.generation.stepwise import stepwise_gap
from seqtrain.models.encoder_decoder import EncoderDecoder
from seqtrain.nn.loss import label_scores
from seqtrain.nn.packed import Packed
from seqtrain.nn.soft_targets import SoftTargets, soft_loss
from seqtrain.search.beam import beam_search
from seqtrain.search.consensus import by_consensus
from seqtrain.search.constraints import BeamHypothesis, Constraints
from seqtrain.search.sampling import Sampler, choose_tokens, likeliest
from seqtrain.tasks.metrics import (
    Metric,
    Metrics,
    Statistics,
    chosen_measures,
    find_metrics,
    perplexity,
    score,
)
from seqtrain.tasks.seq2seq_config import Seq2SeqConfig
from seqtrain.tasks.task import Heatmap, Task
from seqtrain.text.output import Output
from seqtrain.text.steps import SegmentedSearch
from seqtrain.vocab.vocabulary import Vocabulary

_LONGEST_PICTURE = 1000  # tokens or frames


@dataclass(frozen=True)
class Batch:
    source: Any  # as the model reads it
    target: Packed  # the decoder's inputs
    labels: Tensor  # [target tokens]
    teachers_source: Any = None


@dataclass(frozen=True)
class Teacher:
    """It is no submodule of the task, so it is neither trained nor stored."""

    model: EncoderDecoder
    weight: float


def split_texts(texts: Fields) -> tuple[dict[str, str], list[str]]:
    """Return all that the model is given, and the references: `target`, `target 2` and so on."""
    given = {name: text for name, text in texts.items() if name.partition(" ")[0] != "target"}
    return given, [text for name, text in texts.items() if name not in given]


def _ends(example: Example) -> bool:
    """A block of plain text has no source, and no EOS."""
    return len(example.ids) > 1


class Seq2Seq(Task):
    """Cross-entropy on each target token, and search for predictions.

    The model has the say on its loss terms, so a subclass keeps a speech model's CTC loss. To add a
    term, extend `counts` and `forward`. A subclass also keeps the recipe's `task.*` keys.

    Args:
        model: The model to train.
        vocabulary: Its tokenizers.
        decoding: The `decode.*` keys. A subclass only passes this on.
        label_smoothing: The share of each label's probability that is spread over all tokens.
        metrics: Names of built-in metrics, and import paths of `Metric` objects.
        bleu_tokenizer: sacreBLEU's tokenizer, or `auto`.
        merge_references: Whether examples with one source are alternative references.
        consistency: The weight of R-Drop's term.
    """

    Config: ClassVar[Any] = Seq2SeqConfig
    has_search = True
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
        consistency: float = 0.0,
    ) -> None:
        super().__init__(model)
        self.vocabulary, self.decoding = vocabulary, decoding
        self.label_smoothing, self.metric_names = label_smoothing, metrics
        self.bleu_tokenizer, self.merge_references = bleu_tokenizer, merge_references
        self.consistency = consistency
        self._teacher: Teacher | None = None
        self.hypotheses = decoding.width
        self.padding, self.cpu_tokens = model.padding, model.cpu_tokens
        self.least_size = model.least_size

    def learn_from(self, teacher: nn.Module, weight: float) -> None:
        assert isinstance(teacher, EncoderDecoder)
        self._teacher = Teacher(teacher.eval().requires_grad_(False), weight)

    def read_sources(self, examples: Sequence[Example]) -> Any:
        return self.model.read(examples, self.vocabulary["source"].eos_id)

    @property
    def collates_ahead(self) -> bool:
        models = [self.model, *([self._teacher.model] if self._teacher else [])]
        return super().collates_ahead and all(is_thread_safe(model.read) for model in models)

    def labels_of(self, example: Example) -> Array:
        ids = example.ids["target"]
        return np.concatenate([ids, (self.vocabulary["target"].eos_id,)]) if _ends(example) else ids

    def target_tokens(self, examples: Sequence[Example]) -> int:
        return sum(len(example.ids["target"]) + _ends(example) for example in examples)

    @thread_safe
    def collate(self, examples: Sequence[Example]) -> Batch:
        tokenizer, seeds = self.vocabulary["target"], [example.seed for example in examples]
        labels = Packed.of([self.labels_of(example) for example in examples], seeds)
        inputs = labels.ids.roll(1).masked_fill_(labels.layout.positions == 0, tokenizer.bos_id)
        batch = Batch(self.read_sources(examples), Packed(inputs, labels.layout), labels.ids)
        if not self._teacher:
            return batch
        read = self._teacher.model.read(examples, self.vocabulary["source"].eos_id)
        return replace(batch, teachers_source=read)

    def counts(self, examples: Sequence[Example]) -> dict[str, float]:
        soft = {"consistency": self.consistency, "teacher": self._teacher}
        names = [*self.model.loss_names, *(name for name in soft if soft[name])]
        return dict.fromkeys(names, self.target_tokens(examples))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        model, teacher, smoothing = self.model, self._teacher, self.label_smoothing
        if not (self.consistency or teacher):
            return model.loss_terms(batch.source, batch.target, batch.labels, smoothing)
        passes = [model(batch.source, batch.target) for _ in range(2 if self.consistency else 1)]
        targets = SoftTargets(
            labels=batch.labels, smoothing=smoothing, consistency=self.consistency
        )
        if teacher:
            log_probs = teacher.model.log_probs(batch.teachers_source, batch.target)
            targets = replace(targets, teacher=log_probs, teacher_weight=teacher.weight)
        return soft_loss(passes, model.output_weight(), targets)

    def calibrate(self, examples: Iterable[Example]) -> None:
        self.model.measure_inputs(examples)

    def _metrics(self) -> list[Metric]:
        return find_metrics(self.metric_names, self.bleu_tokenizer, self.model.normalizer())

    def direction_of(self, metric: str) -> bool | None:
        for declared in self._metrics():
            if declared.name == metric:
                return declared.higher_is_better
        return True if metric == "accuracy" else super().direction_of(metric)

    def token_scores(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each label's log-probability, and whether it was the model's first choice."""
        return label_scores(self.model.log_probs(batch.source, batch.target), batch.labels)

    def sums(self, batch: Batch) -> dict[str, Tensor]:
        return self.model.validation_sums(batch.source, batch.target, batch.labels)

    def predict(self, examples: Sequence[Example]) -> list[Output | None]:
        if not self.metric_names:
            return [None] * len(examples)
        return [outputs[0] for outputs in self.candidates(examples)]

    def answers(self, examples: Sequence[Example]) -> list[Output]:
        """Return the best output of each, even if validation was set not to decode."""
        return [outputs[0] for outputs in self.candidates(examples)]

    def decoding_gap(self, examples: Sequence[Example]) -> float:
        return stepwise_gap(self, examples)

    def heatmap(self, example: Example) -> Heatmap | None:
        """The attention to the source, while the reference is written."""
        if example.size > _LONGEST_PICTURE:
            return None
        batch = self.to_device(self.collate([example]))
        weights = self.model.source_attention(batch.source, batch.target)
        if weights is None:
            return None
        source, target = self.vocabulary["source"], self.vocabulary["target"]
        read = [i for ids in example.sources if holds_tokens(ids) for i in (*ids, source.eos_id)]
        return Heatmap(
            weights[0].float().cpu().numpy(),
            rows=[target.decode([id]) or target.pieces[id] for id in batch.labels.tolist()],
            columns=[source.decode([id]) or source.pieces[id] for id in read],
        )

    def count_notable(self, answers: Sequence[Output]) -> Counter[str]:
        counts = Counter(capped=sum(answer.capped for answer in answers))
        for answer in answers:
            counts.update(answer.counts)
        return counts

    def candidates(self, examples: Sequence[Example]) -> list[list[Output]]:
        """Return up to `n_best` outputs for each example."""
        if self.decoding.steps and all(example.text is not None for example in examples):
            return SegmentedSearch(self).candidates(examples)
        return self.search(examples)

    def search(
        self, examples: Sequence[Example], faults: Sequence[Callable[[str], int]] = ()
    ) -> list[list[Output]]:
        """A blank source gives a blank output. Outputs with fewer of its `faults` come first."""
        outputs = [[Output("")] for _ in examples]
        asked = [place for place, example in enumerate(examples) if not self._is_blank(example)]
        found = self._search([examples[place] for place in asked]) if asked else []
        for place, hypotheses in zip(asked, found, strict=True):
            if faults:
                count, decode = faults[place], self.vocabulary["target"].decode
                hypotheses.sort(key=lambda hypothesis: count(decode(hypothesis.ids)))
            outputs[place] = self._select(examples[place], hypotheses)
        return outputs

    def _is_blank(self, example: Example) -> bool:
        invisible = self.vocabulary["source"].invisible_ids
        return all(
            np.isin(values, invisible, kind="table").all()
            if holds_tokens(values)
            else not len(values)
            for values in example.sources
        )

    def _search(self, examples: Sequence[Example]) -> list[list[BeamHypothesis]]:
        decoding, tokenizer = self.decoding, self.vocabulary["target"]
        prefix = tokenizer.encode(decoding.prefix) if decoding.prefix else []
        prefixes = [list(example.ids.get("prefix", prefix)) for example in examples]
        as_released = decoding.is_from_first_release and not (decoding.sample or any(prefixes))
        spelling = None if as_released else tokenizer.spelling(decoding.controls)
        constraints = Constraints(
            tokenizer.bos_id,
            tokenizer.eos_id,
            [decoding.cap(sum(map(len, example.sources))) for example in examples],
            self.device,
            banned_ids=tokenizer.control_ids,
            invisible_ids=None if decoding.allow_blank else tokenizer.invisible_ids,
            prefixes=prefixes,
            spelling=spelling,
            no_repeat_ngram=decoding.no_repeat_ngram or 0,
        )
        stepper = self.model.start_search(self.to_device(self.read_sources(examples)), decoding)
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
        return beam_search(
            stepper,
            constraints,
            decoding.width,
            decoding.length_penalty,
            decoding.candidates,
            stops_early=decoding.stopping == "early",
        )

    def _select(self, example: Example, found: list[BeamHypothesis]) -> list[Output]:
        decoding = self.decoding
        outputs: dict[object, Output] = {}
        for number, hypothesis in enumerate(found):
            text = self._text(example, hypothesis.ids)
            # Two beams can spell one text in different pieces. Equal samples both count.
            value = hypothesis.score(decoding.length_penalty) if hypothesis.is_finite else math.nan
            output = Output(text, hypothesis.capped, value)
            outputs.setdefault(number if decoding.sample else text, output)
            if len(outputs) == decoding.candidates:
                break
        chosen = list(outputs.values())
        if decoding.mbr:
            chosen = [chosen[number] for number in by_consensus([o.text for o in chosen])]
        return chosen[: decoding.n_best]

    def _text(self, example: Example, ids: list[int]) -> str:
        tokenizer = self.vocabulary["target"]
        if self.decoding.copy_unknown and tokenizer.unk_id in ids:
            unk_id = self.vocabulary["source"].unk_id
            read = zip(example.spelling, example.sources[0].tolist(), strict=False)
            unknown = (symbol for symbol, id in read if id == unk_id)
            symbols = (
                next(unknown, "") if i == tokenizer.unk_id else tokenizer.pieces[i] for i in ids
            )
            return tokenizer.join(list(filter(None, symbols)))
        if not (self.decoding.replace_unk and tokenizer.unk_id in ids):
            return tokenizer.decode(ids)
        pair = replace(example, ids={**example.ids, "target": np.array(ids)})
        batch = self.to_device(self.collate([pair]))
        words = example.spelling[: len(example.sources[0])]
        places = [place for place, word in enumerate(words) if word]
        attention = self.model.source_attention(batch.source, batch.target)
        if attention is None:
            raise UserError("decode.replace_unk needs a single LSTM, not an ensemble.")
        attended = attention.cpu()[0, :-1, places].argmax(1)
        return tokenizer.join([
            words[places[place]] if id == tokenizer.unk_id else tokenizer.pieces[id]
            for id, place in zip(ids, attended.tolist(), strict=True)
        ])  # fmt: skip

    def references(self, texts: Sequence[Fields]) -> dict[int, list[str]]:
        """Map the examples that are scored to their references. Blank ones yield to others."""
        groups: dict[object, tuple[int, list[str]]] = {}
        for index, fields in enumerate(texts):
            given, targets = split_texts(fields)
            key = tuple(given.items()) if self.merge_references else index
            groups.setdefault(key, (index, []))[1].extend(targets)
        return {
            index: [target for target in targets if target.strip()] or targets[:1]
            for index, targets in groups.values()
        }

    def metrics(
        self, sums: Mapping[str, float], outputs: Sequence[Output], texts: Sequence[Fields]
    ) -> Metrics:
        scores: Metrics = {
            "ppl": perplexity(-sums["log_prob"], sums["tokens"]),
            "accuracy": 100 * sums["correct"] / sums["tokens"],
        }
        for name in self.model.perplexity_names:
            scores[f"{name}_ppl"] = perplexity(sums[name], sums["tokens"])
        if not self.metric_names:
            return scores
        counts = self.count_notable(outputs)
        scores |= {**self.output_metrics(outputs, texts), "capped": counts["capped"]}
        if self.decoding.protect:
            scores["forced"] = counts["forced"]
        if self.decoding.glossary:
            scores |= {"terms": counts["terms"], "terms_forced": counts["terms forced"]}
        return scores

    def output_metrics(
        self, outputs: Sequence[Output], texts: Sequence[Fields], without: Container[str] = ()
    ) -> Metrics:
        if not (wanted := [metric for metric in self._metrics() if metric.name not in without]):
            return {}
        references = self.references(texts)
        sources = [_source_of(texts[index]) for index in references]
        written = [outputs[index].text for index in references]
        scores: Metrics = {}
        for metric in wanted:
            scores |= score(metric, sources, written, list(references.values()))
        return scores

    def statistics(
        self, outputs: Sequence[Output], texts: Sequence[Fields]
    ) -> dict[str, Statistics]:
        references = self.references(texts) if self.metric_names else {}
        written = [outputs[index].text for index in references]
        chosen = chosen_measures(self.metric_names, self.bleu_tokenizer, self.model.normalizer())
        return {
            name: measure(written, list(references.values())) for name, measure in chosen.items()
        }


def _source_of(texts: Fields) -> str | dict[str, str]:
    given = {name: text for name, text in split_texts(texts)[0].items() if name != TAG}
    return given if len(given) > 1 else next(iter(given.values()))
