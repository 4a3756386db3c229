"""The task of replying in a conversation. Every turn of the assistant has a loss, and no other."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, ClassVar

import numpy as np
import torch

from seqtrain.data.example import Example
from seqtrain.data.messages import is_structured, parse_reply
from seqtrain.data.ragged import Array
from seqtrain.generation.batches import Batch, Batcher
from seqtrain.models.encoder_decoder import EncoderDecoder
from seqtrain.nn.packed import Packed
from seqtrain.tasks.keys import ChatConfig
from seqtrain.tasks.seq2seq import Seq2Seq, Settings
from seqtrain.tasks.task import Heatmap
from seqtrain.vocab.chat import Use
from seqtrain.vocab.vocabulary import Vocabulary


def _without(tokens: Array, use: Use) -> Array:
    return tokens[tokens[:, 1] & use == 0]


class _ChatBatcher(Batcher):
    """The model reads a whole conversation as its source, and gives logits at the chosen places."""

    def sources(self, examples: Sequence[Example]) -> Any:
        prompts = [_without(example.sources[0], Use.ONLY_BEFORE_A_REPLY) for example in examples]
        pairs = zip(examples, prompts, strict=True)
        return super().sources([replace(e, ids={"source": prompt[:, 0]}) for e, prompt in pairs])

    def labels(self, example: Example) -> Array:
        ids = example.ids["target"]
        has_end = len(ids) and ids[-1] in self.vocabulary["target"].chat.other_end_ids
        return ids if has_end else super().labels(example)

    def scored_tokens(self, example: Example) -> int:
        return len(self.whole(example)[1])

    def pairs(self, examples: Sequence[Example]) -> Batch:
        """The `target` of the batch holds the places whose logits predict the labels."""
        wholes = list(map(self.whole, examples))
        conversations = Packed.of([ids[:-1] for ids, _ in wholes], [e.seed for e in examples])
        labels = np.concatenate([ids[places] for ids, places in wholes])
        predicting = Packed.of([places - 1 for _, places in wholes])
        return Batch(conversations, predicting, torch.from_numpy(labels))

    def whole(self, example: Example) -> tuple[Array, Array]:
        """Return all ids, and the places of those that have a loss. The first never has one."""
        prompt = _without(example.sources[0], Use.ONLY_IN_A_PROMPT)
        reply = self.labels(example)
        if not len(prompt):
            prompt = np.array([[self.vocabulary["target"].bos_id, 0]])
        has_loss = np.append(prompt[1:, 1] & Use.LOSS, np.ones(len(reply)))
        return np.append(prompt[:, 0], reply), np.flatnonzero(has_loss) + 1


class Chat(Seq2Seq):
    Config: ClassVar[Any] = ChatConfig
    Batcher = _ChatBatcher
    batcher: _ChatBatcher

    def __init__(
        self, model: EncoderDecoder, vocabulary: Vocabulary, decoding: Settings, **keys: Any
    ) -> None:
        super().__init__(model, vocabulary, decoding, **keys)
        self.scorer = replace(self.scorer, as_output=self._as_output)

    def _as_output(self, reference: str) -> str:
        """A reply with reasoning or tool calls is scored as the model would write it."""
        tokenizer = self.vocabulary["target"]
        if not is_structured(reference):
            return reference
        return tokenizer.decode(tokenizer.chat.reply(parse_reply(reference)))

    def decoding_gap(self, examples: Sequence[Example]) -> float:
        """Both sides of the comparison get the tokens that a prompt has."""
        prompts = (_without(e.sources[0], Use.ONLY_BEFORE_A_REPLY) * [1, 0] for e in examples)
        pairs = zip(examples, prompts, strict=True)
        return super().decoding_gap([replace(e, ids={**e.ids, "source": p}) for e, p in pairs])

    def show(self, example: Example) -> Iterator[str]:
        ids, places = self.batcher.whole(example)
        runs = groupby(range(len(ids)), set(places.tolist()).__contains__)
        spell = self.vocabulary["target"].chat.spelt
        parts = ((has_loss, spell(ids[list(run)].tolist())) for has_loss, run in runs)
        yield "a conversation, with the tokens that have a loss between \u27e6 and \u27e7:"
        text = "".join(f"\u27e6{part}\u27e7" if has_loss else part for has_loss, part in parts)
        yield from (f"  {line}" for line in text.split("\n"))

    def cost(self, example: Example) -> int:
        return sum(map(len, example.ids.values())) + 1

    def heatmap(self, example: Example) -> Heatmap | None:
        return None
