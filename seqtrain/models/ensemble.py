"""Several models with one vocabulary, acting as one by averaging their probabilities."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from seqtrain.data.example import Example, thread_safe
from seqtrain.models.encoder_decoder import EncoderDecoder
from seqtrain.nn.packed import Packed
from seqtrain.search.stepper import Stepper


def _average(log_probs: Iterable[Tensor]) -> Tensor:
    stacked = torch.stack(list(log_probs))
    return stacked.logsumexp(0) - math.log(len(stacked))


class Ensemble(EncoderDecoder):
    def __init__(self, members: Sequence[EncoderDecoder]) -> None:
        super().__init__()
        self.members = members
        self._registered = nn.ModuleList(members)

    @thread_safe
    def read(self, examples: Sequence[Example], eos_id: int) -> Any:
        return [member.read(examples, eos_id) for member in self.members]

    def log_probs(self, source: Any, target: Packed) -> Iterator[Tensor]:
        chunks = [m.log_probs(own, target) for m, own in zip(self.members, source, strict=True)]
        return map(_average, zip(*chunks, strict=True))

    def start(self, source: Any) -> Stepper:
        return _Together([m.start(own) for m, own in zip(self.members, source, strict=True)])


class _Together:
    def __init__(self, steppers: list[Stepper]) -> None:
        self.steppers = steppers

    def step(self, tokens: Tensor) -> Tensor:
        return _average(stepper.step(tokens) for stepper in self.steppers)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        for stepper in self.steppers:
            stepper.reorder(rows, sentences)
