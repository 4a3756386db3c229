"""The keys of `task=seq2seq`."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from seqtrain.data.config import Paths
from seqtrain.data.fields.field_type import FieldType
from seqtrain.errors import UserError
from seqtrain.generation.config import Decoding
from seqtrain.keys import Auto, Idle, key
from seqtrain.tasks.config import Stage
from seqtrain.tasks.generation_config import GenerationConfig
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.config.schema import Config
    from seqtrain.tasks.task import Task


_OF_TEACHER = ("teacher", "teacher_outputs", "teacher_weight", "source_only")  # the run's business


@dataclass
class Seq2SeqConfig(GenerationConfig):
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
    def learns_teachers_outputs(self) -> bool:
        return bool(self.teacher and self.teacher_outputs)

    @property
    def needs_dropout(self) -> bool:
        return bool(self.consistency)

    def inputs(self, config: "Config", stage: Stage) -> dict[str, FieldType]:
        """A language model learns from blocks of plain text, which are all target."""
        if config.data.block_size and stage != "predict":
            return {}
        return super().inputs(config, stage)

    def check(self, config: "Config") -> None:
        super().check(config)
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
        if self.teacher and not (inputs and all(field.is_text for field in inputs)):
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

    def _built_in_keys(self) -> Collection[str]:
        return Seq2SeqConfig().arguments()

    def build(self, model: "nn.Module", vocabulary: Vocabulary, decoding: Decoding) -> "Task":
        from seqtrain.models.encoder_decoder import EncoderDecoder
        from seqtrain.tasks.seq2seq import Seq2Seq

        if not isinstance(model, EncoderDecoder):
            raise UserError(
                "model._target_ has to be a seqtrain.EncoderDecoder, or bring its own task."
            )
        return Seq2Seq(model, vocabulary, decoding, **self.task_arguments())
