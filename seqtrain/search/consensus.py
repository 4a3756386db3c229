"""Choose among candidate outputs by minimum Bayes risk."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from seqtrain.data.ragged import Array

_ORDERS, _BETA = 6, 2  # those of sacreBLEU's chrF
_COLUMNS_AT_A_TIME = 4096


def by_consensus(candidates: Sequence[str]) -> list[int]:
    """Order candidates by their mean chrF against all the candidates."""
    times = Counter(candidates)
    utilities = pairwise_chrf(list(times)) @ np.array(list(times.values()))
    utility = dict(zip(times, utilities.round(8), strict=True))
    return sorted(range(len(candidates)), key=lambda number: -utility[candidates[number]])


def pairwise_chrf(texts: Sequence[str]) -> Array:
    """`[hypothesis, reference]`. Each text's n-grams are counted once, not once for each pair."""
    characters = ["".join(text.split()) for text in texts]
    precision, orders = np.zeros((2, len(texts), len(texts)))
    for order in range(1, _ORDERS + 1):
        matches = _matches(characters, order)
        sizes = matches.diagonal()
        precision += matches / sizes.clip(min=1)[:, None]
        orders += np.outer(sizes > 0, sizes > 0)
    precision /= orders.clip(min=1)
    recall = precision.T
    weighted = (_BETA**2 * precision + recall).clip(min=1e-30)
    return np.asarray(100 * (1 + _BETA**2) * precision * recall / weighted)


def _matches(texts: Sequence[str], order: int) -> Array:
    """How many n-grams each pair shares.

    The k-th occurrence of an n-gram is a feature of its own, which turns the sum of the smaller
    counts into a matrix product.
    """
    holders = defaultdict(list)
    for number, text in enumerate(texts):
        seen: Counter[str] = Counter()
        for start in range(len(text) - order + 1):
            gram = text[start : start + order]
            seen[gram] += 1
            holders[gram, seen[gram]].append(number)
    shared = [numbers for numbers in holders.values() if len(numbers) > 1]
    matches = np.zeros((len(texts), len(texts)))
    for start in range(0, len(shared), _COLUMNS_AT_A_TIME):
        features = shared[start : start + _COLUMNS_AT_A_TIME]
        holds = np.zeros((len(features), len(texts)), np.float32)
        for row, numbers in zip(holds, features, strict=True):
            row[numbers] = 1
        matches += holds.T @ holds
    np.fill_diagonal(matches, [max(0, len(text) - order + 1) for text in texts])
    return matches
