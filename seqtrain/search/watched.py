"""Let someone follow a search as it goes, and end it for a sentence that is no longer wanted."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from seqtrain.data.example import Watcher
from seqtrain.data.ragged import Array
from seqtrain.search.constraints import Constraints


class WatchedConstraints(Constraints):
    def __init__(self, watchers: Sequence[Watcher | None], *arguments: Any, **keys: Any) -> None:
        super().__init__(*arguments, **keys)
        self._watchers = watchers

    def apply(self, log_probs: Tensor, history: Array, sentences: Array) -> Tensor:
        for sentence, hypotheses in zip(sentences.tolist(), history, strict=True):
            watcher = self._watchers[sentence]
            if watcher and not watcher(hypotheses[0]):
                self.max_lengths[sentence] = history.shape[2]  # which forces EOS
        return super().apply(log_probs, history, sentences)
