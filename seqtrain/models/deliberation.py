"""Grounded dialogue: an incremental encoder and a two-pass decoder (Li et al. 2019)."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from seqtrain.data.example import Example, thread_safe
from seqtrain.data.ragged import Array
from seqtrain.models.keys import DeliberationConfig
from seqtrain.models.transformer import CachedDecoder, Transformer
from seqtrain.nn.dropout import uncounted
from seqtrain.nn.layers import DecoderLayer, Memory, Stack
from seqtrain.nn.loss import linear_cross_entropy, log_prob_chunks, scored_sums
from seqtrain.nn.packed import Packed
from seqtrain.nn.transfer import to_device
from seqtrain.search.constraints import Constraints
from seqtrain.search.sampling import choose_tokens, likeliest
from seqtrain.search.stepper import Stepper
from seqtrain.vocab.vocabulary import Vocabulary


class _Rows(Packed):
    """Sequences whose ids are rows in a tensor of states."""

    def take(self, states: Tensor) -> Memory:
        return states.index_select(0, self.ids), self.layout


@dataclass(frozen=True)
class _Step:
    """One turn of each conversation that reaches back this far."""

    turns: Packed
    passages: _Rows  # in the encoded texts
    previous: _Rows  # in the outputs of the step before, after one row of zeros


@dataclass(frozen=True)
class Conversations:
    texts: Packed  # each passage and last turn, once however often it occurs
    steps: list[_Step]
    last_turns: _Rows
    reply_passages: _Rows
    seeds: list[int]  # of the examples


class _Looped(Stack):
    loops = True  # once for each turn, or for each token of a draft


class Deliberation(Transformer):
    """`encoder` reads passages, last turns and drafts. `decoder` writes the final reply."""

    Config = DeliberationConfig
    memories = 2
    cpu_tokens = 32_768
    loss_names = ("draft", "cross_entropy")
    perplexity_names = ("draft",)

    def __init__(
        self,
        vocabulary: Vocabulary,
        *,
        dim: int,
        heads: int,
        ffn_dim: int,
        encoder_layers: int,
        decoder_layers: int,
        dropout: float,
        draft_length: int,
    ) -> None:
        super().__init__(
            vocabulary,
            dim=dim,
            heads=heads,
            ffn_dim=ffn_dim,
            encoder_layers=encoder_layers,
            decoder_layers=decoder_layers,
            dropout=dropout,
            init=None,
        )
        self.tokenizer = vocabulary["target"]
        self.draft_length = draft_length
        design = self.design
        layers = [DecoderLayer(design, self.memories, causal=False) for _ in range(encoder_layers)]
        self.incremental = _Looped(layers, design)
        layers = [DecoderLayer(design, self.memories) for _ in range(decoder_layers)]
        self.drafter = _Looped(layers, design)

    @thread_safe
    def read(self, examples: Sequence[Example], eos_id: int) -> Conversations:
        """Turns and passages are matched from the end. The last passage is the reply's."""
        known: dict[bytes, Array] = {}
        texts: list[Array] = []

        def rows(ids: Array) -> Array:
            if ids.tobytes() not in known:
                start = known[texts[-1].tobytes()][-1] + 1 if texts else 0
                known[ids.tobytes()] = start + np.arange(len(ids))
                texts.append(ids)
            return known[ids.tobytes()]

        talks = [_aligned(example, eos_id) for example in examples]
        seeds = [example.seed for example in examples]
        steps: list[_Step] = []
        outputs: dict[int, Array] = {}
        for back in range(-max(len(turns) for turns, _ in talks), 0):
            active = [number for number, (turns, _) in enumerate(talks) if len(turns) >= -back]
            turns = Packed.of(
                [talks[number][0][back] for number in active],
                [seeds[number] - back for number in active],
            )
            passages = _Rows.of([rows(talks[number][1][back - 1]) for number in active])
            previous = _Rows.of([outputs.get(number, np.array([0])) for number in active])
            steps.append(_Step(turns, passages, previous))
            spans = np.split(np.arange(len(turns.ids)) + 1, turns.layout.offsets[1:-1].tolist())
            outputs = dict(zip(active, spans, strict=True))
        last_turns, replies = (
            _Rows.of([rows(talk[side][-1]) for talk in talks]) for side in (0, 1)
        )
        # Examples share a text's states, so its masks go by its content and not by any of them.
        text_seeds = [(examples[0].update_seed >> 1) + zlib.crc32(ids.tobytes()) for ids in texts]
        return Conversations(Packed.of(texts, text_seeds), steps, last_turns, replies, seeds)

    def _memories(self, source: Conversations) -> tuple[list[Memory], list[Memory]]:
        """What the first pass attends to, and what the second does. No reference is involved."""
        texts = self.encode(source.texts)
        context = texts.new_zeros(0, self.dim)
        for step in source.steps:
            memories = step.passages.take(texts), step.previous.take(F.pad(context, (0, 0, 1, 0)))
            with uncounted():
                context = self.run(self.incremental, self.source_embedding, step.turns, *memories)
        first = [(context, source.steps[-1].turns.layout), source.last_turns.take(texts)]
        draft = self._draft(first, source.seeds)
        encoded = self.run(self.encoder, self.target_embedding, draft)
        return first, [source.reply_passages.take(texts), (encoded, draft.layout)]

    def _draft(self, memories: list[Memory], seeds: list[int]) -> Packed:
        """Training decodes its drafts too: a teacher-forced one would give the reference away."""
        tokenizer = self.tokenizer
        states, layout = memories[0]
        caps = [self.draft_length] * len(layout.mask)
        constraints = Constraints(
            tokenizer.bos_id,
            tokenizer.eos_id,
            caps,
            states.device,
            banned_ids=tokenizer.control_ids,
        )
        # Autocast would cache the weights' casts without gradients, and reuse them later.
        kind = states.device.type
        half = torch.is_autocast_enabled(states.device.type)
        decode = partial(self.run, self.drafter, self.target_embedding)
        was_training = self.training
        try:
            self.eval()  # a search has no dropout
            with torch.no_grad(), torch.autocast(kind, enabled=half, cache_enabled=False):
                drafter = CachedDecoder(decode, self.output_weight(), *memories)
                found = choose_tokens(drafter, constraints, likeliest)
        finally:
            self.train(was_training)
        drafts = [[*hypothesis.ids, tokenizer.eos_id] for (hypothesis,) in found]
        return to_device(Packed.of(drafts, seeds), states.device)

    def both_passes(self, source: Conversations, target: Packed) -> tuple[Tensor, Tensor]:
        first, second = self._memories(source)
        drafting = self.run(self.drafter, self.target_embedding, target, *first)
        return drafting, self.decode(target, *second)

    def loss(
        self, source: Conversations, target: Packed, labels: Tensor, smoothing: float
    ) -> dict[str, Tensor]:
        return {
            name: linear_cross_entropy(states, self.output_weight(), labels, smoothing)
            for name, states in zip(self.loss_names, self.both_passes(source, target), strict=True)
        }

    def validation_sums(
        self, source: Conversations, target: Packed, labels: Tensor
    ) -> dict[str, Tensor]:
        """Perplexity and accuracy are those of the second pass."""
        draft, final = (
            scored_sums(log_prob_chunks(states, self.output_weight()), labels)
            for states in self.both_passes(source, target)
        )
        return {**final, "draft": draft["cross_entropy"]}

    def forward(self, source: Conversations, target: Packed) -> Tensor:
        return self.decode(target, *self._memories(source)[1])

    def source_attention(self, source: Conversations, target: Packed) -> None:
        """It has no one source to show."""

    def start(self, source: Conversations) -> Stepper:
        return CachedDecoder(self.decode, self.output_weight(), *self._memories(source)[1])


def _aligned(example: Example, eos_id: int) -> tuple[list[Array], list[Array]]:
    """An example's turns, and one passage more than those. Blanks fill up at the start."""

    def items(ids: Array) -> list[Array]:
        return np.split(np.append(ids, eos_id), np.flatnonzero(ids == eos_id) + 1)

    blank = np.array([eos_id])
    turns = items(example.sources[0])
    passages = items(example.sources[1]) if example.sources[1:] else [blank]
    steps = max(len(turns), len(passages) - 1)
    return [blank] * (steps - len(turns)) + turns, [blank] * (steps + 1 - len(passages)) + passages
