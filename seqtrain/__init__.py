"""Train sequence-to-sequence models. The names in `__all__` are public; the rest is internal."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqtrain.api import Run, load, train
    from seqtrain.data.example import Example
    from seqtrain.data.fields.audio import Audio
    from seqtrain.data.fields.number import Number
    from seqtrain.data.fields.text import Text
    from seqtrain.engine.callbacks import Callback, RunView
    from seqtrain.errors import RunError, UserError
    from seqtrain.generation.hypotheses import Hypothesis
    from seqtrain.inference.model import Model
    from seqtrain.keys import key
    from seqtrain.models.config import ModelConfig
    from seqtrain.models.encoder_decoder import EncoderDecoder
    from seqtrain.models.transformer import Transformer
    from seqtrain.nn.dropout import Dropout
    from seqtrain.nn.packed import Packed
    from seqtrain.search.stepper import Stepper
    from seqtrain.tasks.config import TaskConfig
    from seqtrain.tasks.language_model import LanguageModel
    from seqtrain.tasks.metrics import Metric
    from seqtrain.tasks.seq2seq import Seq2Seq
    from seqtrain.tasks.task import Heatmap, Task, Update
    from seqtrain.vocab.vocabulary import Vocabulary

__all__ = [
    "Audio",
    "Callback",
    "Dropout",
    "EncoderDecoder",
    "Example",
    "Heatmap",
    "Hypothesis",
    "LanguageModel",
    "Metric",
    "Model",
    "ModelConfig",
    "Number",
    "Packed",
    "Run",
    "RunError",
    "RunView",
    "Seq2Seq",
    "Stepper",
    "Task",
    "TaskConfig",
    "Text",
    "Transformer",
    "Update",
    "UserError",
    "Vocabulary",
    "key",
    "load",
    "train",
]

# Imported on first use, so that `seqtrain --help` does not wait for torch.
_HOMES = {
    "api": ("Run", "load", "train"),
    "data.example": ("Example",),
    "data.fields.audio": ("Audio",),
    "data.fields.number": ("Number",),
    "data.fields.text": ("Text",),
    "engine.callbacks": ("Callback", "RunView"),
    "errors": ("RunError", "UserError"),
    "inference.model": ("Model",),
    "generation.hypotheses": ("Hypothesis",),
    "keys": ("key",),
    "models.config": ("ModelConfig",),
    "models.encoder_decoder": ("EncoderDecoder",),
    "models.transformer": ("Transformer",),
    "nn.dropout": ("Dropout",),
    "nn.packed": ("Packed",),
    "search.stepper": ("Stepper",),
    "tasks.config": ("TaskConfig",),
    "tasks.language_model": ("LanguageModel",),
    "tasks.metrics": ("Metric",),
    "tasks.seq2seq": ("Seq2Seq",),
    "tasks.task": ("Heatmap", "Task", "Update"),
    "vocab.vocabulary": ("Vocabulary",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"seqtrain.{module}"), name)
    raise AttributeError(f"module 'seqtrain' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
