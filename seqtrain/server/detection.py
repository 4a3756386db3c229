"""Guess the language of a text, for a request that does not name it."""

from collections.abc import Sequence

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from seqtrain.server.refusals import Refusal
from seqtrain.server.served import Served

_ENOUGH = 1000  # characters


class Detector:
    def __init__(self) -> None:
        self._identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)

    def rank(self, text: str) -> dict[str, float]:
        """Each language's confidence from 0 to 100, highest first."""
        ranked = self._identifier.rank(text[:_ENOUGH])
        return {language: round(100 * float(probability), 1) for language, probability in ranked}

    def choose(self, models: Sequence[Served], text: str) -> tuple[Served, dict[str, object]]:
        """The model that most likely reads the text, and LibreTranslate's `detectedLanguage`."""
        ranked = self.rank(text)
        order = list(ranked)

        def source(model: Served) -> str:
            return (model.languages[0] or order[0]).partition("-")[0]

        sources = set(map(source, models))
        if len(sources) > 1 and (unknown := sorted(sources - {*order})):
            raise Refusal(f"source=auto cannot recognise {unknown[0]}. Name the source's language.")
        model = min(models, key=lambda m: order.index(source(m))) if len(sources) > 1 else models[0]
        language = model.languages[0] or order[0]
        return model, {"confidence": ranked.get(source(model), 0.0), "language": language}
