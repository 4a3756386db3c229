"""Activation checkpointing: keep only each layer's input, and run it again for its gradients."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from seqtrain.nn.dropout import Replay


def recomputed(forward: Callable[..., Any]) -> Callable[..., Any]:
    from torch.utils.checkpoint import checkpoint

    return partial(
        checkpoint, forward, use_reentrant=False, context_fn=lambda: (nullcontext(), Replay())
    )
