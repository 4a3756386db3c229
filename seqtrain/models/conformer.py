"""A speech recogniser: subsampling, a Conformer encoder with a CTC head, and a decoder."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqtrain.data.example import Example, thread_safe
from seqtrain.data.fields.audio import AUDIO
from seqtrain.data.fields.log_mel import MELS, SUBSAMPLING
from seqtrain.models.keys import ConformerConfig
from seqtrain.models.transformer import CachedDecoder, Transformer
from seqtrain.nn.layers import ConformerLayer, Stack
from seqtrain.nn.linear import Linear
from seqtrain.nn.loss import linear_cross_entropy, log_prob_chunks, scored_sums
from seqtrain.nn.packed import Layout, Packed
from seqtrain.search.ctc import WithCTC
from seqtrain.search.stepper import Stepper
from seqtrain.vocab.vocabulary import Vocabulary

_MASKS, _MOST_MELS_MASKED, _MOST_TIME_MASKED = 2, 20, 0.1  # SpecAugment


@dataclass(frozen=True)
class Utterances:
    frames: Tensor  # [utterances, longest, mels]
    lengths: Tensor  # [utterances], in frames
    layout: Layout  # of the encoder's states
    draws: Tensor  # [time or mels, width or place, masks, utterances]: uniform, for SpecAugment


class Conformer(Transformer):
    """BOS, which no text holds, serves as CTC's blank."""

    Config = ConformerConfig
    loss_names = ("cross_entropy", "ctc")
    mean: Tensor
    deviation: Tensor
    padding = 1.5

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
        kernel: int,
        ctc_weight: float,
        spec_augment: bool,
    ) -> None:
        super().__init__(
            vocabulary,
            dim=dim,
            heads=heads,
            ffn_dim=ffn_dim,
            encoder_layers=0,
            decoder_layers=decoder_layers,
            dropout=dropout,
            init=None,
        )
        self.blank_id = vocabulary["target"].bos_id
        self.eos_id = vocabulary["target"].eos_id
        self.ctc_weight = ctc_weight
        self.spec_augment = spec_augment
        self.register_buffer("mean", torch.zeros(MELS))
        self.register_buffer("deviation", torch.ones(MELS))
        channels = max(1, dim // 4)
        self.first_halving = nn.Conv2d(1, channels, 3, stride=2, padding=1)
        self.second_halving = nn.Conv2d(channels, channels, 3, stride=2, padding=1)
        self.projection = Linear(channels * MELS // SUBSAMPLING, dim)
        layers = [ConformerLayer(self.design, kernel) for _ in range(encoder_layers)]
        self.encoder = Stack(layers, self.design)
        self.ctc = Linear(dim, len(vocabulary["target"]))

    def measure_inputs(self, examples: Iterable[Example]) -> None:
        """Measure each band's mean and deviation. They are stored with the weights."""
        moments = np.zeros((3, MELS))
        for example in examples:
            frames = _levelled(example).astype(np.float64)
            moments += [np.ones_like(frames).sum(0), frames.sum(0), np.square(frames).sum(0)]
        mean, square = torch.from_numpy(moments[1:] / moments[0])
        self.mean.copy_(mean)
        self.deviation.copy_((square - mean**2).clamp(min=1e-4).sqrt())

    @thread_safe
    def read(self, examples: Sequence[Example], eos_id: int) -> Utterances:
        frames = [torch.from_numpy(_levelled(example)) for example in examples]
        lengths = [len(utterance) for utterance in frames]
        states = [-(-length // SUBSAMPLING) for length in lengths]
        draws = [example.random().random((2, 2, _MASKS), np.float32) for example in examples]
        return Utterances(
            nn.utils.rnn.pad_sequence(frames, batch_first=True),
            torch.tensor(lengths),
            Layout.of(states, [example.seed for example in examples]),
            torch.from_numpy(np.stack(draws, -1)),
        )

    def encode(self, source: Utterances) -> Tensor:
        x = (source.frames - self.mean) / self.deviation
        lengths = source.lengths
        if self.training and self.spec_augment:
            mels = torch.full_like(lengths, MELS)
            times = _outside_spans(
                source.draws[0], lengths, _MOST_TIME_MASKED * lengths, x.shape[1]
            )
            bands = _outside_spans(source.draws[1], mels, _MOST_MELS_MASKED, MELS)
            x = x * times[:, :, None] * bands[:, None]
        x = x[:, None]
        for halving in (self.first_halving, self.second_halving):
            # Beyond its end an utterance is zero, whether it is padded or the longest.
            real = torch.arange(x.shape[2], device=x.device) < lengths[:, None]
            x = (x * real[:, None, :, None]).contiguous(memory_format=torch.channels_last)
            x = halving(x).relu_()
            lengths = (lengths + 1) // 2
        vectors = self.projection(source.layout.unpad(x.permute(0, 2, 3, 1).flatten(2)))
        x, rotation = self.place(vectors, source.layout.positions)
        return self.encoder(self.dropout(x, source.layout), source.layout, rotation)

    def ctc_log_probs(self, states: Tensor, layout: Layout) -> Tensor:
        """`[utterances, longest, vocabulary]`"""
        return layout.pad(self.ctc(states).log_softmax(1, dtype=torch.float32))

    def _passes(self, source: Utterances, target: Packed, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the decoder's states and the summed CTC loss."""
        memory = self.encode(source)
        frames = source.layout
        tokens = target.layout
        ctc = F.ctc_loss(
            self.ctc_log_probs(memory, frames).transpose(0, 1),
            tokens.pad(labels),
            frames.lengths,
            tokens.lengths - 1,
            blank=self.blank_id,
            reduction="sum",
            zero_infinity=True,  # evaluation keeps audio that is too short for its text
        )
        return self.decode(target, (memory, frames)), ctc

    def _weighted(self, cross_entropy: Tensor, ctc: Tensor) -> dict[str, Tensor]:
        return {
            "cross_entropy": (1 - self.ctc_weight) * cross_entropy,
            "ctc": self.ctc_weight * ctc,
        }

    def loss(
        self, source: Utterances, target: Packed, labels: Tensor, smoothing: float
    ) -> dict[str, Tensor]:
        states, ctc = self._passes(source, target, labels)
        return self._weighted(
            linear_cross_entropy(states, self.output_weight(), labels, smoothing), ctc
        )

    def validation_sums(
        self, source: Utterances, target: Packed, labels: Tensor
    ) -> dict[str, Tensor]:
        states, ctc = self._passes(source, target, labels)
        sums = scored_sums(log_prob_chunks(states, self.output_weight()), labels)
        return sums | self._weighted(sums["cross_entropy"], ctc)

    def start(self, source: Utterances) -> Stepper:
        memory = self.encode(source)
        layout = source.layout
        decoder = CachedDecoder(self.decode, self.output_weight(), (memory, layout))
        if not self.ctc_weight:
            return decoder
        log_probs = self.ctc_log_probs(memory, layout)
        return WithCTC(decoder, log_probs, layout.mask, blank=self.blank_id, end=self.eos_id)


def _levelled(example: Example) -> np.ndarray:
    """Without its own mean, an utterance is the same at any volume and through any microphone."""
    frames = example.ids[AUDIO]
    return frames - frames.mean(0) if len(frames) else np.zeros((1, MELS), np.float32)


def _outside_spans(draws: Tensor, lengths: Tensor, widest: Tensor | float, size: int) -> Tensor:
    """`[utterances, size]`: false in some random spans."""
    width, place = draws
    width = width * widest
    offsets = torch.arange(size, device=lengths.device) - (place * (lengths - width))[:, :, None]
    return ((offsets < 0) | (offsets >= width[:, :, None])).all(0)
