"""The keys of `model=lstm`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from seqtrain.errors import UserError
from seqtrain.keys import key
from seqtrain.models.config import (
    SizedConfig,
)
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.config.schema import Config


@dataclass
class LSTMConfig(SizedConfig):
    bidirectional: bool = key(True, "Whether the encoder also reads backwards.")

    can_replace_unk: ClassVar[bool] = True

    def check(self, config: "Config") -> None:
        super().check(config)
        if self.bidirectional and self.dim != "auto" and self.dim % 2:
            raise UserError(f"model.dim={self.dim}: two directions need it even.")

    def build(self, config: "Config", vocabulary: Vocabulary, stored: Path | None) -> "nn.Module":
        from seqtrain.models.lstm import LSTM

        return LSTM(vocabulary, **self.arguments())
