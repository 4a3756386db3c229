"""The scores of a split, with the outputs and texts that they come from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from seqtrain.data.strings import Fields
from seqtrain.tasks.metrics import Metrics
from seqtrain.text.output import is_finite

OutputMetrics = Callable[[Sequence[Any], Sequence[Fields]], Metrics]


@dataclass(frozen=True)
class Evaluation:
    metrics: Metrics
    outputs: list[Any]
    texts: list[Fields]

    @property
    def is_finite(self) -> bool:
        return is_finite([self.metrics["loss"], self.outputs])


def by_part(
    score: OutputMetrics, names: list[str], outputs: list[Any], texts: list[Fields]
) -> Metrics:
    """The scores of each corpus in a mixture, under keys such as `german/bleu`."""
    metrics: Metrics = {}
    for name in dict.fromkeys(names):
        rows = [row for row, owner in enumerate(names) if owner == name]
        scores = score([outputs[n] for n in rows], [texts[n] for n in rows])
        metrics |= {f"{name}/{key}": v for key, v in scores.items() if not isinstance(v, str)}
    return metrics
