"""The sections of a config. Each component declares its own keys, beside its code."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Literal

from seqtrain.data.config import DataConfig
from seqtrain.data.fields.field_type import FieldSet, FieldType
from seqtrain.data.transforms.config import AugmentConfig
from seqtrain.distributed.config import ParallelConfig
from seqtrain.engine.config import BatchConfig, TrainConfig
from seqtrain.engine.optimizers_config import AdamWConfig, MuonConfig, OptimConfig, SGDConfig
from seqtrain.engine.schedule import CosineConfig, InverseSqrtConfig, LinearConfig, ScheduleConfig
from seqtrain.generation.config import DecodeConfig
from seqtrain.keys import Section, key
from seqtrain.models.config import ModelConfig
from seqtrain.models.conformer_config import ConformerConfig
from seqtrain.models.deliberation_config import DeliberationConfig
from seqtrain.models.lstm_config import LSTMConfig
from seqtrain.models.pretrained.config import PretrainedConfig
from seqtrain.models.pretrained.whisper_config import WhisperConfig
from seqtrain.models.transformer_config import TransformerConfig
from seqtrain.tasks.chat_config import ChatConfig
from seqtrain.tasks.config import Stage, TaskConfig
from seqtrain.tasks.contrastive_config import ContrastiveConfig
from seqtrain.tasks.seq2seq_config import Seq2SeqConfig
from seqtrain.vocab.config import CharConfig, SentencePieceConfig, VocabConfig


@dataclass
class RunConfig(Section):
    dir: str | None = key(None, "The run folder. By default `runs/<recipe>/<time>`.", path=True)
    name: str = key("run", "The recipe's name, for the default folder.")
    loggers: list[Literal["mlflow", "wandb"]] = key(
        list, "Loggers beside TensorBoard, each an extra."
    )


@dataclass
class Config:
    seed: int = key(1, "All randomness in training derives from it.", least=0, below=1 << 63)
    run: RunConfig = key(RunConfig, "")
    data: DataConfig = key(DataConfig, "")
    augment: AugmentConfig = key(AugmentConfig, "")
    vocab: VocabConfig = key(SentencePieceConfig, "")
    model: ModelConfig = key(TransformerConfig, "")
    task: TaskConfig = key(Seq2SeqConfig, "")
    batch: BatchConfig = key(BatchConfig, "")
    optim: OptimConfig = key(MuonConfig, "")
    schedule: ScheduleConfig = key(LinearConfig, "")
    parallel: ParallelConfig = key(ParallelConfig, "")
    train: TrainConfig = key(TrainConfig, "")
    decode: DecodeConfig = key(DecodeConfig, "")

    @property
    def sections(self) -> list[Section]:
        return [getattr(self, field.name) for field in fields(self) if field.name != "seed"]

    def fields(self, stage: Stage) -> FieldSet:
        """The fields that examples have in training, in evaluation or in prediction."""
        labels = {} if stage == "predict" else self.task.labels(self, stage)
        return FieldSet(self.task.inputs(self, stage), labels)

    @property
    def field_types(self) -> dict[str, FieldType]:
        """Every field of any stage."""
        stages = self.fields("predict"), self.fields("train"), self.fields("evaluate")
        return {name: field for stage in stages for name, field in stage.types.items()}

    @property
    def uses_tags(self) -> bool:
        return bool(self.decode.tag) or any(split.tag for split in self.data.splits.values())

    def imports(self) -> Iterator[str]:
        """Yield the names of the user's code that it would run, each before that is imported."""
        for section in self.sections:
            yield from section.imports()


# The sections whose `kind` decides which keys they have. The first kind is the default.
KINDS: dict[str, dict[str, type]] = {
    "vocab": {"sentencepiece": SentencePieceConfig, "char": CharConfig, "word": VocabConfig},
    "model": {
        "transformer": TransformerConfig,
        "lstm": LSTMConfig,
        "conformer": ConformerConfig,
        "deliberation": DeliberationConfig,
        "pretrained": PretrainedConfig,
        "whisper": WhisperConfig,
    },
    "task": {"seq2seq": Seq2SeqConfig, "chat": ChatConfig, "contrastive": ContrastiveConfig},
    "optim": {"muon": MuonConfig, "adamw": AdamWConfig, "sgd": SGDConfig},
    "schedule": {
        "linear": LinearConfig,
        "cosine": CosineConfig,
        "inverse_sqrt": InverseSqrtConfig,
        "constant": ScheduleConfig,
    },
    "parallel": {"ddp": ParallelConfig, "fsdp": ParallelConfig},
}
PLUGGABLE: dict[str, type[Section]] = {"model": ModelConfig, "task": TaskConfig}
