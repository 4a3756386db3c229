"""Choose a model for a text whose language the request does not name."""

from collections.abc import Sequence
from dataclasses import dataclass

from seqtrain.server.refusals import Refusal
from seqtrain.server.served import Served
from seqtrain.text.identification import percentages

_SURE = 90


@dataclass(frozen=True)
class Detection:
    """`model` is the likeliest to read the text, even where it is sure that none does."""

    model: Served
    language: str
    confidence: float
    is_read: bool = True


def detect(models: Sequence[Served], text: str) -> Detection:
    ranked = percentages(text)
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
