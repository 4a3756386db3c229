"""The task of continuing plain text, which is learnt from blocks of one long stream."""

from typing import Any, ClassVar

from seqtrain.data.example import Example
from seqtrain.data.ragged import Array
from seqtrain.generation.batches import Batcher
from seqtrain.tasks.keys import LanguageModelConfig
from seqtrain.tasks.seq2seq import Seq2Seq


class _BlockBatcher(Batcher):
    """A block has no source. It ends anywhere in the text, so it has no EOS either."""

    def labels(self, example: Example) -> Array:
        return super().labels(example) if example.sources else example.ids["target"]

    def scored_tokens(self, example: Example) -> int:
        return len(self.labels(example))


class LanguageModel(Seq2Seq):
    """A `Seq2Seq` that learns from blocks of `data.block_size` tokens, and continues prompts."""

    Config: ClassVar[Any] = LanguageModelConfig
    Batcher = _BlockBatcher
