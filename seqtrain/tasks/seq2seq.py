"""The task of writing a target text for a source text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from torch import Tensor, nn

from seqtrain.data.example import Example, holds_tokens, is_thread_safe, thread_safe
from seqtrain.data.strings import Fields
from seqtrain.errors import UserError
from seqtrain.generation.batches import Batch, Batcher
from seqtrain.generation.stepwise import stepwise_gap
from seqtrain.generation.torch_generator import TorchGenerator
from seqtrain.models.encoder_decoder import EncoderDecoder
from seqtrain.nn.soft_targets import SoftTargets
from seqtrain.tasks.config import TaskConfig
from seqtrain.tasks.keys import Seq2SeqConfig
from seqtrain.tasks.metrics import Metrics, find_metrics, perplexity
from seqtrain.tasks.scoring import Scorer
from seqtrain.tasks.searching import outputs_to_score, search_metrics, with_candidates
from seqtrain.tasks.task import Heatmap, Task
from seqtrain.text.config import Decoding
from seqtrain.text.output import Output
from seqtrain.vocab.vocabulary import Vocabulary

_LONGEST_PICTURE = 1000  # tokens or frames


@dataclass(frozen=True)
class Settings:
    """What a task is offered as `decoding`. It has the task's keys, so a subclass keeps them."""

    search: Decoding
    task: TaskConfig


@dataclass(frozen=True)
class Teacher:
    """It is no submodule of the task, so it is neither trained nor stored."""

    model: EncoderDecoder
    weight: float


class Seq2Seq(Task):
    """Cross-entropy on each target token, and search for predictions.

    The model has the say on its loss terms, so a subclass keeps a speech model's CTC loss. To add a
    term, extend `counts` and `forward`. A subclass also keeps the recipe's `task.*` keys.

    Args:
        model: The model to train.
        vocabulary: Its tokenizers.
        decoding: The run's settings. A subclass only passes this on.
        keys: Other defaults for the `task.*` keys, such as `label_smoothing=0`.
    """

    Config: ClassVar[Any] = Seq2SeqConfig
    Batcher: ClassVar[type[Batcher]] = Batcher
    model: EncoderDecoder

    def __init__(
        self, model: EncoderDecoder, vocabulary: Vocabulary, decoding: Settings, **keys: Any
    ) -> None:
        super().__init__(model)
        if unknown := sorted(keys.keys() - set(decoding.task.names())):
            raise UserError(f"task.{unknown[0]}: {type(self).__name__} does not take it.")
        configured = decoding.task.arguments()
        keys = configured | keys | {name: configured[name] for name in decoding.task.changed}
        self.vocabulary = vocabulary
        self.label_smoothing: float = keys["label_smoothing"]
        self.consistency: float = keys.get("consistency", 0.0)
        self.bleu_tokenizer: str = keys["bleu_tokenizer"]
        stems = keys["rouge_stemming"]
        metrics = find_metrics(keys["metrics"], self.bleu_tokenizer, model.normalizer(), stems)
        self.scorer = Scorer(metrics, keys["merge_references"])
        self.batcher = self.Batcher(model, vocabulary)
        self.generator = TorchGenerator(self.batcher, decoding.search)
        self._for_metrics = TorchGenerator(self.batcher, with_candidates(decoding.search, metrics))
        self.hypotheses = self._for_metrics.decoding.width
        self.padding = model.padding
        self.cpu_tokens = model.cpu_tokens
        self.least_size = model.least_size
        self._teacher: Teacher | None = None

    def learn_from(self, teacher: nn.Module, weight: float) -> None:
        """Give this share of the loss to the distribution of a model with the same vocabulary."""
        assert isinstance(teacher, EncoderDecoder)
        self._teacher = Teacher(teacher.eval().requires_grad_(False), weight)

    @property
    def collates_ahead(self) -> bool:
        models = [self.model, *([self._teacher.model] if self._teacher else [])]
        return super().collates_ahead and all(is_thread_safe(model.read) for model in models)

    def target_tokens(self, examples: Sequence[Example]) -> int:
        return sum(map(self.batcher.scored_tokens, examples))

    @thread_safe
    def collate(self, examples: Sequence[Example]) -> Batch:
        batch = self.batcher.pairs(examples)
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
            loss = model.loss(batch.source, batch.target, batch.labels, smoothing)
            return loss if isinstance(loss, dict) else {"cross_entropy": loss}
        passes = range(2 if self.consistency else 1)
        first, *others = (model.predictions(batch.source, batch.target) for _ in passes)
        targets = SoftTargets(
            labels=batch.labels, smoothing=smoothing, consistency=self.consistency
        )
        if teacher:
            log_probs = teacher.model.log_probs(batch.teachers_source, batch.target)
            targets = replace(targets, teacher=log_probs, teacher_weight=teacher.weight)
        return first.soft_loss([other.values for other in others], targets)

    def calibrate(self, examples: Iterable[Example]) -> None:
        rates = (getattr(module, "p", 0) for module in self.model.modules())
        if self.consistency and not any(isinstance(p, float) and p for p in rates):
            raise UserError("task.consistency has no effect: the model has no dropout module.")
        self.model.measure_inputs(examples)

    def direction_of(self, metric: str) -> bool | None:
        for declared in self.scorer.metrics:
            if declared.name == metric:
                return declared.higher_is_better
        return True if metric == "accuracy" else super().direction_of(metric)

    def sums(self, batch: Batch) -> dict[str, Tensor]:
        return self.model.validation_sums(batch.source, batch.target, batch.labels)

    def predict(self, examples: Sequence[Example]) -> list[Output | None]:
        if not self.scorer.metrics:
            return [None] * len(examples)
        return [*outputs_to_score(examples, self._for_metrics, self.generator, self.answers)]

    def predicted_as(self, texts: Sequence[Fields]) -> list[int]:
        return self.scorer.firsts(texts)

    def answers(self, examples: Sequence[Example]) -> list[Output]:
        """Return the best output of each, even if validation was set not to decode."""
        return [outputs[0] for outputs in self.generator.candidates(examples)]

    def decoding_gap(self, examples: Sequence[Example]) -> float:
        return stepwise_gap(self.generator, examples)

    def heatmap(self, example: Example) -> Heatmap | None:
        """The attention to the source, while the reference is written."""
        if example.size > _LONGEST_PICTURE:
            return None
        batch = self.generator.batch_of([example])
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

    def metrics(
        self, sums: Mapping[str, float], outputs: Sequence[Output], texts: Sequence[Fields]
    ) -> Metrics:
        scores: Metrics = {
            "ppl": perplexity(-sums["log_prob"], sums["tokens"]),
            "accuracy": 100 * sums["correct"] / sums["tokens"],
        }
        for name in self.model.perplexity_names:
            scores[f"{name}_ppl"] = perplexity(sums[name], sums["tokens"])
        if not self.scorer.metrics:
            return scores
        scores |= self.output_metrics(outputs, texts)
        return scores | search_metrics(self.scorer, self.generator.decoding, outputs, texts)

    def output_metrics(self, outputs: Sequence[Output], texts: Sequence[Fields]) -> Metrics:
        return self.scorer.scores(outputs, texts)
