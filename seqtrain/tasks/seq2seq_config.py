"""The keys of `task=seq2seq`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from seqtrain.data.config import Paths
from seqtrain.data.fields.field_type import FieldType
from seqtrain.errors import UserError, suggestion
from seqtrain.keys import Auto, Idle, key
from seqtrain.search.config import Decoding
from seqtrain.tasks.config import Stage, TaskConfig
from seqtrain.tasks.metrics import METRIC_NAMES, find_metrics
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.config.schema import Config
    from seqtrain.tasks.task import Task


_OF_TEACHER = ("teacher", "teacher_outputs", "teacher_weight", "source_only")  # the run's business


@dataclass
class Seq2SeqConfig(TaskConfig):
    label_smoothing: float = key(0.1, "Applies to the training loss only.", least=0, below=1)
    metrics: list[str] = key(
        lambda: ["bleu", "chrf"],
        f"Any of {', '.join(METRIC_NAMES)}, or the import path of a `Metric`. With none, "
        "validation does not decode.",
    )
    bleu_tokenizer: Literal["auto", "13a", "intl", "char", "zh", "ja-mecab", "ko-mecab", "none"] = (
        key("auto", "sacreBLEU's tokenizer; `auto` is 13a except for scripts without spaces.")
    )
    merge_references: bool = key(False, "Examples with one source are alternative references.")
    consistency: float = key(
        0.0, "R-Drop: the weight of the KL between two dropout passes.", least=0
    )
    teacher: Paths = key(None, "A run to distil, or a list of them as an ensemble.", path=True)
    teacher_outputs: bool = key(True, "Train on the teacher's outputs in place of the targets.")
    teacher_weight: float | Auto = key(
        "auto", "Its distribution's share of the loss; `auto`: 0.5 if the vocabulary is shared.",
        least=0, most=1,
    )  # fmt: skip
    source_only: Paths = key(None, "Further source text for the teacher to write for.", path=True)

    @property
    def teachers(self) -> list[str]:
        return [self.teacher] if isinstance(self.teacher, str) else self.teacher or []

    @property
    def needs_dropout(self) -> bool:
        return bool(self.consistency)

    def inputs(self, config: "Config", stage: Stage) -> dict[str, FieldType]:
        """A language model learns from blocks of plain text, which are all target."""
        if config.data.block_size and stage != "predict":
            return {}
        return super().inputs(config, stage)

    def check(self, config: "Config") -> None:
        for name in self.metrics:
            if name not in METRIC_NAMES and "." not in name:
                raise UserError(
                    f"task.metrics: there is no metric {name}. {suggestion(name, METRIC_NAMES)} "
                    "Name one of your own by its import path."
                )
        if config.data.block_size and self.metrics:
            raise UserError(
                "data.block_size leaves no outputs to score. Set task.metrics=[], and go by ppl."
            )

        if self.consistency and config.model.without_dropout:
            raise UserError(
                "task.consistency compares two passes under different dropout, so it needs "
                "model.dropout above 0. Remove one of them."
            )
        if self.consistency and not config.model.has_plain_loss:
            raise UserError("task.consistency needs model=transformer or model=lstm. Remove it.")
        self._check_teacher(config)

    def _check_teacher(self, config: "Config") -> None:
        inputs = config.fields("train").inputs.values()
        if self.teacher and not (
            inputs and all(f.is_text and not f.holds_messages for f in inputs)
        ):
            raise UserError("task.teacher needs a job that turns text into text. Remove it.")
        if self.source_only and len(inputs) > 1:
            raise UserError("task.source_only gives one source, and this job reads several.")
        if self.teacher and not (self.teacher_outputs or self.teacher_weight):
            raise UserError(
                "task.teacher has no effect with task.teacher_outputs=false and a "
                "task.teacher_weight of 0. The weight needs the teacher's vocabulary."
            )
        if self.teacher == []:
            raise UserError("task.teacher is missing. Give the folder of a run, or a list of them.")

    def idle_keys(self, config: "Config") -> Iterator[Idle]:
        if not self.teacher:
            yield ("task.teacher_", "task.source_only"), "without task.teacher"
        elif not self.teacher_outputs:
            yield ("task.source_only",), "with task.teacher_outputs=false"

    def task_arguments(self) -> dict[str, Any]:
        return {name: value for name, value in self.arguments().items() if name not in _OF_TEACHER}

    def direction_of(self, metric: str) -> bool:
        declared = {m.name: m.higher_is_better for m in find_metrics(self.metrics, "auto")}
        return declared.get(metric, super().direction_of(metric))

    def imports(self) -> Iterator[str]:
        return (name for name in self.metrics if name not in METRIC_NAMES)

    def build(self, model: "nn.Module", vocabulary: Vocabulary, decoding: Decoding) -> "Task":
        from seqtrain.models.encoder_decoder import EncoderDecoder
        from seqtrain.tasks.seq2seq import Seq2Seq

        if not isinstance(model, EncoderDecoder):
            raise UserError(
                "model._target_ has to be a seqtrain.EncoderDecoder, or bring its own task."
            )
        return Seq2Seq(model, vocabulary, decoding, **self.task_arguments())

    def configure(self, task: Any, keys: Mapping[str, Any]) -> None:
        own = Seq2SeqConfig().arguments()
        for name in keys.keys() & self.task_arguments().keys():
            setattr(task, "metric_names" if name == "metrics" else name, keys[name])
        super().configure(task, {name: value for name, value in keys.items() if name not in own})
