"""Choose the settings that were left at `auto`, from the size of the corpus."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqtrain.config.fields import DEFAULT_FRAMES
from seqtrain.config.schema import Config, PretrainedConfig, TransformerConfig
from seqtrain.config.stored import Stored
from seqtrain.config.tree import flatten, put, to_config, to_tree
from seqtrain.data.alignment import lopsided
from seqtrain.data.corpus import Corpus
from seqtrain.data.fields import AUDIO
from seqtrain.data.plan import Plan
from seqtrain.search.decoding import EXTRA_LENGTH

_UNLIMITED_SYMBOLS = {"char": 20_000, "word": 50_000}
_SHAPE = ("dim", "ffn_dim", "encoder_layers", "decoder_layers")


@dataclass(frozen=True)
class _Size:
    tokens: float  # suits up to this many target tokens
    dim: int
    ffn_dim: int
    encoder_layers: int
    decoder_layers: int
    batch_tokens: int
    dropout: float
    epochs: int

    @property
    def flops_per_token(self) -> float:
        layers = self.encoder_layers + self.decoder_layers
        matrices = layers * (4 * self.dim + 2 * self.ffn_dim) + self.decoder_layers * 4 * self.dim
        return 6 * self.dim * (matrices + 40 * self.dim)


_SIZES = (
    _Size(1e5, 96, 256, 3, 2, 1024, 0.2, 60),
    _Size(2e6, 128, 384, 4, 2, 2048, 0.15, 24),
    _Size(2e7, 256, 1024, 6, 3, 8192, 0.1, 20),
    _Size(5e8, 512, 2048, 6, 6, 25_000, 0.1, 12),
    _Size(math.inf, 1024, 4096, 6, 6, 100_000, 0.1, 4),
)


def resolve_auto(stored: Stored, values: dict[str, Any]) -> Stored:
    """Fill in those of `values` whose keys are `auto`."""
    tree = to_tree(stored.config)
    flat = flatten(tree)
    chosen = [key for key in values if flat.get(key) == "auto"]
    for key in chosen:
        put(tree, key, values[key])
    all_chosen = list(dict.fromkeys([*stored.chosen, *chosen]))
    return replace(stored, config=to_config(tree), chosen=all_chosen)


def for_text(config: Config, characters: int) -> dict[str, Any]:
    """The vocabulary, given how much text there is on both sides."""
    vocab = config.vocab
    pieces = min(32_000, max(500, int(round(2.5 * math.sqrt(characters), -2))))
    return {
        "vocab.size": _UNLIMITED_SYMBOLS.get(vocab.kind, pieces),
        "vocab.shared": vocab.target_kind in (None, vocab.kind) and not vocab.target_size,
    }


def for_corpus(config: Config, corpus: Corpus, flops: float | None) -> dict[str, Any]:
    """The model and its training. `flops` is what a time budget buys, if there is one."""
    tokens = int(corpus.sizes.sum())
    size = next(size for size in _SIZES if tokens <= size.tokens)
    if flops is not None:
        # The largest model that still sees ten tokens for each weight.
        affordable = [s for s in _SIZES if flops / s.flops_per_token > 10 * s.flops_per_token / 6]
        size = min(size, (affordable or _SIZES[:1])[-1], key=lambda s: s.dim)
    train, model = config.train, config.model
    given = {name: n for name in _SHAPE if isinstance(n := getattr(model, name, None), int)}
    shape = replace(size, **given)
    epochs = size.epochs if flops is None else flops / shape.flops_per_token / tokens
    dim = shape.dim
    batch_tokens = min(size.batch_tokens, max(256, tokens // 8))
    muon_lr = 6e-3 * math.sqrt(128 / max(dim, 96))
    few_epochs = epochs < size.epochs / 2
    dropout = min(size.dropout, 0.1 if epochs > 5 else 0.0) if few_epochs else size.dropout
    longest = DEFAULT_FRAMES if AUDIO in config.data.sources else 1024
    values: dict[str, Any] = {
        "model.dim": dim,
        "model.encoder_layers": size.encoder_layers,
        "model.decoder_layers": size.decoder_layers,
        "model.dropout": dropout,
        "batch.tokens": max(batch_tokens, int(16 * np.median(corpus.sizes))),
        "optim.lr": {"muon": muon_lr, "adamw": muon_lr / 3, "sgd": 0.3}[config.optim.kind],
        "train.max_epochs": None if train.max_updates or train.max_minutes else size.epochs,
        "decode.max_input_length": max([longest, *config.data.max_length.values()]),
    }
    if config.decode.max_length_ratio == "auto":
        values["decode.max_length_ratio"] = _length_ratio(corpus)
    if isinstance(model, PretrainedConfig):
        lr = 1e-3 if model.lora_rank else 1e-4
        values["optim.lr"] = 100 * lr if config.optim.kind == "sgd" else lr
        values["train.max_epochs"] = values["train.max_epochs"] and 3
    if isinstance(model, TransformerConfig):
        if isinstance(model.heads, int) and model.dim == "auto":
            values["model.dim"] = dim = math.ceil(dim / (2 * model.heads)) * 2 * model.heads
        wanted = max(4, dim // 64)
        values["model.heads"] = next(n for n in range(wanted, 0, -1) if dim % (2 * n) == 0)
        values["model.ffn_dim"] = size.ffn_dim * dim // size.dim
    return values


def _length_ratio(corpus: Corpus) -> float:
    """How much longer than its source a target gets, among a spread of examples."""
    lengths = [
        (sum(map(len, e.sources)), len(e.ids.get("target", ()))) for e in corpus.spread(5000)
    ]
    sources, targets = np.array(lengths).T
    if not sources.any():  # plain text
        return 4.0
    usual = ~lopsided(sources, targets)
    sources, targets = sources[usual].clip(min=1), targets[usual]
    # The ratio of a very short source says little, since the cap has some tokens to spare.
    needed = np.where(sources < 5, targets - EXTRA_LENGTH, targets) / sources
    ratio = max(np.quantile(needed, 0.995), np.median(targets / sources), 0.01)
    return round(float(ratio), 2)


def planned_updates(config: Config, plan: Plan) -> int | None:
    """About how many updates the run will have, unless only the clock or patience ends it."""
    epochs = config.train.max_epochs
    limits = config.train.max_updates, isinstance(epochs, int) and epochs * len(plan.epoch(1))
    return min((limit for limit in limits if limit), default=None)


def for_plan(config: Config, plan: Plan) -> dict[str, Any]:
    total = planned_updates(config, plan)
    return {
        "train.valid_every": min(5000, max(200, math.ceil(total / 600) * 100)) if total else 1000
    }
