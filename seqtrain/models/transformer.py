"""A pre-norm Transformer with rotary positions and tied embeddings."""

from typing import Any

import torch
from torch import Tensor, nn

from seqtrain.models.encoder_decoder import EncoderDecoder
from seqtrain.nn.dropout import Dropout
from seqtrain.nn.kv_cache import KVCache
from seqtrain.nn.layers import CachedLayer, DecoderLayer, EncoderLayer, Memory, Stack, Style
from seqtrain.nn.loss import write_log_probs
from seqtrain.nn.packed import Packed
from seqtrain.nn.positions import rotations, sinusoids
from seqtrain.search.stepper import Stepper
from seqtrain.vocab.vocabulary import Vocabulary


def embeddings(vocabulary: Vocabulary, dim: int) -> tuple[nn.Embedding, nn.Embedding]:
    """The target's table and the source's, which may be the same."""

    def table(side: str) -> nn.Embedding:
        embedding = nn.Embedding(len(vocabulary[side]), dim)
        nn.init.normal_(embedding.weight, std=dim**-0.5)
        return embedding

    target = table("target")
    return target, target if vocabulary.shared else table("source")


class Transformer(EncoderDecoder):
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
        norm: str = "layer",
    ) -> None:
        super().__init__()
        self.dim = dim
        self.heads = heads
        self.target_embedding, self.source_embedding = embeddings(vocabulary, dim)
        shape = (dim, heads, ffn_dim, dropout)
        style = Style(activation, norm)
        self.encoder = Stack(
            [EncoderLayer(*shape, style) for _ in range(encoder_layers)], dim, style
        )
        layers = [DecoderLayer(*shape, self.memories, style=style) for _ in range(decoder_layers)]
        self.decoder = Stack(layers, dim, style)
        self.dropout = Dropout(dropout)

    def place(self, vectors: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """Return the inputs of a first layer, and the rotation that every layer uses."""
        x = sinusoids(places, self.dim).add(vectors, alpha=self.dim**0.5)
        return x, rotations(places, self.dim // self.heads)

    def run(self, stack: Stack, table: nn.Embedding, text: Packed, *memories: Memory) -> Tensor:
        x, rotation = self.place(table(text.ids), text.layout.positions)
        return stack(self.dropout(x, text.layout), text.layout, rotation, *memories)

    def encode(self, source: Any) -> Tensor:
        return self.run(self.encoder, self.source_embedding, source)

    def decode(self, target: Packed, *memories: Memory) -> Tensor:
        return self.run(self.decoder, self.target_embedding, target, *memories)

    def forward(self, source: Any, target: Packed) -> Tensor:
        return self.decode(target, (self.encode(source), source.layout))

    def source_attention(self, source: Any, target: Packed) -> Tensor | None:
        """That of the last layer to its first memory, as the mean of its heads."""
        layer: Any = self.decoder.layers[-1]
        found: list[Tensor] = []
        with layer.cross[0].register_forward_pre_hook(
            lambda attention, inputs: found.append(attention.weights(*inputs))
        ):
            self(source, target)
        return found[0]

    def output_weight(self) -> Tensor:
        return self.target_embedding.weight

    def start(self, source: Any) -> Stepper:
        return CachedDecoder(self, self.decoder, (self.encode(source), source.layout))


class CachedDecoder:
    """What `step` returns holds only until the next step."""

    def __init__(self, model: Transformer, stack: Stack, *memories: Memory) -> None:
        self.model = model
        self.norm = stack.norm
        self.masks = [layout.mask for _, layout in memories]
        device = self.masks[0].device
        self.cache = KVCache(len(stack.layers), len(self.masks[0]), device)
        self.layers = [CachedLayer(x, n, self.cache, memories) for n, x in enumerate(stack.layers)]
        self.position = torch.zeros(1, dtype=torch.long, device=device)
        self.log_probs = torch.empty(0, device=device)

    @torch.no_grad()
    def step(self, tokens: Tensor) -> Tensor:
        model = self.model
        weight = self.model.output_weight()
        x, rotation = model.place(model.target_embedding(tokens.flatten()), self.position)
        self.cache.advance()
        for layer in self.layers:
            x = layer.step(x, rotation, self.masks)
        self.position += 1
        if len(self.log_probs) < len(x):
            self.log_probs = self.log_probs.new_empty(len(x), len(weight))
        log_probs = write_log_probs(self.norm(x), weight, self.log_probs[: len(x)])
        return log_probs.unflatten(0, tokens.shape)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self.cache.select(rows, sentences)
        if sentences is not None:
            self.masks = [mask[sentences] for mask in self.masks]
            for layer in self.layers:
                layer.keep(sentences)
