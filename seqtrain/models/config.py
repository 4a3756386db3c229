"""What is asked of a model before it exists. Importing this does not load torch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Protocol

from seqtrain.components import Component
from seqtrain.data.fields.audio import Audio
from seqtrain.data.fields.field_type import FieldSet, FieldType
from seqtrain.errors import UserError
from seqtrain.keys import Idle, Keys
from seqtrain.models.sizes import Scale
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

# What a task has its model do: write a target, reply in a chat, continue plain text, or encode.
Role = Literal["write", "reply", "continue", "encode"]
Sample = Callable[[str], list[str]]  # the training texts of `source` or `target`


class Rates(Protocol):
    """The learning rates that suit an optimizer."""

    def learning_rate(self, dim: int) -> float: ...

    def fine_tuning_rate(self, adam_rate: float) -> float: ...


@dataclass(frozen=True, kw_only=True)
class Job:
    """What a model has to know of the run that it is for."""

    role: Role
    fields: FieldSet  # in training
    inputs: Mapping[str, FieldType]  # in prediction
    all_fields: tuple[str, ...]
    pooling: str  # of an encoder's states
    needs_dropout: bool
    optim: Rates

    def require_text(self, kind: str | None) -> None:
        for name, field in self.fields.inputs.items():
            if not field.is_text:
                raise UserError(
                    f"model={kind} does not accept {name}, which is not text. For audio, use "
                    "model=conformer or +recipe=finetune_whisper."
                )


@dataclass(frozen=True)
class PositionLimit:
    """Fields that share a model's positions, and how many tokens they can have together."""

    fields: tuple[str, ...]
    tokens: int
    only_in_training: bool = False  # since the model takes longer inputs in windows


@dataclass(kw_only=True)
class ModelConfig(Component):
    """The `model.*` keys of a model, and all that is asked of it before it is built.

    A class of the user's names a subclass of this as its `Config`. Every hook has a default.
    """

    brings_vocabulary: ClassVar[bool] = False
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

    @property
    def examples_to_measure(self) -> int:
        """How many training examples a new model's `measure_inputs` gets, at most."""
        return 2000

    def audio_field(self) -> Audio:
        """Return the type of field that gives audio as this model reads it."""
        return Audio()

    def width(self) -> int | None:
        """Return the size of its states, if known. `parallel.devices=auto` goes by it."""
        return None

    def describe(self) -> Iterator[str]:
        """Yield lines for the plan that a run prints."""
        return iter(())

    def advice_to_shrink(self) -> str:
        """Return how to get fewer weights, as the end of "To make room, ..."."""
        return "use a smaller model"

    def advice_to_train_less(self) -> str | None:
        """The same for fewer gradients and less optimizer state, if the model has such a key."""
        return None

    def idle_keys(self) -> Iterator[Idle]:
        yield ("decode.ctc_weight",), "without a CTC loss"

    def check_job(self, job: Job) -> None:
        """Raise `UserError` if the model cannot do this job."""
        if job.role == "reply":
            raise UserError("task=chat needs a pretrained model, as in +recipe=finetune_chat.")
        if job.role == "continue":
            raise UserError(
                "data.block_size needs a causal language model, as in +recipe=finetune_lm."
            )

    def automatic(self, job: Job, scale: Scale) -> Keys:
        """Return values, by their full keys, for those that are left at `auto`."""
        return {"optim.lr": job.optim.learning_rate(scale.size.dim)}

    def own_vocabulary(self, job: Job) -> Vocabulary:
        """Return the model's tokenizers, if `brings_vocabulary` is set."""
        raise NotImplementedError

    def fitted(
        self, job: Job, vocabulary: Vocabulary, sample: Sample, most: int | None
    ) -> Vocabulary:
        """Return those tokenizers as the training texts need them. `most` is `vocab.extend`."""
        return vocabulary

    def position_limits(self, job: Job, vocabulary: Vocabulary) -> list[PositionLimit]:
        """Return the limits on length that the model itself has."""
        return []

    def build(self, job: Job, vocabulary: Vocabulary, stored: Path | None) -> "nn.Module":
        """`stored` is the file of weights that the caller will load, if any."""
        from torch import nn

        return self.construct("model", nn.Module, vocabulary=vocabulary)
