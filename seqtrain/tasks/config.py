"""What is asked of a task before it exists. Importing this does not load torch."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from seqtrain.components import Component
from seqtrain.data.config import DataConfig
from seqtrain.data.fields.audio import AUDIO, Audio
from seqtrain.data.fields.features import Features
from seqtrain.data.fields.field_type import FieldType
from seqtrain.data.fields.text import Text, TextList
from seqtrain.errors import UserError
from seqtrain.models.config import Role

Stage = Literal["train", "evaluate", "predict"]


@dataclass(frozen=True)
class Context:
    """What a task's fields depend on."""

    data: DataConfig
    audio: Audio  # as the model reads it


@dataclass(kw_only=True)
class TaskConfig(Component):
    """The `task.*` keys of a task, and all that is asked of it before it is built.

    A task of the user's names a subclass of this as its `Config`. Every hook has a default.

    Attributes:
        writes_text: If not, a pretrained model is built as an encoder alone.
        can_hold_out: Whether training examples can serve for validation.
    """

    writes_text: ClassVar[bool] = True
    can_hold_out: ClassVar[bool] = True

    @property
    def role(self) -> Role:
        return "write" if self.writes_text else "encode"

    @property
    def needs_dropout(self) -> bool:
        """Whether its loss compares two passes over one example."""
        return False

    def inputs(self, context: Context, stage: Stage) -> dict[str, FieldType]:
        """Return the fields that the model is given, by name. By default, `data.sources`.

        Args:
            context: It has the `data.*` keys as `data`.
            stage: `train`, `evaluate` (validation and test) or `predict`.
        """
        types: dict[str, FieldType] = {}
        for name in context.data.sources:
            if name == AUDIO:
                types[name] = context.audio
            elif name in context.data.features:
                types[name] = Features()
            else:
                types[name] = TextList() if name in context.data.lists else Text()
        return types

    def labels(self, context: Context, stage: Stage) -> dict[str, FieldType]:
        """Return the fields that hold the right answer. By default, a text called `target`."""
        return {"target": Text()}

    def check_data(self, data: DataConfig) -> None:
        """Raise `UserError` if the task cannot learn from such data."""
        if data.block_size:
            raise UserError(
                "data.block_size goes with task=language_model, or with a subclass of "
                "seqtrain.LanguageModel. Choose such a task, or remove the key."
            )
