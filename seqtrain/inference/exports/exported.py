"""A trained model on its way to another library's format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqtrain.config.schema import Config
from seqtrain.vocab.vocabulary import Vocabulary


@dataclass(frozen=True)
class Exported:
    model: Any
    config: Config
    vocabulary: Vocabulary
    input_limits: dict[str, int]
    name: Path  # of the folder, once it is complete
    int8: bool = False

    @property
    def dtype(self) -> str:
        """That of a pretrained model's frozen base, which the whole export then has."""
        return str(self.config.model.arguments().get("dtype", "float32"))
