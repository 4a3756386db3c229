"""LoRA adapters: new ones, published ones, and merging them into their base."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from seqtrain.errors import UserError, import_extra
from seqtrain.models.pretrained.networks import JOINT
from seqtrain.nn.tensor_files import load_tensors
from seqtrain.vocab import hub

ADAPTER_WEIGHTS = "adapter_model.safetensors"
_KEPT_SETTINGS = (
    "r", "lora_alpha", "target_modules", "exclude_modules", "lora_dropout", "use_rslora",
    "use_dora", "rank_pattern", "alpha_pattern", "layers_to_transform", "layers_pattern",
)  # fmt: skip


def new_settings(rank: int, alpha: float | None, modules: Sequence[str]) -> dict[str, Any]:
    targets = list(modules) or "all-linear"
    return {"r": rank, "lora_alpha": alpha or 2 * rank, "target_modules": targets}


def with_lora(base: Any, settings: Mapping[str, Any], has_new_tokens: bool) -> Any:
    """Freeze all but the adapters, and any parts that are new."""
    peft = import_extra("peft", "model.lora_rank", "hf")
    config = peft.LoraConfig(
        **{name: settings[name] for name in _KEPT_SETTINGS if name in settings},
        fan_in_fan_out=any(type(module).__name__ == "Conv1D" for module in base.modules()),
    )
    tables = filter(None, [base.get_input_embeddings(), base.get_output_embeddings()])
    new = [table.weight for table in tables if has_new_tokens]
    if base.config.model_type == "encoder-decoder":
        new += [weight for name, weight in base.named_parameters() if JOINT.search(name)]
    try:
        with warnings.catch_warnings(action="ignore"):  # a joined model has both kinds of matrix
            adapted = peft.LoraModel(base, config, "default")
    except ValueError as error:
        raise UserError(f"model.lora_modules: {str(error).splitlines()[0]}") from None
    for weight in new:
        weight.requires_grad_(True)
    return adapted


def adapter_weights(adapted: nn.Module) -> dict[str, Tensor]:
    """By the names that PEFT stores them under."""
    return {
        f"base_model.{name.replace('.default', '')}".replace("_vector.weight", "_vector"): tensor
        for name, tensor in adapted.named_parameters()
        if ".lora_" in name
    }


def load_adapter(adapted: nn.Module, name: str) -> None:
    with hub.loading(name, "model.name"):
        path = hub.find_file(name, ADAPTER_WEIGHTS)
    if not path:
        raise UserError(f"model.name: {name} has no {ADAPTER_WEIGHTS}. Save it again with PEFT.")
    stored = load_tensors(Path(path))
    weights = adapter_weights(adapted)
    if others := sorted(stored.keys() ^ weights.keys()):
        raise UserError(
            f"model.name: {name} holds more or less than plain LoRA adapters, such as {others[0]}. "
            "Merge it into its base with PEFT, and give that folder."
        )
    for key, weight in weights.items():
        weight.data = stored[key]


def is_adapted(network: Any) -> bool:
    return hasattr(network, "merge_and_unload")


def merged(network: Any) -> Any:
    """The plain transformers network, with any adapters added into its weights."""
    if not is_adapted(network):
        return network
    owners = Counter(id(weight) for _, weight in network.named_parameters(remove_duplicate=False))
    bases = [module.base_layer for module in network.modules() if hasattr(module, "base_layer")]
    if tied := [layer for layer in bases if owners[id(layer.weight)] > 1]:
        for layer in tied:  # an adapter of the output layer must not change the embeddings
            layer.weight = nn.Parameter(layer.weight.detach().clone())
        network.config.tie_word_embeddings = False
    with warnings.catch_warnings(action="ignore"):
        return network.merge_and_unload()
