"""The `parallel.*` keys."""

from dataclasses import dataclass
from typing import Literal

from seqtrain.keys import Auto, key


@dataclass
class ParallelConfig:
    kind: str = key("ddp", "")
    devices: int | Auto = key("auto", "Processes to start; `auto`: every GPU, or one CPU.", least=1)
    device: Literal["auto", "cpu", "cuda"] = key("auto", "`auto`: CUDA if there is a GPU.")
    precision: Literal["auto", "float32", "bfloat16", "float16"] = key(
        "auto", "`auto`: float32 on a CPU; on a GPU bfloat16, or else scaled float16."
    )
    activation_checkpointing: bool = key(False, "Recompute each layer to save memory.")
    compile: bool = key(False, "Run the layers through `torch.compile`.")
    max_restarts: int = key(3, "How often to restart after a rank dies or stalls.", least=0)
    timeout_minutes: float = key(30.0, "How long a rank waits for the others.", above=0)
