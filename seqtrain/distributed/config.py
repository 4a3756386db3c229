"""The `parallel.*` keys."""

from dataclasses import dataclass
from typing import Literal

from seqtrain.keys import Auto, Section, rules


@dataclass(kw_only=True)
class ParallelConfig(Section):
    kind: str
    devices: int | Auto = rules(least=1)
    device: Literal["auto", "cpu", "cuda"]
    precision: Literal["auto", "float32", "bfloat16", "float16"]
    activation_checkpointing: bool
    compile: bool
    max_restarts: int = rules(least=0)
    timeout_minutes: float = rules(above=0)
