"""The `parallel.*` keys."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from seqtrain.keys import Auto, Section, key

if TYPE_CHECKING:
    from seqtrain.distributed.group import Parallel
    from seqtrain.distributed.replicas import Replica
    from seqtrain.tasks.task import Task


@dataclass
class ParallelConfig(Section):
    kind: str = key("ddp", "")
    devices: int | Auto = key("auto", "Processes to start; `auto`: every GPU, or one CPU.", least=1)
    device: Literal["auto", "cpu", "cuda"] = key("auto", "`auto`: CUDA if there is a GPU.")
    precision: Literal["auto", "float32", "bfloat16", "float16"] = key(
        "auto",
        "`auto`: float32 on a CPU; on a GPU bfloat16, or else float16 if the model allows.",
    )
    activation_checkpointing: bool = key(False, "Recompute each layer to save memory.")
    compile: bool = key(False, "Run the layers through `torch.compile`.")
    max_restarts: int = key(3, "How often to restart after a rank dies or stalls.", least=0)
    timeout_minutes: float = key(30.0, "How long a rank waits for the others.", above=0)

    def build(self, task: "Task", parallel: "Parallel") -> "Replica":
        """Put the task on this rank's device, starting from rank 0's weights."""
        from seqtrain.distributed.data_parallel import DataParallel
        from seqtrain.distributed.fsdp import FullySharded
        from seqtrain.nn.weights import named_weights

        parallel.adopt_main(list(named_weights(task).values()))
        if self.kind == "fsdp" and parallel.world_size > 1:
            return FullySharded(task, parallel)
        return DataParallel(task, parallel)
