"""Activation checkpointing: keep only each layer's input, and run it again for its gradients."""

from contextlib import nullcontext
from functools import partial

from torch import nn

from seqtrain.nn.dropout import Replay
from seqtrain.nn.weights import blocks


def recompute_activations(model: nn.Module) -> None:
    from torch.utils.checkpoint import checkpoint

    for block in blocks(model):
        block.forward = partial(
            checkpoint,
            block.forward,
            use_reentrant=False,
            context_fn=lambda: (nullcontext(), Replay()),
        )
