"""Guess the language of a text, for a request that does not name it."""

from collections.abc import Sequence
from dataclasses import dataclass

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from seqtrain.server.refusals import Refusal
from seqtrain.server.served import Served

_ENOUGH = 1000  # characters
_SURE = 90


@dataclass(frozen=True)
class Detection:
    """`model` is the likeliest to read the text, even where it is sure that none does."""

    model: Served
    language: str
    confidence: float
    is_read: bool = True


class Detector:
    def __init__(self) -> None:
        self._identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)

    def rank(self, text: str) -> dict[str, float]:
        """Each language's confidence from 0 to 100, highest first."""
        ranked = self._identifier.rank(text[:_ENOUGH])
        return {language: round(100 * float(probability), 1) for language, probability in ranked}

    def choose(self, models: Sequence[Served], text: str) -> Detection:
        ranked = self.rank(text)
        order = list(ranked)

        def source(model: Served) -> str:
            return (model.languages[0] or order[0]).partition("-")[0]

        sources = set(map(source, models))
        if len(sources) > 1 and (unknown := sorted(sources - {*order})):
            raise Refusal(f"source=auto cannot recognise {unknown[0]}. Name the source's language.")
        model = min(models, key=lambda m: order.index(source(m))) if len(sources) > 1 else models[0]
        if source(model) in order[1:] and ranked[order[0]] >= _SURE:
            return Detection(model, order[0], ranked[order[0]], is_read=False)
        return Detection(model, model.languages[0] or order[0], ranked.get(source(model), 0.0))
