"""What shared code asks of a task before it exists. Importing this does not load torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from seqtrain.data.fields.audio import AUDIO
from seqtrain.data.fields.features import Features
from seqtrain.data.fields.field_type import FieldType
from seqtrain.data.fields.text import Text, TextList
from seqtrain.errors import UserError
from seqtrain.keys import Section, key
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.config.schema import Config
    from seqtrain.generation.config import Decoding
    from seqtrain.tasks.task import Task

HIGHER_IS_BETTER = frozenset(
    {"accuracy", "bleu", "bleu_lc", "chrf", "rouge1", "rouge2", "rougeL", "spearman"}
)
Stage = Literal["train", "evaluate", "predict"]


@dataclass
class TaskConfig(Section):
    """The `task.*` keys of a task, and all that is asked of it before it is built.

    A task of the user's names a subclass of this as its `Config`. Every hook has a default.

    Attributes:
        writes_text: If not, a pretrained model is built as an encoder alone.
        can_hold_out: Whether training examples can serve for validation.
    """

    kind: str = key("seq2seq", "")

    writes_text: ClassVar[bool] = True
    can_hold_out: ClassVar[bool] = True
    uses_chat_template: ClassVar[bool] = False

    @property
    def teachers(self) -> list[str]:
        """The runs that it distils."""
        return []

    @property
    def learns_teachers_outputs(self) -> bool:
        """Whether its teachers write the training targets."""
        return False

    @property
    def needs_dropout(self) -> bool:
        """Whether its loss compares two passes over one example."""
        return False

    def inputs(self, config: "Config", stage: Stage) -> dict[str, FieldType]:
        """Return the fields that the model is given, by name. By default, `data.sources`.

        Args:
            config: The whole config.
            stage: `train`, `evaluate` (validation and test) or `predict`.
        """
        types: dict[str, FieldType] = {}
        for name in config.data.sources:
            if name == AUDIO:
                types[name] = config.model.audio_field()
            elif name in config.data.features:
                types[name] = Features()
            else:
                types[name] = TextList() if name in config.data.lists else Text()
        return types

    def labels(self, config: "Config", stage: Stage) -> dict[str, FieldType]:
        """Return the fields that hold the right answer. By default, a text called `target`."""
        return {"target": Text()}

    def direction_of(self, metric: str) -> bool:
        """Whether a higher value is better, as far as can be told before the task is built."""
        return metric in HIGHER_IS_BETTER

    def warnings(self, config: "Config") -> list[str]:
        """Return what a new run should be told about its settings."""
        return []

    def check_updates(self, config: "Config", most_examples: int) -> None:
        """Refuse a new run, given how many examples its fullest update has."""

    def build(self, model: "nn.Module", vocabulary: Vocabulary, decoding: "Decoding") -> "Task":
        raise NotImplementedError

    def configure(self, task: Any, keys: Mapping[str, Any]) -> None:
        """Give a subclass those of these keys that its constructor does not take."""
        if keys:
            raise UserError(f"task.{next(iter(keys))}: {type(task).__name__} does not take it.")
