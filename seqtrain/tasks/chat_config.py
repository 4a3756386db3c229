"""The keys of `task=chat`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from seqtrain.data.fields.chat import Conversation, Reply
from seqtrain.data.fields.field_type import FieldType
from seqtrain.errors import UserError
from seqtrain.generation.config import Decoding
from seqtrain.keys import Idle
from seqtrain.tasks.config import Stage
from seqtrain.tasks.generation_config import GenerationConfig
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.config.schema import Config
    from seqtrain.tasks.task import Task


@dataclass
class ChatConfig(GenerationConfig):
    uses_chat_template: ClassVar[bool] = True

    def inputs(self, config: "Config", stage: Stage) -> dict[str, FieldType]:
        return {"source": Conversation()}

    def labels(self, config: "Config", stage: Stage) -> dict[str, FieldType]:
        return {"target": Reply()}

    def check(self, config: "Config") -> None:
        super().check(config)
        if not config.model.brings_vocabulary:
            raise UserError("task=chat needs a pretrained model, as in +recipe=finetune_chat.")
        if config.data.sources != ["source"] or config.data.lists or config.data.block_size:
            raise UserError(
                "data.sources, data.lists and data.block_size do not go with task=chat. Name the "
                "column of the messages with data.columns.source."
            )

    def idle_keys(self, config: "Config") -> Iterator[Idle]:
        yield from super().idle_keys(config)
        yield ("model.prompt", "model.separator"), "beside a chat template, unlike a system message"

    def build(self, model: "nn.Module", vocabulary: Vocabulary, decoding: Decoding) -> "Task":
        from seqtrain.models.encoder_decoder import EncoderDecoder
        from seqtrain.tasks.chat import Chat

        assert isinstance(model, EncoderDecoder)
        return Chat(model, vocabulary, decoding, **self.task_arguments())
