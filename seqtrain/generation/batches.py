"""Turn examples with a source and a target into the tensors that a model is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from seqtrain.data.example import Example
from seqtrain.data.ragged import Array
from seqtrain.models.encoder_decoder import EncoderDecoder
from seqtrain.nn.packed import Packed
from seqtrain.vocab.vocabulary import Vocabulary


@dataclass(frozen=True)
class Batch:
    source: Any  # as the model reads it
    target: Packed  # the decoder's inputs
    labels: Tensor  # [target tokens]
    teachers_source: Any = None


@dataclass(frozen=True)
class Batcher:
    """Training and generation share one, so that a model reads its sources alike in both."""

    model: EncoderDecoder
    vocabulary: Vocabulary

    def sources(self, examples: Sequence[Example]) -> Any:
        return self.model.read(examples, self.vocabulary["source"].eos_id)

    def labels(self, example: Example) -> Array:
        return np.concatenate([example.ids["target"], (self.vocabulary["target"].eos_id,)])

    def scored_tokens(self, example: Example) -> int:
        """How many tokens of the example have a loss."""
        return len(example.ids["target"]) + 1

    def pairs(self, examples: Sequence[Example]) -> Batch:
        labels = Packed.of(list(map(self.labels, examples)), [example.seed for example in examples])
        is_first = labels.layout.positions == 0
        inputs = labels.ids.roll(1).masked_fill_(is_first, self.vocabulary["target"].bos_id)
        return Batch(self.sources(examples), Packed(inputs, labels.layout), labels.ids)
