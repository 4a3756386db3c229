"""The keys of `model=transformer`, and of the models that are built from its layers."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from seqtrain.errors import UserError
from seqtrain.keys import Auto, key
from seqtrain.models.config import (
    Exported,
    SizedConfig,
)
from seqtrain.models.sizes import Scale
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.config.schema import Config


@dataclass
class AttentionConfig(SizedConfig):
    heads: int | Auto = key("auto", "Attention heads.", least=1)
    ffn_dim: int | Auto = key("auto", "The width of the feed-forward layers.", least=1)

    def check(self, config: "Config") -> None:
        super().check(config)
        self._check_heads()

    def _check_heads(self) -> None:
        heads = 1 if self.heads == "auto" else self.heads
        if self.dim != "auto" and self.dim % (2 * heads):
            raise UserError(
                f"model.dim={self.dim} must be a multiple of twice model.heads={self.heads}, "
                "because rotary positions turn pairs of channels."
            )

    def automatic(self, config: "Config", scale: Scale) -> dict[str, Any]:
        dim, size = self.shape(scale).dim, scale.size
        if self.dim == "auto" and self.heads != "auto":
            dim = math.ceil(dim / (2 * self.heads)) * 2 * self.heads
        most_heads = max(4, dim // 64)
        return {
            **super().automatic(config, scale),
            "model.dim": dim,
            "model.heads": next(n for n in range(most_heads, 0, -1) if dim % (2 * n) == 0),
            "model.ffn_dim": size.ffn_dim * dim // size.dim,
        }


@dataclass
class TransformerConfig(AttentionConfig):
    activation: Literal["relu", "gelu", "swiglu"] = key("relu", "Of the feed-forward layers.")
    norm: Literal["layer", "rms"] = key("layer", "LayerNorm or RMSNorm.")

    def automatic(self, config: "Config", scale: Scale) -> dict[str, Any]:
        values = super().automatic(config, scale)
        if self.activation == "swiglu":  # it has three matrices where the others have two
            values["model.ffn_dim"] = math.ceil(values["model.ffn_dim"] / 24) * 16
        return values

    def build(self, config: "Config", vocabulary: Vocabulary, stored: Path | None) -> "nn.Module":
        from seqtrain.models.transformer import Transformer
        from seqtrain.models.transformer_init import mimetic_init

        model = Transformer(vocabulary, **self.arguments())
        mimetic_init(model)
        return model

    def export(self, format: str, exported: Exported, folder: Path) -> str:
        from seqtrain.inference.exports.transformer import export_ctranslate2

        if format == "ctranslate2":
            return export_ctranslate2(exported, folder)
        return super().export(format, exported, folder)
