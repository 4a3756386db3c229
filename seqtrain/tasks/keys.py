"""The keys and the fields of the built-in tasks."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

from seqtrain.data.config import DataConfig, Paths
from seqtrain.data.fields.audio import AUDIO
from seqtrain.data.fields.chat import Conversation, Reply
from seqtrain.data.fields.field_type import FieldType
from seqtrain.data.fields.number import Number
from seqtrain.data.fields.text import Stream, Text
from seqtrain.errors import UserError, suggestion
from seqtrain.keys import Auto, Idle, rules
from seqtrain.models.config import Role
from seqtrain.tasks.config import Context, Stage, TaskConfig
from seqtrain.tasks.metrics import METRIC_NAMES, top_k
from seqtrain.text.config import DecodeConfig


@dataclass(kw_only=True)
class WritingConfig(TaskConfig):
    """The keys of all tasks that write text and compare it with references."""

    label_smoothing: float = rules(least=0, below=1)
    metrics: list[str]
    bleu_tokenizer: Literal["auto", "13a", "intl", "char", "zh", "ja-mecab", "ko-mecab", "none"]
    rouge_stemming: bool
    merge_references: bool

    @property
    def passed_on(self) -> Collection[str]:
        return Seq2SeqConfig.names()

    def check(self) -> None:
        for name in self.metrics:
            if name not in METRIC_NAMES and "." not in name and not top_k(name):
                raise UserError(
                    f"task.metrics: there is no metric {name}. {suggestion(name, METRIC_NAMES)} "
                    "Name one of your own by its import path."
                )


@dataclass(kw_only=True)
class Seq2SeqConfig(WritingConfig):
    import_path: str = "seqtrain.tasks.seq2seq.Seq2Seq"
    consistency: float = rules(least=0)
    teacher: Paths = rules(path=True)
    teacher_outputs: bool
    teacher_weight: float | Auto = rules(least=0, most=1)
    source_only: Paths = rules(path=True)

    @property
    def teachers(self) -> list[str]:
        return [self.teacher] if isinstance(self.teacher, str) else self.teacher or []

    @property
    def needs_dropout(self) -> bool:
        return bool(self.consistency)

    def check(self) -> None:
        super().check()
        if self.teacher and not (self.teacher_outputs or self.teacher_weight):
            raise UserError(
                "task.teacher has no effect with task.teacher_outputs=false and a "
                "task.teacher_weight of 0. The weight needs the teacher's vocabulary."
            )
        if self.teacher == []:
            raise UserError("task.teacher is missing. Give the folder of a run, or a list of them.")

    def idle_keys(self) -> Iterator[Idle]:
        if not self.teacher:
            yield ("task.teacher_", "task.source_only"), "without task.teacher"
        elif not self.teacher_outputs:
            yield ("task.source_only",), "with task.teacher_outputs=false"


@dataclass(kw_only=True)
class LanguageModelConfig(WritingConfig):
    import_path: str = "seqtrain.tasks.language_model.LanguageModel"

    @property
    def role(self) -> Role:
        return "continue"

    def inputs(self, context: Context, stage: Stage) -> dict[str, FieldType]:
        """It learns from blocks of plain text, which are all target."""
        return super().inputs(context, stage) if stage == "predict" else {}

    def labels(self, context: Context, stage: Stage) -> dict[str, FieldType]:
        return {"target": Stream(block_size=context.data.block_size or 0)}

    def check_data(self, data: DataConfig) -> None:
        if not data.block_size:
            raise UserError("task=language_model needs data.block_size, such as 512.")
        if self.metrics:
            raise UserError(
                "data.block_size leaves no outputs to score. Set task.metrics=[], and go by ppl."
            )

    def idle_keys(self) -> Iterator[Idle]:
        yield ("data.too_long", "model.separator"), "with data.block_size"


@dataclass(kw_only=True)
class ChatConfig(WritingConfig):
    import_path: str = "seqtrain.tasks.chat.Chat"

    @property
    def role(self) -> Role:
        return "reply"

    def inputs(self, context: Context, stage: Stage) -> dict[str, FieldType]:
        return {"source": Conversation()}

    def labels(self, context: Context, stage: Stage) -> dict[str, FieldType]:
        return {"target": Reply()}

    def check_data(self, data: DataConfig) -> None:
        super().check_data(data)
        if data.sources != ["source"] or data.lists:
            raise UserError(
                "data.sources and data.lists do not go with task=chat. Name the column of the "
                "messages with data.columns.source."
            )

    def idle_keys(self) -> Iterator[Idle]:
        yield ("model.prompt", "model.separator"), "beside a chat template, unlike a system message"


@dataclass(kw_only=True)
class ContrastiveConfig(TaskConfig):
    import_path: str = "seqtrain.tasks.contrastive.Contrastive"
    temperature: float = rules(above=0)
    pooling: Literal["mean", "first"]

    writes_text: ClassVar[bool] = False
    can_hold_out: ClassVar[bool] = False

    @property
    def needs_dropout(self) -> bool:
        return True

    def inputs(self, context: Context, stage: Stage) -> dict[str, FieldType]:
        names = {
            "train": context.data.sources,  # an anchor, and maybe a positive and a negative
            "evaluate": ["sentence1", "sentence2"],
            "predict": context.data.sources[:1],
        }[stage]
        return {name: Text(required=place < 2) for place, name in enumerate(names)}

    def labels(self, context: Context, stage: Stage) -> dict[str, FieldType]:
        return {"score": Number()} if stage == "evaluate" else {}

    def check_data(self, data: DataConfig) -> None:
        super().check_data(data)
        if len(data.sources) > 3:
            raise UserError(
                "data.sources: task=contrastive takes an anchor, and maybe a positive and a "
                "negative."
            )
        if data.lists or AUDIO in data.sources:
            raise UserError("task=contrastive takes plain texts: no audio, and no data.lists.")
        if data.has_tags:
            raise UserError("a tag does not go with task=contrastive. Remove it.")

    def idle_keys(self) -> Iterator[Idle]:
        names = set(DecodeConfig.names()) - {"max_input_length", "too_long"}
        yield tuple(f"decode.{name}" for name in names), "with task=contrastive"
