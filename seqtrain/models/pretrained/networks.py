"""Make a transformers network, with its published weights or as a shell for stored ones."""

import copy
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from seqtrain.errors import UserError, import_extra
from seqtrain.nn.linear import Linear
from seqtrain.nn.weights import tensor_names
from seqtrain.vocab.hub import loading, transformers_package
from seqtrain.vocab.pretrained import Pretrained

_JOINT = re.compile("cross_?att|enc_to_dec_proj")  # the new parts of two joined models


def network(
    auto_class: str,
    tokenizer: Pretrained,
    name: str | None,
    key: str,
    dropout: float | None,
    **changes: Any,
) -> Any:
    """Without a name, the weights are random."""
    config = copy.deepcopy(tokenizer.config)
    for setting, value in config.to_dict().items():
        if "layerdrop" in setting:  # ranks have to run the same layers
            changes[setting] = 0.0
        elif dropout is not None and re.search("dropout|pdrop", setting) and _is_rate(value):
            changes[setting] = dropout
    config.update(changes)
    factory = getattr(transformers_package(), auto_class)
    options = {"dtype": torch.float32, "trust_remote_code": False}
    with loading(name or "the stored model", key):
        if name is None:
            made = factory.from_config(config, **options)
        else:
            # On a GPU, the default would fetch kernels from the hub and run them.
            made = factory.from_pretrained(name, config=config, use_kernels=False, **options)
    if tokenizer.added_ids:
        _add_rows(made, tokenizer.added_ids)
    if max(tokenizer.encode("a") + tokenizer.control_ids) >= len(
        made.get_input_embeddings().weight
    ):
        raise UserError(f"{key}: the tokenizer has more entries than the model. Check the folder.")
    for module in made.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear
    for fixed, parameter in made.named_parameters():  # such as Marian's positions
        parameter.requires_grad_(fixed not in (made._keys_to_ignore_on_save or ()))
    return made


@torch.no_grad()
def _add_rows(made: Any, ids: range) -> None:
    """New tokens start near the mean. transformers' own resizing would tie untied weights."""
    rows = len(made.get_input_embeddings().weight)
    size = made.config.vocab_size = max(rows, ids.stop)
    if hasattr(made.config, "decoder_vocab_size"):
        made.config.decoder_vocab_size = size
    for tensor in (*made.parameters(), *made.buffers()):
        if rows in tensor.shape:
            known = tensor.data.movedim(axis := tensor.shape.index(rows), 0)
            grown = torch.cat([known, known[: size - rows]])
            noise = torch.randn_like(grown[ids.start : ids.stop]) * known.std(0)
            grown[ids.start : ids.stop] = known.mean(0) + noise / 2
            tensor.data = grown.movedim(0, axis).contiguous()


def _is_rate(value: object) -> bool:
    return type(value) in (int, float)


def join(encoder: Any, name: str | None, target: Pretrained, dropout: float | None) -> Any:
    changes = {"is_decoder": True, "add_cross_attention": True}
    decoder = network("AutoModelForCausalLM", target, name, "model.decoder", dropout, **changes)
    if not any(_JOINT.search(name) for name, _ in decoder.named_parameters()):
        raise UserError(
            f"model.decoder: a {decoder.config.model_type} cannot attend to an encoder. Choose one "
            "such as GPT-2 or BERT."
        )
    joined = transformers_package().EncoderDecoderModel(encoder=encoder, decoder=decoder)
    joined.config.decoder_start_token_id = target.bos_id
    joined.config.eos_token_id = joined.config.pad_token_id = target.eos_id
    return joined


def with_lora(base: Any, rank: int, alpha: float | None, modules: Sequence[str]) -> Any:
    """Freeze all but the adapters, and any parts that are new."""
    peft = import_extra("peft", "model.lora_rank", "hf")
    settings = peft.LoraConfig(
        r=rank,
        lora_alpha=alpha or 2 * rank,
        target_modules=list(modules) or "all-linear",
        fan_in_fan_out=any(type(module).__name__ == "Conv1D" for module in base.modules()),
    )
    try:
        with warnings.catch_warnings(action="ignore"):  # a joined model has both kinds of matrix
            adapted = peft.LoraModel(base, settings, "default")
    except ValueError as error:
        raise UserError(f"model.lora_modules: {str(error).splitlines()[0]}") from None
    for name, parameter in base.named_parameters():
        if base.config.model_type == "encoder-decoder" and _JOINT.search(name):
            parameter.requires_grad_(True)
    return adapted


def untied(model: nn.Module, stored: Path | None) -> nn.Module:
    """Some published weights come apart where their config says that they are tied."""
    names = tensor_names(stored) if stored else ()
    seen: set[int] = set()
    for name, parameter in list(model.named_parameters(remove_duplicate=False)):
        if id(parameter) in seen and name in names:
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, copy.deepcopy(parameter))
        seen.add(id(parameter))
    return model
