"""One encoded example, as tasks and models get it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from seqtrain.data.fields.field_type import RESERVED
from seqtrain.data.ragged import Array

Function = TypeVar("Function", bound=Callable[..., Any])
# It gets the ids of the leading hypothesis before each step, and says whether to go on.
Watcher = Callable[[Array], bool]


@dataclass(frozen=True)
class Example:
    """An example's encoded fields, and its place in its corpus.

    Attributes:
        index: Its number in its corpus, or among the inputs of a prediction.
        ids: Each field's value by name. A text is its token ids without EOS, a list of texts has
            EOS between them, audio is `[frames, mels]`, and a number is an array of length 1.
    """

    index: int
    ids: Mapping[str, Array]
    spelling: Sequence[str] = ()  # of each source token, if `decode.replace_unk` needs it
    update_seed: int = 0  # of the update that has drawn it; 0 outside training
    label_names: Collection[str] = RESERVED
    text: str | None = None  # its whole source, for the steps around the search and for review
    watcher: Watcher | None = None  # of its search

    @property
    def seed(self) -> int:
        """A number that depends on the run's seed, the update and this example alone."""
        return (self.update_seed + self.index * 0x9E3779B97F4A7C15) % (1 << 62)

    def random(self) -> np.random.Generator:
        """Return a new generator from `seed`. Its draws are the same on any number of devices."""
        return np.random.default_rng(self.seed)

    @property
    def sources(self) -> list[Array]:
        """The values of the input fields, in order."""
        return [values for name, values in self.ids.items() if name not in self.label_names]

    @property
    def size(self) -> int:
        """What it costs in a batch: the longer of all inputs together and its longest label."""
        inputs = labels = 0
        for name, values in self.ids.items():
            length = len(values) + holds_tokens(values)  # tokens get an EOS
            if name in self.label_names:
                labels = max(labels, length)
            else:
                inputs += length
        return max(inputs, labels)


def is_wanted(example: Example) -> bool:
    """Whether anyone still waits for its output."""
    return not example.watcher or example.watcher(np.zeros(0, np.int64))


def holds_tokens(values: Array) -> bool:
    return np.asarray(values).dtype.kind != "f"


def thread_safe(function: Function) -> Function:
    """Mark a `collate` or `read` that may run ahead of training, on another thread.

    It must not draw from a global generator or depend on anything that training changes.
    """
    function.thread_safe = True  # type: ignore[attr-defined]
    return function


def is_thread_safe(function: object) -> bool:
    return hasattr(function, "thread_safe")
