"""Guess the language of a text."""

import functools
import statistics
from collections.abc import Iterable

from py3langid.langid import MODEL_FILE, LanguageIdentifier

_ENOUGH = 1000  # characters


@functools.cache
def _identifier(gives_probabilities: bool) -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=gives_probabilities)


def log_likelihoods(text: str) -> dict[str, float]:
    """By the language's code, highest first."""
    return dict(_identifier(False).rank(text[:_ENOUGH]))


def commonest_language(texts: Iterable[str]) -> str:
    return statistics.mode(next(iter(log_likelihoods(text))) for text in texts)


def percentages(text: str) -> dict[str, float]:
    """How likely each language is, highest first."""
    ranked = _identifier(True).rank(text[:_ENOUGH])
    return {language: round(100 * float(probability), 1) for language, probability in ranked}
