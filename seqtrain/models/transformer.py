"""A pre-norm Transformer with rotary positions and tied embeddings."""

import torch
from torch import Tensor, nn

from seqtrain.models.encoder_decoder import EncoderDecoder
from seqtrain.nn.attention import Cache
from seqtrain.nn.dropout import Dropout
from seqtrain.nn.layers import DecoderLayer, EncoderLayer
from seqtrain.nn.packed import Packed
from seqtrain.nn.positions import rotations, sinusoids
from seqtrain.search.stepper import Stepper
from seqtrain.vocab.vocabulary import Vocabulary


class Stack(nn.Module):
    def __init__(self, layers: list[nn.Module], dim: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.norm = nn.LayerNorm(dim)

    def forward(self, x: Tensor, *context: object) -> Tensor:
        for layer in self.layers:
            x = layer(x, *context)
        return self.norm(x)


class Transformer(EncoderDecoder):
    def __init__(
        self,
        vocabulary: Vocabulary,
        dim: int,
        heads: int,
        ffn_dim: int,
        encoder_layers: int,
        decoder_layers: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.dim, self.heads = dim, heads
        self.target_embedding = nn.Embedding(len(vocabulary["target"]), dim)
        self.source_embedding = (
            self.target_embedding
            if vocabulary.shared
            else nn.Embedding(len(vocabulary["source"]), dim)
        )
        shape = dim, heads, ffn_dim, dropout
        self.encoder = Stack([EncoderLayer(*shape) for _ in range(encoder_layers)], dim)
        self.decoder = Stack([DecoderLayer(*shape) for _ in range(decoder_layers)], dim)
        self.dropout = Dropout(dropout)
        for module in self.modules():
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=dim**-0.5)

    def embed(self, table: nn.Embedding, ids: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """Return the inputs of the first layer, and the rotation that every layer uses."""
        x = sinusoids(places, self.dim).add(table(ids), alpha=self.dim**0.5)
        return self.dropout(x), rotations(places, self.dim // self.heads)

    def encode(self, source: Packed) -> Tensor:
        x, rotation = self.embed(self.source_embedding, source.ids, source.layout.positions)
        return self.encoder(x, source.layout, rotation)

    def forward(self, source: Packed, target: Packed) -> Tensor:
        memory = self.encode(source)
        x, rotation = self.embed(self.target_embedding, target.ids, target.layout.positions)
        return self.decoder(x, target.layout, rotation, memory, source.layout)

    def output_weight(self) -> Tensor:
        return self.target_embedding.weight

    def start(self, source: Packed) -> Stepper:
        return _CachedDecoder(self, source)


class _CachedDecoder:
    def __init__(self, model: Transformer, source: Packed) -> None:
        self.model, self.mask = model, source.layout.mask
        memory = model.encode(source)
        self.layers = [
            (layer, Cache(), layer.cross.start(memory, source.layout))
            for layer in model.decoder.layers
            if isinstance(layer, DecoderLayer)
        ]
        self.position = torch.zeros(1, dtype=torch.long, device=memory.device)

    def step(self, tokens: Tensor) -> Tensor:
        model = self.model
        x, rotation = model.embed(model.target_embedding, tokens.flatten(), self.position)
        for layer, past, memory in self.layers:
            x = layer.step(x, rotation, past, memory, self.mask)
        self.position += 1
        return model.next_log_probs(model.decoder.norm(x)).unflatten(0, tokens.shape)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        for _, past, memory in self.layers:
            past.select(rows)
            if sentences is not None:
                memory.select(sentences)
        if sentences is not None:
            self.mask = self.mask[sentences]
