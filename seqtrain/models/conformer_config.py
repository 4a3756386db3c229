"""The keys of `model=conformer`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from seqtrain.data.fields.audio import AUDIO
from seqtrain.errors import UserError
from seqtrain.keys import Idle, key
from seqtrain.models.transformer_config import AttentionConfig
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.config.schema import Config


@dataclass
class ConformerConfig(AttentionConfig):
    kernel: int = key(15, "The odd width of the convolutions, in steps of 40 ms.", least=1)
    ctc_weight: float = key(0.3, "CTC's share of the loss.", least=0, below=1)

    has_plain_loss: ClassVar[bool] = False

    def check(self, config: "Config") -> None:
        self._check_heads()
        if list(config.fields("train").inputs) != [AUDIO]:
            raise UserError("model=conformer needs data.sources=[audio].")
        if self.kernel % 2 == 0:
            raise UserError(f"model.kernel={self.kernel}: it must be odd.")

    def idle_keys(self, config: "Config") -> Iterator[Idle]:
        if not self.ctc_weight:
            yield from super().idle_keys(config)

    def build(self, config: "Config", vocabulary: Vocabulary, stored: Path | None) -> "nn.Module":
        from seqtrain.models.conformer import Conformer

        return Conformer(vocabulary, **self.arguments())
