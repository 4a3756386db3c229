"""What the task of writing text answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from seqtrain.data.example import Example


@dataclass(frozen=True)
class Output:
    """One text that a search has found.

    Attributes:
        capped: Whether it has reached the length cap.
        score: Its score in the search.
        counts: What the steps around the search have to report, such as `forced`.
        segments: If there were such steps, each source and output as the model has seen them.
    """

    text: str
    capped: bool = False
    score: float = field(default=0.0, compare=False)
    counts: Mapping[str, int] = field(default_factory=dict, compare=False)
    segments: Sequence[tuple[Example, str]] = field(default=(), compare=False)

    def __str__(self) -> str:
        return self.text
