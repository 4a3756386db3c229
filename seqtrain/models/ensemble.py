"""Several models with one vocabulary, acting as one by averaging their probabilities."""

import math
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn

from seqtrain.models.encoder_decoder import EncoderDecoder
from seqtrain.nn.packed import Packed
from seqtrain.search.stepper import Stepper


def _average(log_probs: Iterable[Tensor]) -> Tensor:
    stacked = torch.stack(list(log_probs))
    return stacked.logsumexp(0) - math.log(len(stacked))


class Ensemble(EncoderDecoder):
    def __init__(self, members: Sequence[EncoderDecoder]) -> None:
        super().__init__()
        self.members, self._registered = members, nn.ModuleList(members)

    def log_probs(self, source: Packed, target: Packed) -> Iterator[Tensor]:
        chunks = [member.log_probs(source, target) for member in self.members]
        return map(_average, zip(*chunks, strict=True))

    def start(self, source: Packed) -> Stepper:
        return _Together([member.start(source) for member in self.members])


class _Together:
    def __init__(self, steppers: list[Stepper]) -> None:
        self.steppers = steppers

    def step(self, tokens: Tensor) -> Tensor:
        return _average(stepper.step(tokens) for stepper in self.steppers)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        for stepper in self.steppers:
            stepper.reorder(rows, sentences)
