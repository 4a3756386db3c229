"""Run a decoder from transformers on sequences that lie end to end, without padding.

Only attention looks at other tokens, and transformers lets a function of ours take its place.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from seqtrain.nn.attention import attend
from seqtrain.nn.packed import Layout, Packed
from seqtrain.vocab.hub import transformers_package

# Those that are tested. Others may mix tokens elsewhere, or add to attention's scores.
FAMILIES = (
    "llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "gemma3_text", "olmo2", "phi3",
    "smollm3", "granite",
)  # fmt: skip
_NAME = "seqtrain_packed"


def enable_packing(network: Any) -> float:
    """Return the longest sequence that can be packed, which is 0 for a network that cannot be."""
    config = network.config
    rates = [module.p for module in network.modules() if isinstance(module, nn.Dropout)]
    # Keyed dropout goes by the places in a padded batch.
    has_dropout = any([*rates, getattr(config, "attention_dropout", 0)])
    if config.model_type not in FAMILIES or has_dropout or config._attn_implementation != "sdpa":
        return 0
    package = transformers_package()
    package.AttentionInterface.register(_NAME, _attention)
    package.AttentionMaskInterface.register(_NAME, package.AttentionMaskInterface()["sdpa"])
    config._attn_implementation = _NAME
    return getattr(config, "sliding_window", None) or math.inf


def packed_inputs(text: Packed) -> dict[str, Any]:
    return {
        "input_ids": text.ids[None],
        "position_ids": text.layout.positions[None],
        "attention_mask": text.ids.new_ones(1, 1, 1, 1, dtype=torch.bool),  # so that none is made
        "packed_layout": text.layout,
    }


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    packed_layout: Layout | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """`[1, heads, tokens, head_dim]` in, and `[1, tokens, heads, head_dim]` out."""
    if packed_layout is None:
        from transformers.integrations.sdpa_attention import sdpa_attention_forward

        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    _, heads, _, head_dim = query.shape
    if (scale := options.get("scaling")) not in (None, head_dim**-0.5):
        query = query * (scale * head_dim**0.5)
    q, k, v = (x[0].transpose(0, 1).to(value.dtype) for x in (query, key, value))
    k, v = (x.repeat_interleave(heads // x.shape[1], 1) for x in (k, v))
    mixed = attend(q, k, v, packed_layout, packed_layout, causal=True)
    return mixed.unflatten(1, (heads, -1))[None], None
