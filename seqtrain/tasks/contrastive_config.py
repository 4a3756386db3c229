"""The keys of `task=contrastive`."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, ClassVar, Literal

from seqtrain.data.fields.field_type import FieldType
from seqtrain.data.fields.number import Number
from seqtrain.data.fields.text import Text
from seqtrain.errors import UserError
from seqtrain.generation.config import Decoding
from seqtrain.keys import Idle, key
from seqtrain.tasks.config import Stage, TaskConfig
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.config.schema import Config
    from seqtrain.tasks.task import Task


@dataclass
class ContrastiveConfig(TaskConfig):
    temperature: float = key(0.05, "Cosines are divided by this.", above=0)
    pooling: Literal["mean", "first"] = key("mean", "Which states make a sentence's vector.")

    writes_text: ClassVar[bool] = False
    can_hold_out: ClassVar[bool] = False

    @property
    def needs_dropout(self) -> bool:
        return True

    def inputs(self, config: "Config", stage: Stage) -> dict[str, FieldType]:
        names = {
            "train": config.data.sources,  # an anchor, and maybe a positive and a negative
            "evaluate": ["sentence1", "sentence2"],
            "predict": config.data.sources[:1],
        }[stage]
        return {name: Text(required=place < 2) for place, name in enumerate(names)}

    def labels(self, config: "Config", stage: Stage) -> dict[str, FieldType]:
        return {"score": Number()} if stage == "evaluate" else {}

    def check(self, config: "Config") -> None:
        if len(config.data.sources) > 3:
            raise UserError(
                "data.sources: task=contrastive takes an anchor, and maybe a positive and a "
                "negative."
            )
        as_given = super().inputs(config, "train").values()
        if config.data.lists or not all(field.is_text for field in as_given):
            raise UserError("task=contrastive takes plain texts: no audio, and no data.lists.")
        if config.uses_tags or config.data.block_size:
            raise UserError(
                "a tag or data.block_size does not go with task=contrastive. Remove it."
            )

    def idle_keys(self, config: "Config") -> Iterator[Idle]:
        names = {field.name for field in fields(config.decode)} - {"max_input_length", "too_long"}
        yield tuple(f"decode.{name}" for name in names), "with task=contrastive"

    def check_updates(self, config: "Config", most_examples: int) -> None:
        if most_examples < 2 and len(config.data.sources) < 3:
            raise UserError(
                "an update has one example, which leaves it no negatives to learn from. Set "
                "batch.sentences to 2 or more, such as 64."
            )

    def warnings(self, config: "Config") -> list[str]:
        if len(config.data.sources) == 1 and config.model.without_dropout:
            return ["with model.dropout=0 a sentence equals its own positive, so little is learnt"]
        return []

    def build(self, model: "nn.Module", vocabulary: Vocabulary, decoding: Decoding) -> "Task":
        from seqtrain.tasks.contrastive import Contrastive

        if not all(hasattr(model, name) for name in ("read", "encode", "dim")):
            raise UserError("task=contrastive needs a model with `read`, `encode` and `dim`.")
        return Contrastive(model, vocabulary, **self.arguments())
