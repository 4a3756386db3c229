"""The task of replying in a conversation. Every turn of the assistant has a loss, and no other."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch

from seqtrain.data.example import Example
from seqtrain.data.ragged import Array
from seqtrain.generation.batches import Batch, Batcher
from seqtrain.nn.packed import Packed
from seqtrain.tasks.keys import ChatConfig
from seqtrain.tasks.seq2seq import Seq2Seq
from seqtrain.tasks.task import Heatmap


class _ChatBatcher(Batcher):
    """The model reads a whole conversation as its source, and gives logits at the chosen places."""

    def sources(self, examples: Sequence[Example]) -> Any:
        return super().sources([replace(e, ids={"source": e.sources[0][:, 0]}) for e in examples])

    def scored_tokens(self, example: Example) -> int:
        return int(example.sources[0][1:, 1].sum()) + super().scored_tokens(example)

    def pairs(self, examples: Sequence[Example]) -> Batch:
        """The `target` of the batch holds the places whose logits predict the labels."""
        wholes = list(map(self._whole, examples))
        conversations = Packed.of([ids[:-1] for ids, _ in wholes], [e.seed for e in examples])
        labels = np.concatenate([ids[places] for ids, places in wholes])
        predicting = Packed.of([places - 1 for _, places in wholes])
        return Batch(conversations, predicting, torch.from_numpy(labels))

    def _whole(self, example: Example) -> tuple[Array, Array]:
        """Return all ids, and the places of those that have a loss. The first never has one."""
        prompt = example.sources[0]
        reply = self.labels(example)
        if not len(prompt):
            prompt = np.array([[self.vocabulary["target"].bos_id, 0]])
        has_loss = np.append(prompt[1:, 1], np.ones(len(reply)))
        return np.append(prompt[:, 0], reply), np.flatnonzero(has_loss) + 1


class Chat(Seq2Seq):
    Config: ClassVar[Any] = ChatConfig
    Batcher = _ChatBatcher

    def cost(self, example: Example) -> int:
        return sum(map(len, example.ids.values())) + 1

    def heatmap(self, example: Example) -> Heatmap | None:
        return None
