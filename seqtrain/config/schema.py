"""The root of the config. Each section declares its keys beside its code; conf/ has the values."""

from dataclasses import dataclass, fields
from typing import Literal

from seqtrain.data.config import DataConfig
from seqtrain.data.fields.field_type import FieldSet, FieldType
from seqtrain.data.transforms.config import AugmentConfig
from seqtrain.distributed.config import ParallelConfig
from seqtrain.engine.config import BatchConfig, TrainConfig
from seqtrain.engine.optimizers_config import (
    AdamWConfig,
    MuonConfig,
    OptimConfig,
    OwnOptimizerConfig,
    SGDConfig,
)
from seqtrain.engine.own_schedule import OwnScheduleConfig
from seqtrain.engine.schedule import CosineConfig, InverseSqrtConfig, LinearConfig, ScheduleConfig
from seqtrain.keys import Section, rules
from seqtrain.models.config import Job, ModelConfig
from seqtrain.models.keys import ConformerConfig, DeliberationConfig, LSTMConfig, TransformerConfig
from seqtrain.models.pretrained.config import PretrainedConfig
from seqtrain.models.pretrained.whisper_config import WhisperConfig
from seqtrain.tasks.config import Context, Stage, TaskConfig
from seqtrain.tasks.keys import ChatConfig, ContrastiveConfig, LanguageModelConfig, Seq2SeqConfig
from seqtrain.text.config import DecodeConfig
from seqtrain.vocab.config import (
    CharConfig,
    OwnVocabConfig,
    RegexConfig,
    SentencePieceConfig,
    VocabConfig,
)


@dataclass(kw_only=True)
class RunConfig(Section):
    dir: str | None = rules(path=True)
    name: str
    loggers: list[Literal["mlflow", "wandb"]]
    code_may_change: bool
    profile: bool


@dataclass(frozen=True, kw_only=True)
class Config:
    seed: int = rules(least=0, below=1 << 63)
    run: RunConfig
    data: DataConfig
    augment: AugmentConfig
    vocab: VocabConfig
    model: ModelConfig
    task: TaskConfig
    batch: BatchConfig
    optim: OptimConfig
    schedule: ScheduleConfig
    parallel: ParallelConfig
    train: TrainConfig
    decode: DecodeConfig

    @property
    def share_of_minutes(self) -> float:
        """Of `train.max_minutes`. The first of several stages leaves the rest to the others."""
        if not self.train.in_stages:
            return 1.0
        return 0.5 if self.data.monolingual else 0.95

    @property
    def own_minutes(self) -> float | None:
        budget = self.train.max_minutes
        return None if budget is None else budget * self.share_of_minutes

    @property
    def sections(self) -> list[Section]:
        return [getattr(self, field.name) for field in fields(self) if field.name != "seed"]

    def fields(self, stage: Stage) -> FieldSet:
        """The fields that examples have in training, in evaluation or in prediction."""
        context = Context(self.data, self.model.audio_field())
        labels = {} if stage == "predict" else self.task.labels(context, stage)
        return FieldSet(self.task.inputs(context, stage), labels)

    @property
    def field_types(self) -> dict[str, FieldType]:
        """Every field of any stage."""
        stages = self.fields("predict"), self.fields("train"), self.fields("evaluate")
        return {name: field for stage in stages for name, field in stage.types.items()}

    @property
    def job(self) -> Job:
        return Job(
            role=self.task.role,
            fields=self.fields("train"),
            inputs=self.fields("predict").inputs,
            all_fields=tuple(self.field_types),
            pooling=self.task.arguments().get("pooling", "mean"),
            needs_dropout=self.task.needs_dropout,
            optim=self.optim,
        )

    @property
    def distillation(self) -> Seq2SeqConfig | None:
        """The task's keys, if they name a teacher."""
        return self.task if isinstance(self.task, Seq2SeqConfig) and self.task.teacher else None

    @property
    def has_ready_vocabulary(self) -> bool:
        """Whether the vocabulary is given, and not learnt from this corpus."""
        return bool(self.model.brings_vocabulary or self.vocab.path or self.train.init_from)

    @property
    def uses_dataset(self) -> bool:
        """Whether the user's own files leave any use for a public set."""
        data = self.data
        has_valid = data.valid.given or data.valid_sets or self.task.can_hold_out
        return bool(data.dataset) and not (data.has_own_training_files and has_valid)


# The sections whose `kind` decides which keys they have.
KINDS: dict[str, dict[str, type[Section]]] = {
    "vocab": {
        "sentencepiece": SentencePieceConfig,
        "char": CharConfig,
        "word": VocabConfig,
        "regex": RegexConfig,
    },
    "model": {
        "transformer": TransformerConfig,
        "lstm": LSTMConfig,
        "conformer": ConformerConfig,
        "deliberation": DeliberationConfig,
        "pretrained": PretrainedConfig,
        "whisper": WhisperConfig,
    },
    "task": {
        "seq2seq": Seq2SeqConfig,
        "language_model": LanguageModelConfig,
        "chat": ChatConfig,
        "contrastive": ContrastiveConfig,
    },
    "optim": {"muon": MuonConfig, "adamw": AdamWConfig, "sgd": SGDConfig},
    "schedule": {
        "linear": LinearConfig,
        "cosine": CosineConfig,
        "inverse_sqrt": InverseSqrtConfig,
        "constant": ScheduleConfig,
    },
    "parallel": {"ddp": ParallelConfig, "fsdp": ParallelConfig},
}
# What the section is under a `_target_`, unless that class has a `Config`.
PLUGGABLE: dict[str, type[Section]] = {
    "vocab": OwnVocabConfig,
    "model": ModelConfig,
    "task": TaskConfig,
    "optim": OwnOptimizerConfig,
    "schedule": OwnScheduleConfig,
}
