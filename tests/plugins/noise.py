"""Plug-ins that draw random numbers."""

import random

import numpy as np
import torch

import seqtrain


class Joined:
    """A transform that puts another example after this one."""

    def __init__(self, rate):
        self.rate = rate

    def __call__(self, texts, random, draw):
        if random.random() >= self.rate:
            return texts
        other = draw()
        return {name: f"{text} {other[name]}" for name, text in texts.items()}


class WordDropout(seqtrain.Seq2Seq):
    def collate(self, examples):
        batch = super().collate(examples)
        if self.training:
            noise = torch.rand(len(batch.source.ids)) + np.random.rand() + random.random()
            batch.source.ids[noise % 1 < 0.3] = 0
        return batch


class FromNumPy(seqtrain.EncoderDecoder):
    """Each process starts from other weights."""

    def __init__(self, vocabulary):
        super().__init__()
        values = np.random.default_rng().normal(size=(len(vocabulary["target"]), 4))
        self.table = torch.nn.Parameter(torch.tensor(values, dtype=torch.float32))

    def forward(self, source, target):
        return self.table[target.ids]

    def output_weight(self):
        return self.table
