"""Give keyed masks to a network that calls torch's dropout on padded batches."""

import math
import types
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from seqtrain.data.ragged import Array
from seqtrain.nn.dropout import dropout, intercepting
from seqtrain.nn.packed import keys_of, mix, signed
from seqtrain.nn.transfer import to_device

# The same code, but for its first lines, which would hand the call back to the mode.
_inside_multi_head_attention = types.FunctionType(
    F.multi_head_attention_forward.__code__,
    vars(F) | {"has_torch_function": lambda _: False},
    argdefs=F.multi_head_attention_forward.__defaults__,
)


def keyed_dropout(seeds: Array, device: torch.device) -> AbstractContextManager[None]:
    """Redirect `F.dropout` and attention's dropout, given the seed of each example of a batch.

    Examples have to run along the first axis and be padded at the end. A row's key then comes from
    its example and its place along the other axes, which no amount of padding changes.
    """
    hashes = torch.from_numpy(mix(signed(seeds)))
    return intercepting(_Interceptor(to_device(hashes, device)))


def keyed_rows(keys: Tensor) -> AbstractContextManager[Any]:
    """The same within one layer, given a key for each row of the first axis."""
    return _Interceptor(keys)


class _Interceptor(TorchFunctionMode):
    def __init__(self, hashes: Tensor) -> None:
        super().__init__()
        self._hashes = hashes  # of each example
        self._keys: dict[torch.Size, Tensor] = {}

    def __torch_function__(
        self, function: Callable[..., Any], kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is F.dropout:
            function = self._dropout
        elif function is F.scaled_dot_product_attention:
            function = self._attention
        elif function is F.multi_head_attention_forward:
            with self:  # torch switches a mode off inside a function, where the dropout is
                return _inside_multi_head_attention(*args, **(kwargs or {}))
        return function(*args, **(kwargs or {}))

    def _keys_for(self, shape: torch.Size) -> Tensor:
        if torch.compiler.is_compiling():
            return self._new_keys(shape)
        if shape not in self._keys:
            self._keys[shape] = self._new_keys(shape)
        return self._keys[shape]

    def _new_keys(self, shape: torch.Size) -> Tensor:
        hashes = self._hashes
        # The first axis may also hold each example's heads or positions.
        for size in (shape[0] // len(hashes), *shape[1:]):
            hashes = mix(hashes[..., None] + torch.arange(size, device=hashes.device))
        return keys_of(hashes).view(shape)

    def _dropout(
        self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor:
        per_example = input.ndim > 1 and len(input) % len(self._hashes) == 0
        if not (training and 0 < p < 1 and per_example):
            return F.dropout(input, p, training, inplace)
        dropped = dropout(input, self._keys_for(input.shape[:-1]), p)
        return input.copy_(dropped) if inplace else dropped

    def _attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        """The fused kernels draw their own masks, so attention with dropout is spelt out."""
        if not dropout_p:
            return F.scaled_dot_product_attention(
                query, key, value, attn_mask, 0.0, is_causal, scale=scale, enable_gqa=enable_gqa
            )
        if enable_gqa:
            repeats = query.shape[-3] // key.shape[-3]
            key = key.repeat_interleave(repeats, -3)
            value = value.repeat_interleave(repeats, -3)
        scores = (query * (scale or 1 / math.sqrt(query.shape[-1])) @ key.mT).float()
        if is_causal:
            attn_mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            scores = scores.masked_fill(~attn_mask, torch.finfo(scores.dtype).min)
        elif attn_mask is not None:
            scores = scores + attn_mask
        return self._dropout(scores.softmax(-1).to(value.dtype), dropout_p) @ value
