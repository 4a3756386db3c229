"""A task on speech, with a parameter and a loss term of its own."""

import torch

import seqtrain


class WithSpeakingRate(seqtrain.Seq2Seq):
    """Also learns how many tokens a frame of audio is worth."""

    def __init__(self, model, vocabulary, decoding, weight=1.0):
        super().__init__(model, vocabulary, decoding)
        self.weight, self.rate = weight, torch.nn.Parameter(torch.zeros(1))

    def counts(self, examples):
        return {**super().counts(examples), "length": len(examples)}

    def forward(self, batch):
        errors = self.rate * batch.source.lengths / 10 - batch.target.layout.lengths
        return {**super().forward(batch), "length": self.weight * errors.square().sum()}

    def as_line(self, answer):
        return f"{answer} ({self.rate.item():.6f})"
