"""The keys of `model=deliberation`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from seqtrain.errors import UserError
from seqtrain.keys import key
from seqtrain.models.transformer_config import AttentionConfig
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.config.schema import Config


@dataclass
class DeliberationConfig(AttentionConfig):
    draft_length: int = key(32, "The most tokens of a first-pass draft.", least=1)

    has_plain_loss: ClassVar[bool] = False

    def check(self, config: "Config") -> None:
        super().check(config)
        if len(config.fields("train").inputs) > 2:
            raise UserError(
                "data.sources: model=deliberation reads turns, and maybe passages, but no more."
            )
        if not config.task.writes_text:
            raise UserError("this task needs model=pretrained, transformer or lstm.")

    def build(self, config: "Config", vocabulary: Vocabulary, stored: Path | None) -> "nn.Module":
        from seqtrain.models.deliberation import Deliberation

        return Deliberation(vocabulary, **self.arguments())
