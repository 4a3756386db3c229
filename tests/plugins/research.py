"""Parts, models, optimizers, schedules, tokenizers and callbacks as a researcher writes them."""

import time

import torch
import torch.nn.functional as F
from torch import nn

import seqtrain
from seqtrain.nn.layers import DecoderLayer


class Same(seqtrain.Transformer):
    pass


class Gated(seqtrain.Transformer):
    def __init__(self, vocabulary, **keys):
        super().__init__(vocabulary, **keys)
        self.gate = nn.Parameter(torch.ones(self.dim))

    def decode(self, target, *memories):
        return self.gate * super().decode(target, *memories).tanh()


class _TwiceAttending(DecoderLayer):
    def forward(self, x, layout, rotation, *memories):
        x = self.attention_norm(x + self.attention(x, layout, rotation, True))
        return super().forward(x, layout, rotation, *memories)


class ChangedLayers(seqtrain.Transformer):
    def __init__(self, vocabulary, **keys):
        super().__init__(vocabulary, **keys)
        for layer in self.decoder.layers:
            layer.__class__ = _TwiceAttending


class WithBias(seqtrain.Transformer):
    def __init__(self, vocabulary, **keys):
        super().__init__(vocabulary, **keys)
        self.bias = nn.Parameter(torch.zeros(len(vocabulary["target"])))

    def forward(self, source, target):
        return super().forward(source, target) @ self.output_weight().T + self.bias


class FeedForward(nn.Module):
    def __init__(self, dim, ffn_dim, activation=None):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(dim, ffn_dim), activation or nn.Tanh())
        self.down = nn.Linear(ffn_dim, dim)

    def forward(self, x):
        return self.down(self.net(x))


class PlainAttention(nn.Module):
    def forward(self, q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask)


class Alibi(nn.Module):
    def __init__(self, heads):
        super().__init__()
        self.slopes = nn.Parameter(torch.rand(heads))

    def forward(self, q, k, v, mask):
        distance = (torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2])).abs()
        scores = q @ k.mT - self.slopes[:, None, None] * distance.to(q.device)
        return scores.masked_fill(~mask, -torch.inf).softmax(3).to(v.dtype) @ v


class Stock(nn.Module):
    """torch's own layers with their dropout, an output bias, and no mask for the source."""

    def __init__(self, vocabulary, dim=8, dropout=0.1):
        super().__init__()
        self.embedding = nn.Embedding(len(vocabulary["source"]), dim)
        self.body = nn.Transformer(dim, 2, 1, 1, 16, dropout, batch_first=True)
        self.output = nn.Linear(dim, len(vocabulary["target"]))

    def forward(self, source, target):
        return self.logits(source, target, None)

    def logits(self, source, target, padding):
        later = nn.Transformer.generate_square_subsequent_mask(target.shape[1], target.device)
        masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
        vectors = self.embedding(source), self.embedding(target)
        return self.output(self.body(*vectors, tgt_mask=later, **masks))


class Masked(Stock):
    def forward(self, source, target, source_mask):
        return self.logits(source, target, ~source_mask)


class Misshapen(Stock):
    def forward(self, source, target):
        return super().forward(source, target)[:, -1]


class Sign(torch.optim.Optimizer):
    """It rebinds its weights, and its state has a list and a plain number."""

    elementwise = True

    def __init__(self, params, lr=1e-3):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in (p for p in group["params"] if p.grad is not None):
                state = self.state[p]
                state["recent"] = [*state.get("recent", [])[-1:], p.grad.clone()]
                state["steps"] = state.get("steps", 0) + 1
                p.data = p.data - group["lr"] * sum(state["recent"]).tanh() / state["steps"]


def halving(update, progress, every=2):
    return 0.5 ** ((update - 1) // every)


class Pairs:
    def __init__(self, length=2):
        self.length = length

    def tokenize(self, text):
        return [text[n : n + self.length] for n in range(0, len(text), self.length)]

    def detokenize(self, tokens):
        return "".join(tokens)


class Thaw(seqtrain.Callback):
    """It counts its calls, logs a norm, and unfreezes all but a base under adapters."""

    def __init__(self, after=2, stop=None):
        self.after, self.stop = after, stop
        self.updates, self.validations = torch.zeros(1), []

    def on_update(self, run):
        self.updates = self.updates + 1
        run.log("calls", self.updates)
        parameters = dict(run.model.named_parameters())
        run.log("norm", sum(p.square().sum() for p in parameters.values()))
        if int(self.updates) == self.after:
            adapters = [p for name, p in parameters.items() if "lora_" in name]
            for parameter in adapters or parameters.values():
                parameter.requires_grad_(True)
        if run.update == self.stop:
            run.stop()

    def on_validation(self, run, metrics):
        self.validations.append(metrics["loss"])
        run.log("validations", len(self.validations))


class Unfreezing(seqtrain.Seq2Seq):
    def backward(self, update):
        self.model.encoder.requires_grad_(True)
        return super().backward(update)


calls = []


def _wrong(sources, outputs, references):
    return [100.0 * (o not in r) for o, r in zip(outputs, references, strict=True)]


def _counted(name, seconds, summarize):
    def function(sources, outputs, references):
        calls.append(name)
        time.sleep(seconds)
        return summarize(_wrong(sources, outputs, references))

    return seqtrain.Metric(name, False, function)


WRONG = _counted("wrong", 0, lambda scores: sum(scores) / len(scores))
SLOW = _counted("slow", 0.1, lambda scores: sum(scores) / len(scores))
LISTED = _counted("listed", 0, list)
WIDTH = seqtrain.Metric("width", True, lambda s, o, r, candidates: max(map(len, candidates)))


class Dropping(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(dim, dim), nn.Dropout(0.5), nn.Linear(dim, dim))

    def forward(self, x):
        return self.layers(x)


class DroppingAttention(nn.Module):
    def forward(self, q, k, v, mask):
        return nn.functional.scaled_dot_product_attention(q, k, v, mask, 0.5 * self.training)


class Sharing(seqtrain.Transformer):
    def __init__(self, vocabulary, **keys):
        super().__init__(vocabulary, **keys)
        self.decoder.layers[0].ffn = self.encoder.layers[0].ffn
        self.encoder.layers.append(self.encoder.layers[0])


class TwoRates(torch.optim.SGD):
    def __init__(self, params, lr):
        first, *others = params
        super().__init__([{"params": [first], "lr": lr / 100}, {"params": others}], lr)


class Probe(seqtrain.Callback):
    def on_update(self, run):
        run.model.zero_grad()
        run.log("draw", torch.rand(()))


class Cooling(seqtrain.Callback):
    def on_update(self, run):
        run.model.dropout.p = 0.5 / run.update


class Averaging(seqtrain.Callback):
    def __init__(self):
        self.average = nn.Linear(2, 2)
