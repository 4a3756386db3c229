"""Embeddings that start from the corpus.

A rare piece is seen too seldom to find its place from nothing. So each random vector gets two
further parts, which are alike for pieces with the same neighbours, and for a piece and its
translation. The second works together with `mimetic`, whose cross-attention hands a source's
embedding on to the output layer, where it then favours its translation.

Everything is counted on the host, in an order that no number of threads changes.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import nn

from seqtrain.data.example import Example
from seqtrain.data.ragged import Array

_TRANSLATION = 2.0  # its weight beside the rest
_LONGEST = 100  # tokens in a side
_MOST_LINKS = 6_000_000  # pairs of a source token and a target token
_ROUNDS = 5
_DIAGONAL = 4.0  # how much more a link counts where both tokens are equally far into their texts
_LEAST_PROBABILITY = 0.01

Pair = tuple[Array, Array]


@torch.no_grad()
def start_from_corpus(
    source: nn.Embedding, target: nn.Embedding, examples: Iterable[Example]
) -> None:
    """The tables may be one. The run's seed comes in through their random values."""
    pairs = _short_pairs(examples)
    if not pairs:
        return
    sources, targets = zip(*pairs, strict=True)
    is_shared = source is target
    of_target = _with_neighbours(target, sources + targets if is_shared else targets)
    of_source = of_target if is_shared else _with_neighbours(source, sources)
    translations = _unit(_mixed(*_translations(pairs), of_target, len(of_source)))
    if is_shared:  # a piece moves as far as it belongs to the source's language
        in_sources, in_targets = (_counts(side, len(of_source)) for side in (sources, targets))
        translations *= (in_sources / (in_sources + in_targets).clip(min=1))[:, None]
    target.weight.copy_(torch.from_numpy(of_target))
    source.weight.copy_(torch.from_numpy(_unit(of_source + _TRANSLATION * translations)))


def _short_pairs(examples: Iterable[Example]) -> list[Pair]:
    """As many as fit the budget, from all over the examples."""
    sides = ((example.sources[0], example.ids["target"]) for example in examples)
    pairs = [
        (source.astype(np.int64), target.astype(np.int64))
        for source, target in sides
        if 0 < len(source) <= _LONGEST and 0 < len(target) <= _LONGEST
    ]
    links = sum(len(source) * len(target) for source, target in pairs)
    kept = min(len(pairs), len(pairs) * _MOST_LINKS // max(1, links))
    return [pairs[place] for place in np.linspace(0, len(pairs) - 1, kept, dtype=int)]


def _with_neighbours(table: nn.Embedding, texts: Sequence[Array]) -> Array:
    """Add a random projection of each piece's positive PMI with the pieces before and after it."""
    own = _unit(table.weight.cpu().numpy())
    size, dim = own.shape
    firsts = np.concatenate([text[:-1] for text in texts])
    seconds = np.concatenate([text[1:] for text in texts])
    codes = np.concatenate([firsts * 2 * size + seconds, seconds * 2 * size + size + firsts])
    codes, counts = np.unique(codes, return_counts=True)
    pieces, contexts = np.divmod(codes, 2 * size)
    smoothed = np.bincount(contexts, counts) ** 0.75
    expected = np.bincount(pieces, counts)[pieces] * smoothed[contexts] / max(1, smoothed.sum())
    information = np.log((counts / expected).clip(min=1))
    vectors = np.random.default_rng(0).standard_normal((2 * size, dim), np.float32)
    return _unit(own + _unit(_mixed(pieces, contexts, information, vectors, size)))


def _translations(pairs: Sequence[Pair]) -> tuple[Array, Array, Array]:
    """Source ids, target ids, and the probability of that target: IBM model 1, with a diagonal."""
    size = 1 + max(target.max() for _, target in pairs)
    codes = np.concatenate([(source * size + target[:, None]).ravel() for source, target in pairs])
    priors = np.concatenate([_prior(len(source), len(target)) for source, target in pairs])
    widths = np.concatenate([np.full(len(target), len(source)) for source, target in pairs])
    tokens = np.arange(len(widths)).repeat(widths)  # of the targets, for each link
    codes, kinds = np.unique(codes, return_inverse=True)
    sources, targets = np.divmod(codes, size)
    probabilities = np.ones(len(codes))
    for _ in range(_ROUNDS):
        weights = probabilities[kinds] * priors
        counts = np.bincount(kinds, weights / np.bincount(tokens, weights)[tokens])
        probabilities = counts / (np.bincount(sources, counts)[sources] + 1)
    likely = probabilities >= _LEAST_PROBABILITY
    return sources[likely], targets[likely], probabilities[likely]


def _prior(source_length: int, target_length: int) -> Array:
    in_source, in_target = ((np.arange(n) + 0.5) / n for n in (source_length, target_length))
    return np.exp(-_DIAGONAL * np.abs(in_source - in_target[:, None])).ravel()


def _mixed(rows: Array, columns: Array, weights: Array, vectors: Array, size: int) -> Array:
    """The product of a sparse matrix of `size` rows with the vectors."""
    channels = np.ascontiguousarray(vectors.T)
    return np.stack([np.bincount(rows, weights * each[columns], size) for each in channels], 1)


def _counts(texts: Sequence[Array], size: int) -> Array:
    return np.bincount(np.concatenate(texts), minlength=size)


def _unit(vectors: Array) -> Array:
    return vectors / np.sqrt(np.square(vectors).sum(1, keepdims=True)).clip(min=1e-9)
