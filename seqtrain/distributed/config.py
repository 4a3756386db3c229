"""The `parallel.*` keys."""

from dataclasses import dataclass
from typing import Literal

from seqtrain.errors import UserError
from seqtrain.keys import Auto, Section, rules


@dataclass(kw_only=True)
class ParallelConfig(Section):
    kind: str
    devices: int | Auto = rules(least=1)
    device: Literal["auto", "cpu", "cuda"]
    precision: Literal["auto", "float32", "bfloat16", "float16"]
    activation_checkpointing: bool
    compile: bool | Auto
    cuda_graphs: bool | Auto
    max_restarts: int = rules(least=0)
    timeout_minutes: float = rules(above=0)

    def check(self) -> None:
        if self.cuda_graphs and (self.kind == "fsdp" or self.activation_checkpointing):
            raise UserError(
                "parallel.cuda_graphs records the whole forward pass, so it does not go with "
                "parallel=fsdp or parallel.activation_checkpointing. Leave one of them out."
            )
