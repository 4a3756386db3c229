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

    def own_share(self, gradients: list[Tensor]) -> list[Tensor]:
        """Return those of them that this rank counts, so that all ranks count each number once."""

    def tune(self) -> None:
        """Arrange communication to suit the latest backward pass."""

    def drift(self) -> float:
        """Make all copies of the weights equal, and return by how much they differed."""

    def unsharded(self) -> AbstractContextManager[Task]:
        """Give a task that each rank can use by itself, for as long as it likes."""

    def editable(self) -> AbstractContextManager[Task]:
        """Give it with all its weights, and keep what is done to them and to `requires_grad`."""


def trainable(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]
