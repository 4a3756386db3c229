"""What shared code asks of a model before it exists. Importing this does not load torch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from seqtrain.data.fields.audio import Audio
from seqtrain.errors import UserError
from seqtrain.keys import Auto, Idle, Section, key
from seqtrain.models.sizes import Scale, Size
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.config.schema import Config


@dataclass(frozen=True)
class PositionLimit:
    """Fields that share a model's positions, and how many tokens they can have together."""

    fields: tuple[str, ...]
    tokens: int


@dataclass(frozen=True)
class Exported:
    """A trained model on its way to another library's format."""

    model: Any
    config: "Config"
    vocabulary: Vocabulary
    input_limits: dict[str, int]
    name: Path  # of the folder, once it is complete
    int8: bool = False


@dataclass
class ModelConfig(Section):
    """The `model.*` keys of a model, and all that is asked of it before it is built.

    A class of the user's names a subclass of this as its `Config`. Every hook has a default.
    """

    kind: str = key("transformer", "")

    brings_vocabulary: ClassVar[bool] = False
    can_replace_unk: ClassVar[bool] = False
    can_read_blocks: ClassVar[bool] = False
    has_plain_loss: ClassVar[bool] = True  # one cross-entropy, of `forward` and `output_weight`
    control_characters: ClassVar[str] = ""  # that it may write although no training target has them

    @property
    def is_trained(self) -> bool:
        """Whether it comes with weights that are worth validating before any update."""
        return False

    @property
    def frozen_weights_can_be_fetched(self) -> bool:
        """Whether `build` freezes weights that it can make again. Checkpoints leave those out."""
        return False

    def audio_field(self) -> Audio:
        """Return the type of field that gives audio as this model reads it."""
        return Audio()

    def describe(self) -> Iterator[str]:
        """Yield lines for the plan that a run prints."""
        return iter(())

    def advice_to_shrink(self) -> str:
        """Return how to get fewer weights, as the end of "To make room, ..."."""
        return "use a smaller model"

    def advice_to_train_less(self) -> str | None:
        """The same for fewer gradients and less optimizer state, if the model has such a key."""
        return None

    @property
    def without_dropout(self) -> bool:
        return self.arguments().get("dropout") == 0

    def idle_keys(self, config: "Config") -> Iterator[Idle]:
        yield ("decode.ctc_weight",), "without a CTC loss"

    def automatic(self, config: "Config", scale: Scale) -> dict[str, Any]:
        """Return values, by their full keys, for those that are left at `auto`."""
        return {"optim.lr": config.optim.learning_rate(scale.size.dim)}

    def automatic_for_vocabulary(self, config: "Config", vocabulary: Vocabulary) -> dict[str, Any]:
        """As `automatic`, for values that depend on the tokenizers. These come first."""
        return {}

    def own_vocabulary(self, config: "Config") -> Vocabulary:
        """Return the model's tokenizers, if `brings_vocabulary` is set."""
        raise NotImplementedError

    def position_limits(self, config: "Config", vocabulary: Vocabulary) -> list[PositionLimit]:
        """Return the limits on length that the model itself has."""
        return []

    def build(self, config: "Config", vocabulary: Vocabulary, stored: Path | None) -> "nn.Module":
        """`stored` is the file of weights that the caller will load, if any."""
        raise NotImplementedError

    def export(self, format: str, exported: Exported, folder: Path) -> str:
        """Write the model into an empty folder, and return a program that uses it."""
        name = type(exported.model).__name__
        if format == "ctranslate2":
            raise UserError(
                f"CTranslate2 has no layers for a {name}. Only model=transformer and pretrained "
                "models can be exported to it."
            )
        raise UserError(
            f"transformers has no class for a {name}. Only pretrained models can be exported to it."
        )


@dataclass
class SizedConfig(ModelConfig):
    dim: int | Auto = key("auto", "The width of the model.", least=2)
    encoder_layers: int | Auto = key("auto", "The depth of the encoder.", least=1)
    decoder_layers: int | Auto = key("auto", "The depth of the decoder.", least=1)
    dropout: float | Auto = key(
        "auto", "A typed 0 also switches off subword sampling and audio speeds.", least=0, below=1
    )

    def check(self, config: "Config") -> None:
        require_text_inputs(self.kind, config)

    def advice_to_shrink(self) -> str:
        return "lower model.dim or the number of layers"

    def shape(self, scale: Scale) -> Size:
        """The size that suits the corpus, with the keys that the user has set."""
        names = ("dim", "ffn_dim", "encoder_layers", "decoder_layers")
        given = {name: n for name, n in self.arguments().items() if name in names and n != "auto"}
        return replace(scale.size, **given)

    def automatic(self, config: "Config", scale: Scale) -> dict[str, Any]:
        shape = self.shape(scale)
        return {
            "model.dim": shape.dim,
            "model.encoder_layers": shape.encoder_layers,
            "model.decoder_layers": shape.decoder_layers,
            "model.dropout": scale.dropout(shape, config.task.needs_dropout),
            "optim.lr": config.optim.learning_rate(shape.dim),
        }


def require_text_inputs(kind: str, config: "Config") -> None:
    for name, field in config.fields("train").inputs.items():
        if not field.is_text:
            raise UserError(
                f"model={kind} does not accept {name}, which is not text. For audio, use "
                "model=conformer or +recipe=finetune_whisper."
            )
