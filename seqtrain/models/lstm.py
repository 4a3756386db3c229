"""A stacked LSTM encoder, and an input-feeding decoder with global attention."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from seqtrain.models.encoder_decoder import EncoderDecoder
from seqtrain.models.keys import LSTMConfig
from seqtrain.models.transformer import embeddings
from seqtrain.nn.dropout import Dropout
from seqtrain.nn.loss import log_probs_of
from seqtrain.nn.packed import Layout, Packed
from seqtrain.search.stepper import Stepper
from seqtrain.vocab.vocabulary import Vocabulary


class _EncoderLayer(nn.Module):
    """Each direction meets the padding last, so it reaches no token.

    torch's packed sequences would do the same, but on a CPU their backward pass is quadratic.
    """

    def __init__(self, dim: int, bidirectional: bool) -> None:
        super().__init__()
        width = dim // 2 if bidirectional else dim
        self.ahead = nn.LSTM(dim, width, batch_first=True)
        self.back = nn.LSTM(dim, width, batch_first=True) if bidirectional else None

    def forward(self, x: Tensor, layout: Layout, mirror: Tensor) -> Tensor:
        # Few CPUs have an LSTM in half precision. cuDNN's is float16 even under bfloat16, which
        # has no loss scale to keep its gradients from vanishing.
        scaled = x.is_cuda and torch.get_autocast_dtype("cuda") == torch.float16
        with nullcontext() if scaled else torch.autocast(x.device.type, enabled=False):
            states = layout.unpad(self.ahead(layout.pad(x))[0])
            if self.back is None:
                return states
            backwards = layout.unpad(self.back(layout.pad(x.index_select(0, mirror)))[0])
        return torch.cat([states, backwards.index_select(0, mirror)], 1)


class _Decoder(nn.Module):
    loops = True  # once for each target token

    def __init__(self, dim: int, layers: int) -> None:
        super().__init__()
        self.cells = nn.ModuleList(nn.LSTMCell(dim if n else 2 * dim, dim) for n in range(layers))
        self.bridge = nn.Linear(2 * dim, dim)
        self.query = nn.Linear(dim, dim, bias=False)
        self.combine = nn.Linear(2 * dim, dim, bias=False)
        self.norm = nn.LayerNorm(dim)


class LSTM(EncoderDecoder):
    Config = LSTMConfig
    padding = 1.5
    cpu_tokens = 16_384

    def __init__(
        self,
        vocabulary: Vocabulary,
        *,
        dim: int,
        encoder_layers: int,
        decoder_layers: int,
        dropout: float,
        bidirectional: bool,
    ) -> None:
        super().__init__()
        self.dim = dim
        self.target_embedding, self.source_embedding = embeddings(vocabulary, dim)
        layers = (_EncoderLayer(dim, bidirectional) for _ in range(encoder_layers))
        self.encoder = nn.ModuleList(layers)
        self.encoder_norm = nn.LayerNorm(dim)
        self.decoder = _Decoder(dim, decoder_layers)
        self.dropout = Dropout(dropout)

    def embed(self, table: nn.Embedding, ids: Tensor) -> Tensor:
        return table(ids) * self.dim**0.5

    def encode(self, source: Packed) -> Tensor:
        layout = source.layout
        mirror = layout.offsets[1:][layout.slots // layout.longest] - 1 - layout.positions
        x = self.dropout(self.embed(self.source_embedding, source.ids), layout)
        for number, layer in enumerate(self.encoder):
            x = self.dropout(layer(x, layout, mirror), layout, residual=x if number else None)
        return self.encoder_norm(x)

    def _follow(self, source: Packed, target: Packed) -> tuple[Tensor, list[Tensor]]:
        state = _State(self, source)
        layout = target.layout
        embedded = self.dropout(self.embed(self.target_embedding, target.ids), layout)
        masks = []  # for each cell's output and each position: [sentences, dim]
        if self.training and self.dropout.p:
            ones = torch.ones_like(embedded)
            masks = [layout.pad(self.dropout(ones, layout)).unbind(1) for _ in self.decoder.cells]
        feeds = []
        weights = []
        for position, inputs in enumerate(layout.pad(embedded).unbind(1)):
            feed, attention = state.advance(inputs, [mask[position] for mask in masks])
            feeds.append(feed)
            weights.append(attention)
        return self.decoder.norm(layout.unpad(torch.stack(feeds, 1))), weights

    def forward(self, source: Packed, target: Packed) -> Tensor:
        return self._follow(source, target)[0]

    def source_attention(self, source: Packed, target: Packed) -> Tensor:
        return torch.cat(self._follow(source, target)[1], 1)

    def output_weight(self) -> Tensor:
        return self.target_embedding.weight

    def start(self, source: Packed) -> Stepper:
        return _State(self, source)


class _State:
    """The decoder's state, in training and in a search."""

    def __init__(self, model: LSTM, source: Packed) -> None:
        self.model = model
        layout = source.layout
        memory = model.encode(source)
        self.memory = layout.pad(memory)
        self.hidden = ~layout.mask[:, None]
        ends = torch.cat([memory[layout.offsets[:-1]], memory[layout.offsets[1:] - 1]], 1)
        first = model.decoder.bridge(ends).tanh().float()
        self.cells = [(first, first)] * len(model.decoder.cells)
        self.feed = torch.zeros_like(first)

    def advance(self, inputs: Tensor, masks: Sequence[Tensor] = ()) -> tuple[Tensor, Tensor]:
        """`[rows, dim]` in and out. Also return the attention, `[sentences, width, source]`.

        In training, the first of the dropout `masks` is for the output, the others between cells.
        """
        model = self.model
        decoder = self.model.decoder
        x = torch.cat([inputs, self.feed], 1)
        for number, cell in enumerate(decoder.cells):
            if masks and number:
                x = x * masks[number]
            self.cells[number] = cell(x, self.cells[number])
            x = self.cells[number][0]
        queries = decoder.query(x).view(len(self.memory), -1, model.dim) * model.dim**-0.5
        weights = (queries @ self.memory.mT).masked_fill(self.hidden, -torch.inf).softmax(2)
        context = (weights @ self.memory).flatten(0, 1)
        self.feed = decoder.combine(torch.cat([x, context], 1)).tanh()
        if masks:
            self.feed = self.feed * masks[0]
        return self.feed, weights

    def step(self, tokens: Tensor) -> Tensor:
        model = self.model
        feed, _ = self.advance(model.embed(model.target_embedding, tokens.flatten()))
        return log_probs_of(model.decoder.norm(feed), model.output_weight()).unflatten(
            0, tokens.shape
        )

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self.cells = [(output[rows], cell[rows]) for output, cell in self.cells]
        self.feed = self.feed[rows]
        if sentences is not None:
            self.memory, self.hidden = self.memory[sentences], self.hidden[sentences]
