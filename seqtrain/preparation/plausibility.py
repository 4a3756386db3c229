"""Ask a model whether the target of a pair is a translation of its source.

A low probability alone would also drop the pairs with rare words, which teach most. So each target
is scored twice: after its own source, and after another of about that length. The first should take
away a good share of the surprise that the second leaves.
"""

import bisect
from collections.abc import Sequence

import numpy as np

from seqtrain.data.ragged import Array
from seqtrain.errors import UserError
from seqtrain.inference.runner import Runner
from seqtrain.preparation.noise import Pair

_LEAST_SHARE = 0.5  # of the corpus's median
_LEAST_MEDIAN = 0.15


class Plausibility:
    """The sample gives the other sources, and shows what is usual."""

    def __init__(self, runner: Runner, sample: Sequence[Pair]) -> None:
        if not (runner.searches and runner.config.fields("evaluate").is_text_pair):
            raise UserError("--score-with needs a model that turns one text into another.")
        self._runner = runner.with_values({"decode.too_long": "truncate"})
        self._sources = sorted({source for source, _ in sample}, key=lambda s: (len(s), s))
        if len(self._sources) < 2:
            raise UserError("--score-with needs pairs with at least two different sources.")
        median = float(np.median(self._explained(sample)))
        if median < _LEAST_MEDIAN:
            raise UserError(
                "--score-with: this model finds most targets hardly likelier after their own "
                "source than after any other. Check that it translates in this direction, or "
                "train it for longer."
            )
        self._least = _LEAST_SHARE * median

    def are_implausible(self, pairs: Sequence[Pair]) -> list[bool]:
        return (self._explained(pairs) < self._least).tolist() if pairs else []

    def _explained(self, pairs: Sequence[Pair]) -> Array:
        mismatched = [(self._other(source), target) for source, target in pairs]
        return 1 - self._surprises(pairs) / self._surprises(mismatched).clip(min=1e-6)

    def _other(self, source: str) -> str:
        place = min(bisect.bisect(self._sources, len(source), key=len), len(self._sources) - 1)
        return self._sources[place - 1 if self._sources[place] == source else place]

    def _surprises(self, pairs: Sequence[Pair]) -> Array:
        inputs = self._runner.inputs
        examples = inputs.examples([{inputs.fields[0]: s, "target": t} for s, t in pairs])
        return -np.array([sums[0] for sums in self._runner.token_sums(examples)])
