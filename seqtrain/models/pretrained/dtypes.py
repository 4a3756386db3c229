"""The types of a published network's weights, and of the numbers that pass through them."""

from typing import Any

import torch
from torch import Tensor, nn

from seqtrain.nn.linear import Linear
from seqtrain.nn.loss import in_computing_type


def plan_dtypes(model: nn.Module, frozen_dtype: torch.dtype) -> dict[str, torch.dtype]:
    """Return each weight's type. All is float32, but for the frozen matrices of known layers.

    Those compute in the run's precision whatever they are stored in, so any device can take over.
    """
    narrowed: set[int] = set()
    for module in model.modules():
        matrices = [weight for weight in module.parameters(recurse=False) if weight.ndim > 1]
        is_experts = "Experts" in type(module).__name__ and matrices
        if is_experts:
            module.register_forward_pre_hook(_cast_weights)
            module.register_forward_hook(_drop_casts, always_call=True)
        if is_experts or isinstance(module, Linear | nn.Embedding):
            narrowed |= {id(weight) for weight in matrices if not weight.requires_grad}
        if isinstance(module, nn.Embedding) and frozen_dtype != torch.float32:
            module.register_forward_hook(_widened)
    return {
        name: frozen_dtype if id(weight) in narrowed else torch.float32
        for name, weight in model.named_parameters()
        if weight.is_floating_point()
    }


def _cast_weights(experts: nn.Module, _: Any) -> None:
    """Their grouped product ignores autocast, and goes by the type of the weights."""
    for name, _shard in experts.named_parameters(recurse=False):
        vars(experts)[name] = in_computing_type(getattr(experts, name))


def _drop_casts(experts: nn.Module, *_: Any) -> None:
    for name, _shard in experts.named_parameters(recurse=False):
        vars(experts).pop(name, None)


def _widened(_table: nn.Module, _ids: Any, vectors: Tensor) -> Tensor:
    return vectors.float()
