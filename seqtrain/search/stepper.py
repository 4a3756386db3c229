"""All that a search needs to know of a decoder."""

from typing import Protocol

from torch import Tensor


class Stepper(Protocol):
    """A decoder's state for some sentences, each with the same number of hypotheses.

    A model's `start` makes one, with one empty hypothesis a sentence.
    """

    def step(self, tokens: Tensor) -> Tensor:
        """Append `[sentences, width]` tokens. Return `[sentences, width, vocabulary]` log-probs."""

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        """Go on with these rows of the flattened hypotheses.

        `sentences` lists those that remain, or is None if all do.
        """
