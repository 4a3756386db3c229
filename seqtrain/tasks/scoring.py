"""Score the outputs of a split against its references, by the metrics that a run has chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from seqtrain.data.corpus import TAG
from seqtrain.data.strings import Fields
from seqtrain.tasks.metrics import Metric, Metrics, Statistics, Summed
from seqtrain.text.output import Output


@dataclass(frozen=True)
class Scorer:
    metrics: Sequence[Metric]
    merges_references: bool = False  # whether examples with one source are alternatives

    def references(self, texts: Sequence[Fields]) -> dict[int, list[str]]:
        """Map the examples that are scored to their references. Blank ones yield to others."""
        groups: dict[object, tuple[int, list[str]]] = {}
        for index, fields in enumerate(texts):
            given, targets = split_texts(fields)
            key = tuple(given.items()) if self.merges_references else index
            groups.setdefault(key, (index, []))[1].extend(targets)
        return {
            index: [target for target in targets if target.strip()] or targets[:1]
            for index, targets in groups.values()
        }

    def scores(self, outputs: Sequence[Output], texts: Sequence[Fields]) -> Metrics:
        if not self.metrics:
            return {}
        references = self.references(texts)
        sources = [_source_of(texts[index]) for index in references]
        written = [outputs[index].text for index in references]
        scores: Metrics = {}
        for metric in self.metrics:
            result = metric.function(sources, written, list(references.values()))
            scores |= result if isinstance(result, Mapping) else {metric.name: float(result)}
        return scores

    def statistics(
        self, outputs: Sequence[Output], texts: Sequence[Fields]
    ) -> dict[str, Statistics]:
        """Those of the metrics that come from sums over the examples."""
        summed = [metric.function for metric in self.metrics if isinstance(metric.function, Summed)]
        references = self.references(texts) if summed else {}
        written = [outputs[index].text for index in references]
        return {each.name: each.statistics(written, list(references.values())) for each in summed}


def split_texts(texts: Fields) -> tuple[dict[str, str], list[str]]:
    """Return all that the model is given, and the references: `target`, `target 2` and so on."""
    given = {name: text for name, text in texts.items() if name.partition(" ")[0] != "target"}
    return given, [text for name, text in texts.items() if name not in given]


def _source_of(texts: Fields) -> str | dict[str, str]:
    given = {name: text for name, text in split_texts(texts)[0].items() if name != TAG}
    return given if len(given) > 1 else next(iter(given.values()))
