"""A user's model and task that fail on request, plugged in through `_target_`."""

import json
import os
import time
from pathlib import Path

import torch

import seqtrain
from seqtrain.models.transformer import CachedDecoder, Transformer


def _rank():
    return int(os.environ.get("RANK", 0))


def _exhaust_memory(*_):
    torch.empty(1 << 60, dtype=torch.uint8)


class Hungry(Transformer):
    """On one rank, more than `room` target tokens at a time do not fit in memory."""

    def __init__(self, vocabulary, room=10**9, where="forward", rank=0):
        super().__init__(
            vocabulary, dim=16, heads=2, ffn_dim=32, encoder_layers=1, decoder_layers=1, dropout=0.0
        )
        self.room, self.where = room, where if _rank() == rank else None

    def encode(self, source):
        memory = super().encode(source)
        if len(source.ids) > self.room:
            if self.where == ("forward" if self.training else "validation"):
                _exhaust_memory()
            if self.where == "backward" and self.training:
                memory.register_hook(_exhaust_memory)
        return memory


class Flat(seqtrain.EncoderDecoder):
    """A model without layers."""

    def __init__(self, vocabulary):
        super().__init__()
        self.table = torch.nn.Embedding(len(vocabulary["target"]), 4)

    def forward(self, source, target):
        return self.table(target.ids)

    def output_weight(self):
        return self.table.weight


class SeesAhead(Flat):
    """Each state has a share of the next token, as without a causal mask."""

    def forward(self, source, target):
        return self.table(target.ids) + self.table(target.ids.roll(-1))


class StaleStepper(Hungry):
    """Its cached decoding leaves out what `forward` does."""

    def forward(self, source, target):
        return 3 * super().forward(source, target).tanh()

    def start(self, source):
        memory = self.encode(source), source.layout
        return CachedDecoder(self.decode, self.output_weight(), memory)


class WithoutStepper(StaleStepper):
    start = seqtrain.EncoderDecoder.start


class Overflowing(Hungry):
    """Its activations pass 65,504, as those of Flan-T5 do."""

    def __init__(self, vocabulary):
        super().__init__(vocabulary)

    def encode(self, source):
        memory = super().encode(source)
        identity = torch.eye(memory.shape[1], device=memory.device)
        return torch.nn.functional.linear(memory * 1e6, identity) / 1e6


class Buggy(seqtrain.Seq2Seq):
    """On the last rank, its second update raises an error."""

    passes = 0

    def backward(self, update):
        self.passes += 1
        if self.passes == 3 and _rank() == int(os.environ.get("WORLD_SIZE", 1)) - 1:
            raise KeyError("a mistake of mine")
        return super().backward(update)


class Scripted(seqtrain.Seq2Seq):
    """Counts its backward passes from 1, leaving out the trial before update 1."""

    lower_is_better = frozenset({"scripted"})

    def __init__(
        self, model, vocabulary, decoding, poison=(), scores=(), rank=0, nap=0, nan=(), drift=None
    ):
        super().__init__(model, vocabulary, decoding)
        self.poison, self.scores, self.nap = poison, scores, nap
        self.nan, self.drift = nan, drift
        self.update, self.chosen = -1, _rank() == rank

    def backward(self, update):
        self.update += 1
        if self.chosen and self.update == self.drift:
            self.model.output_weight().data += 0.01
        return super().backward(update)

    def forward(self, batch):
        terms = super().forward(batch)
        if self.chosen and self.update in self.poison:
            # The loss stays finite. Only its gradient does not.
            terms["cross_entropy"].register_hook(lambda gradient: gradient * torch.nan)
        if self.chosen and self.update in self.nan:
            terms["cross_entropy"] = terms["cross_entropy"] * torch.nan
        return terms

    def metrics(self, sums, outputs, texts):
        if self.chosen:
            time.sleep(self.nap)
        scripted = {"scripted": self.scores[max(0, self.update - 1)]} if self.scores else {}
        return {**super().metrics(sums, outputs, texts), **scripted}


class NotesItsGpu(seqtrain.Seq2Seq):
    """Writes which GPU it has had, from when and until when."""

    since = None

    def backward(self, update):
        self.since = self.since or time.time()
        use = [os.environ["CUDA_VISIBLE_DEVICES"], self.since, time.time()]
        Path(f"gpu-{os.getpid()}.json").write_text(json.dumps(use))
        return super().backward(update)
