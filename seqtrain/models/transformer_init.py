"""Starting weights with which a Transformer learns sooner where to look in its source.

With random weights, hundreds of updates pass before cross-attention lines a target up with its
source. Here it starts out mimicking a trained model: queries and keys share one projection, so
a position attends to positions near it, and the values pass through unchanged. Embeddings and
the other branches start small, which keeps them from drowning the positions.
"""

import torch
from torch import nn

from seqtrain.models.transformer import Transformer
from seqtrain.nn.attention import CrossAttention, SelfAttention
from seqtrain.nn.layers import FeedForward

_QUERY_GAIN = 1.4
_EMBEDDING_GAIN = 0.3
_BRANCH_GAIN = 0.2


@torch.no_grad()
def mimetic_init(model: Transformer) -> None:
    for module in model.modules():
        if isinstance(module, CrossAttention):
            keys, values = module.kv.weight.chunk(2)
            keys.copy_(nn.init.normal_(module.q.weight, std=_QUERY_GAIN * model.dim**-0.5))
            nn.init.eye_(values)
            nn.init.eye_(module.out.weight)
        elif isinstance(module, SelfAttention):
            module.out.weight.mul_(_BRANCH_GAIN)
        elif isinstance(module, FeedForward):
            module.down.weight.mul_(_BRANCH_GAIN)
        elif isinstance(module, nn.Embedding):
            module.weight.mul_(_EMBEDDING_GAIN)
