"""Train sequence-to-sequence models. The names in `__all__` are public; the rest is internal."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqtrain.api import Run, load, train
    from seqtrain.data.corpus import Example
    from seqtrain.errors import RunError, UserError
    from seqtrain.inference.model import Model
    from seqtrain.inference.runner import Hypothesis
    from seqtrain.models.encoder_decoder import EncoderDecoder
    from seqtrain.nn.dropout import Dropout
    from seqtrain.nn.packed import Packed
    from seqtrain.search.stepper import Stepper
    from seqtrain.tasks.seq2seq import Seq2Seq
    from seqtrain.tasks.task import Task, Update
    from seqtrain.vocab.vocabulary import Vocabulary

__all__ = [
    "Dropout", "EncoderDecoder", "Example", "Hypothesis", "Model", "Packed", "Run", "RunError",
    "Seq2Seq", "Stepper", "Task", "Update", "UserError", "Vocabulary", "load", "train",
]  # fmt: skip

# Imported on first use, so that `seqtrain --help` does not wait for torch.
_HOMES = {
    "api": ("Run", "load", "train"),
    "data.corpus": ("Example",),
    "errors": ("RunError", "UserError"),
    "inference.model": ("Model",),
    "inference.runner": ("Hypothesis",),
    "models.encoder_decoder": ("EncoderDecoder",),
    "nn.dropout": ("Dropout",),
    "nn.packed": ("Packed",),
    "search.stepper": ("Stepper",),
    "tasks.seq2seq": ("Seq2Seq",),
    "tasks.task": ("Task", "Update"),
    "vocab.vocabulary": ("Vocabulary",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"seqtrain.{module}"), name)
    raise AttributeError(f"module 'seqtrain' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
