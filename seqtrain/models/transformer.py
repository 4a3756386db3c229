"""The built-in Transformer, and its search with a cache."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from seqtrain.data.example import Example
from seqtrain.models.corpus_embeddings import start_from_corpus
from seqtrain.models.encoder_decoder import EncoderDecoder
from seqtrain.models.keys import TransformerConfig
from seqtrain.models.transformer_init import INITS
from seqtrain.nn.dropout import Dropout
from seqtrain.nn.layers import DecoderLayer, Design, EncoderLayer, Memory, Part, Stack
from seqtrain.nn.linear import Linear
from seqtrain.nn.loss import write_log_probs
from seqtrain.nn.packed import Layout, Packed
from seqtrain.nn.positions import rotations, sinusoids
from seqtrain.nn.search_step import SearchStep
from seqtrain.search.stepper import Stepper
from seqtrain.vocab.vocabulary import Vocabulary


def embeddings(
    vocabulary: Vocabulary, dim: int, may_share: bool = True
) -> tuple[nn.Embedding, nn.Embedding]:
    """The target's table and the source's, which may be the same."""

    def table(side: str) -> nn.Embedding:
        embedding = nn.Embedding(len(vocabulary[side]), dim)
        nn.init.normal_(embedding.weight, std=dim**-0.5)
        return embedding

    target = table("target")
    return target, target if may_share and vocabulary.shared else table("source")


class Transformer(EncoderDecoder):
    """The model of `model=transformer`. A subclass has all its keys, and their automatic values.

    The arguments are the `model.*` keys. Modules that a subclass adds or replaces keep their
    own starting weights. A search runs `decode` on one token at a time, with a cache.

    Attributes:
        encoder: Its `layers`, and the `norm` after them.
        decoder: The same. A layer has `attention`, `cross` and `ffn`, each with its norm.
        source_embedding: The table of the source's tokens.
        target_embedding: That of the target's, which may be the same.
    """

    Config: ClassVar[Any] = TransformerConfig
    memories = 1  # that each decoder layer attends to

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
        activation: str = "relu",
        ffn_bias: bool = False,
        norm: str = "layer",
        norm_position: str = "pre",
        positions: str = "rotary",
        max_positions: int = 1024,
        tie_embeddings: bool = True,
        init: str | None = "mimetic",
        feed_forward: Part | None = None,
        attention: Part | None = None,
    ) -> None:
        super().__init__()
        self.dim = dim
        self.heads = heads
        self.is_rotary = positions == "rotary"
        self.design = design = Design(
            dim=dim,
            heads=heads,
            ffn_dim=ffn_dim,
            dropout=dropout,
            activation=activation,
            ffn_bias=ffn_bias,
            norm=norm,
            norm_position=norm_position,
            feed_forward=feed_forward,
            attention=attention,
        )
        self.target_embedding, self.source_embedding = embeddings(vocabulary, dim, tie_embeddings)
        self.encoder = Stack([EncoderLayer(design) for _ in range(encoder_layers)], design)
        layers = [DecoderLayer(design, self.memories) for _ in range(decoder_layers)]
        self.decoder = Stack(layers, design)
        self.dropout = Dropout(dropout)
        self.output_layer: Linear | None = None
        if not tie_embeddings:
            self.output_layer = Linear(dim, len(vocabulary["target"]), bias=False)
        self.position_table: nn.Parameter | None = None
        if positions == "learned":
            self.position_table = nn.Parameter(sinusoids(torch.arange(max_positions), dim))
        if init:
            INITS[init](self, dim)
        self._starts_from_corpus = init == "corpus"

    def measure_inputs(self, examples: Iterable[Example]) -> None:
        """Measure which tokens belong together, and start their embeddings accordingly."""
        source, target = self.source_embedding, self.target_embedding
        is_outline = source.weight.is_meta or target.weight.is_meta  # rank 0 sends it all values
        if self._starts_from_corpus and not is_outline:
            start_from_corpus(source, target, examples)

    def position_vectors(self, places: Tensor) -> Tensor:
        if self.position_table is None:
            return sinusoids(places, self.dim)
        return self.position_table[places]

    def place(self, vectors: Tensor, places: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the inputs of a first layer, and any rotation that every layer uses."""
        x = self.position_vectors(places).add(vectors, alpha=self.dim**0.5)
        return x, rotations(places, self.dim // self.heads) if self.is_rotary else None

    def run(self, stack: Stack, table: nn.Embedding, text: Packed, *memories: Memory) -> Tensor:
        x, rotation = self.place(table(text.ids), text.layout.positions)
        return stack(self.dropout(x, text.layout), text.layout, rotation, *memories)

    def encode(self, source: Any) -> Tensor:
        """Return `[source tokens, dim]`."""
        return self.run(self.encoder, self.source_embedding, source)

    def decode(self, target: Packed, *memories: Memory) -> Tensor:
        """Return `[target tokens, dim]`. A memory is the encoder's states, with their layout."""
        return self.run(self.decoder, self.target_embedding, target, *memories)

    def forward(self, source: Any, target: Packed) -> Tensor:
        memory = self.encode(source)
        if torch.is_autocast_enabled(memory.device.type):  # or each layer would make its own copy
            memory = memory.to(torch.get_autocast_dtype(memory.device.type))
        return self.decode(target, (memory, source.layout))

    def source_attention(self, source: Any, target: Packed) -> Tensor | None:
        """That of the last layer to its first memory, as the mean of its heads."""
        layer: Any = self.decoder.layers[-1]
        found: list[Tensor | None] = []
        with layer.cross[0].register_forward_pre_hook(
            lambda attention, inputs: found.append(attention.weights(*inputs))
        ):
            self(source, target)
        return found[0] if found else None

    def output_weight(self) -> Tensor:
        return (self.output_layer or self.target_embedding).weight

    def start(self, source: Any) -> Stepper:
        if type(self).forward is not Transformer.forward:  # which a cache would pass by
            return super().start(source)
        return CachedDecoder(
            self.decode, self.output_weight(), (self.encode(source), source.layout)
        )


class CachedDecoder:
    """Runs `decode` on one token at a time. What `step` returns holds only until the next step."""

    def __init__(self, decode: Callable[..., Tensor], weight: Tensor, *memories: Memory) -> None:
        self.decode = decode
        self.weight = weight
        self.memories = memories
        self._step = SearchStep([layout for _, layout in memories])
        self._log_probs = torch.empty(0, device=weight.device)

    @torch.no_grad()
    def step(self, tokens: Tensor) -> Tensor:
        self._step.advance()
        states = self.decode(Packed(tokens.flatten(), cast(Layout, self._step)), *self.memories)
        if len(self._log_probs) < len(states):
            self._log_probs = self._log_probs.new_empty(len(states), len(self.weight))
        log_probs = write_log_probs(states, self.weight, self._log_probs[: len(states)])
        return log_probs.unflatten(0, tokens.shape)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._step.reorder(rows, sentences)
