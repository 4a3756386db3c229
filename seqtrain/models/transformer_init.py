"""A Transformer's starting weights.

With random weights, hundreds of updates pass before cross-attention lines a target up with its
source. With `mimetic` it starts out like a trained model: queries and keys share one projection, so
a position attends to positions near it, and the values pass through unchanged. Embeddings and
the other branches start small, which keeps them from drowning the positions.
"""

import torch
from torch import nn

from seqtrain.nn.attention import CrossAttention, SelfAttention
from seqtrain.nn.layers import FeedForward

_QUERY_GAIN = 1.4
_EMBEDDING_GAIN = 0.3
_BRANCH_GAIN = 0.2


@torch.no_grad()
def mimetic_init(model: nn.Module, dim: int) -> None:
    for module in model.modules():
        if isinstance(module, CrossAttention):
            keys, values = module.kv.weight.chunk(2)
            keys.copy_(nn.init.normal_(module.q.weight, std=_QUERY_GAIN * dim**-0.5))
            nn.init.eye_(values)
            nn.init.eye_(module.out.weight)
        elif isinstance(module, SelfAttention):
            module.out.weight.mul_(_BRANCH_GAIN)
        elif isinstance(module, FeedForward):
            module.down.weight.mul_(_BRANCH_GAIN)
        elif isinstance(module, nn.Embedding):
            module.weight.mul_(_EMBEDDING_GAIN)


def xavier_init(model: nn.Module, dim: int) -> None:
    """Glorot's, for each matrix by itself even where several are stored as one."""
    for module in model.modules():
        if isinstance(module, SelfAttention | CrossAttention):
            linears = (child for child in module.children() if isinstance(child, nn.Linear))
            for matrix in (part for linear in linears for part in linear.weight.data.split(dim)):
                nn.init.xavier_uniform_(matrix)
        elif isinstance(module, FeedForward):
            for linear in (module.up, module.down):
                nn.init.xavier_uniform_(linear.weight)
                if linear.bias is not None:
                    nn.init.zeros_(linear.bias)


INITS = {"corpus": mimetic_init, "mimetic": mimetic_init, "xavier": xavier_init}
