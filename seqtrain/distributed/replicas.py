"""What the engine needs of a model that is held on several ranks."""

from contextlib import AbstractContextManager
from typing import Protocol

from torch import Tensor, nn

from seqtrain.tasks.task import Task


class Replica(Protocol):
    """A task on one rank, as a full copy (`DataParallel`) or as a shard (`FullySharded`)."""

    task: Task
    sharded: bool  # if so, ranks run the same number of micro-batches and cannot retry alone

    def begin(self) -> None:
        """Set the gradients to zero."""

    def backward(self, loss: Tensor, last: bool) -> None:
        """Add a micro-batch's gradients. `last` marks this rank's last one of the update."""

    def finish(self) -> list[Tensor]:
        """Complete the sum over ranks, and return this rank's gradient tensors."""

    def tune(self) -> None:
        """Arrange communication to suit the latest backward pass."""

    def drift(self) -> float:
        """Make all copies of the weights equal, and return by how much they differed."""

    def unsharded(self) -> AbstractContextManager[Task]:
        """Give the task with all its weights, for use without other ranks."""

    def editable(self) -> AbstractContextManager[Task]:
        """The same, and keep what is done to its weights and to their `requires_grad`."""


def trainable(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]
