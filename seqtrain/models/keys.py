"""The keys of the models that train from scratch, and their automatic sizes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from seqtrain.components import factory_of, require_target
from seqtrain.data.fields.audio import AUDIO
from seqtrain.data.fields.text import TextList
from seqtrain.errors import UserError
from seqtrain.keys import Auto, Idle, Keys, rules
from seqtrain.models.config import Job, ModelConfig, PositionLimit
from seqtrain.models.sizes import Scale, Size
from seqtrain.vocab.subwords import Subwords
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn


@dataclass(kw_only=True)
class SizedConfig(ModelConfig):
    dim: int | Auto = rules(least=2)
    encoder_layers: int | Auto = rules(least=1)
    decoder_layers: int | Auto = rules(least=1)
    dropout: float | Auto = rules(least=0, below=1)

    def check_job(self, job: Job) -> None:
        super().check_job(job)
        job.require_text(self.kind)

    def width(self) -> int | None:
        return None if self.dim == "auto" else self.dim

    def advice_to_shrink(self) -> str:
        return "lower model.dim or the number of layers"

    def shape(self, scale: Scale) -> Size:
        """The size that suits the corpus, with the keys that are not left at `auto`."""
        names = ("dim", "ffn_dim", "encoder_layers", "decoder_layers")
        given = {name: n for name, n in self.arguments().items() if name in names and n != "auto"}
        return replace(scale.size, **given)

    def automatic(self, job: Job, scale: Scale) -> Keys:
        shape = self.shape(scale)
        return {
            "model.dim": shape.dim,
            "model.encoder_layers": shape.encoder_layers,
            "model.decoder_layers": shape.decoder_layers,
            "model.dropout": scale.dropout(shape, job.needs_dropout),
            "optim.lr": job.optim.learning_rate(shape.dim),
        }


@dataclass(kw_only=True)
class LSTMConfig(SizedConfig):
    import_path: str = "seqtrain.models.lstm.LSTM"
    bidirectional: bool

    def check(self) -> None:
        if self.bidirectional and self.dim != "auto" and self.dim % 2:
            raise UserError(f"model.dim={self.dim}: two directions need it even.")


@dataclass(kw_only=True)
class AttentionConfig(SizedConfig):
    heads: int | Auto = rules(least=1)
    ffn_dim: int | Auto = rules(least=1)

    def check(self) -> None:
        heads = 1 if self.heads == "auto" else self.heads
        if self.dim != "auto" and self.dim % (2 * heads):
            raise UserError(
                f"model.dim={self.dim} must be a multiple of twice model.heads={self.heads}, "
                "because rotary positions turn pairs of channels."
            )

    def automatic(self, job: Job, scale: Scale) -> Keys:
        dim = self.shape(scale).dim
        if self.dim == "auto" and self.heads != "auto":
            dim = math.ceil(dim / (2 * self.heads)) * 2 * self.heads
        most_heads = max(4, dim // 64)
        return {
            **super().automatic(job, scale),
            "model.dim": dim,
            "model.heads": next(n for n in range(most_heads, 0, -1) if dim % (2 * n) == 0),
            "model.ffn_dim": scale.size.ffn_dim * dim // scale.size.dim,
        }


@dataclass(kw_only=True)
class TransformerConfig(AttentionConfig):
    import_path: str = "seqtrain.models.transformer.Transformer"
    activation: Literal["relu", "gelu", "swiglu"]
    ffn_bias: bool
    norm: Literal["layer", "rms"]
    norm_position: Literal["pre", "post"]
    positions: Literal["rotary", "sinusoidal", "learned"]
    max_positions: int = rules(least=8)
    tie_embeddings: bool
    init: Literal["auto", "corpus", "mimetic", "xavier"]
    feed_forward: dict[str, Any]
    attention: dict[str, Any]

    @property
    def examples_to_measure(self) -> int:
        return 20_000 if self.init == "corpus" else super().examples_to_measure

    def check(self) -> None:
        super().check()
        for name in ("feed_forward", "attention"):
            if keys := getattr(self, name):
                require_target(keys, f"model.{name}")

    def check_job(self, job: Job) -> None:
        super().check_job(job)
        if self.init == "corpus" and not job.fields.is_text_pair:
            raise UserError("model.init=corpus needs one source text and one target text.")
        has_lists = any(isinstance(field, TextList) for field in job.inputs.values())
        if self.positions == "learned" and has_lists:
            raise UserError("model.positions=learned does not go with data.lists, of any length.")

    def idle_keys(self) -> Iterator[Idle]:
        yield from super().idle_keys()
        if self.positions != "learned":
            yield ("model.max_positions",), "without model.positions=learned"
        if self.feed_forward:
            yield ("model.activation", "model.ffn_bias"), "beside model.feed_forward"

    def automatic(self, job: Job, scale: Scale) -> Keys:
        values = super().automatic(job, scale)
        is_subword = isinstance(scale.vocabulary["target"], Subwords)
        is_ours = self.kind is not None  # a subclass may have started its embeddings itself
        suits = is_ours and is_subword and job.fields.is_text_pair
        values["model.init"] = "corpus" if suits else "mimetic"
        if self.activation == "swiglu":  # it has three matrices where the others have two
            values["model.ffn_dim"] = math.ceil(values["model.ffn_dim"] / 24) * 16
        return values

    def position_limits(self, job: Job, vocabulary: Vocabulary) -> list[PositionLimit]:
        if self.positions != "learned":
            return []
        sources = tuple(job.inputs)
        limits = [PositionLimit(sources, self.max_positions - len(sources) - 1)]  # EOS, and a tag
        if "target" in job.all_fields:
            limits.append(PositionLimit(("target",), self.max_positions - 1))
        return limits

    def build(self, job: Job, vocabulary: Vocabulary, stored: Path | None) -> "nn.Module":
        from torch import nn

        parts = {
            name: factory_of(keys, f"model.{name}") if (keys := getattr(self, name)) else None
            for name in ("feed_forward", "attention")
        }
        return self.construct("model", nn.Module, vocabulary=vocabulary, **parts)


@dataclass(kw_only=True)
class ConformerConfig(AttentionConfig):
    import_path: str = "seqtrain.models.conformer.Conformer"
    kernel: int = rules(least=1)
    ctc_weight: float = rules(least=0, below=1)
    spec_augment: bool

    has_plain_loss: ClassVar[bool] = False

    def check(self) -> None:
        super().check()
        if self.kernel % 2 == 0:
            raise UserError(f"model.kernel={self.kernel}: it must be odd.")

    def check_job(self, job: Job) -> None:
        if list(job.fields.inputs) != [AUDIO]:
            raise UserError("model=conformer needs data.sources=[audio].")

    def idle_keys(self) -> Iterator[Idle]:
        if not self.ctc_weight:
            yield from super().idle_keys()


@dataclass(kw_only=True)
class DeliberationConfig(AttentionConfig):
    import_path: str = "seqtrain.models.deliberation.Deliberation"
    draft_length: int = rules(least=1)

    has_plain_loss: ClassVar[bool] = False

    def check_job(self, job: Job) -> None:
        super().check_job(job)
        if len(job.fields.inputs) > 2:
            raise UserError(
                "data.sources: model=deliberation reads turns, and maybe passages, but no more."
            )
        if job.role == "encode":
            raise UserError("this task needs model=pretrained, transformer or lstm.")
