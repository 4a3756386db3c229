"""Outline a transformers network, with its published weights or as a shell for stored ones."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from seqtrain.errors import UserError
from seqtrain.nn.linear import Linear
from seqtrain.nn.outlines import weights_on_meta
from seqtrain.nn.tensor_files import StoredTensors
from seqtrain.vocab.hub import base_of, loading, options_for, transformers_package
from seqtrain.vocab.pretrained import Pretrained

_HALVES = (torch.float16, torch.bfloat16)
JOINT = re.compile("cross_?att|enc_to_dec_proj")  # the new parts of two joined models


def network(
    auto_class: str,
    tokenizer: Pretrained,
    name: str | None,
    key: str,
    dropout: float | None,
    **changes: Any,
) -> Any:
    """Return an outline. Its weights point to the published files, or without a name to nothing."""
    config = copy.deepcopy(tokenizer.config)
    for setting, value in config.to_dict().items():
        if "layerdrop" in setting:  # ranks have to run the same layers
            changes[setting] = 0.0
        elif dropout is not None and re.search("dropout|pdrop", setting) and _is_rate(value):
            changes[setting] = dropout
    config.update(changes)
    factory = getattr(transformers_package(), auto_class)
    with loading(name or "the stored model", key):
        made = _published(factory, config, base_of(name)) if name else _shell(factory, config)
    if tokenizer.added_ids:
        _add_rows(made, tokenizer.added_ids, tokenizer.starting_rows)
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


def _shell(factory: Any, config: Any) -> Any:
    with weights_on_meta():
        return factory.from_config(config, dtype=torch.float32, trust_remote_code=False)


def _published(factory: Any, config: Any, name: str) -> Any:
    """In the type of its files, which are then mapped and not read."""
    config.dtype = None
    # On a GPU, the default would fetch kernels from the hub and run them.
    made = factory.from_pretrained(
        str(name), config=config, dtype="auto", use_kernels=False, **options_for(name)
    )
    rounded = [name for name, buffer in made.named_buffers() if buffer.dtype in _HALVES]
    stored = made.state_dict().keys()
    shell = _shell(factory, copy.deepcopy(config)) if set(rounded) - stored else None
    for buffer in rounded:
        exact = made if shell is None or buffer in stored else shell
        owner, _, attribute = buffer.rpartition(".")
        setattr(made.get_submodule(owner), attribute, exact.get_buffer(buffer).float())
    return made


@torch.no_grad()
def _add_rows(made: Any, ids: range, starts: Mapping[int, int]) -> None:
    """New tokens start near the mean, or as the one that `starts` names.

    transformers' own resizing would tie untied weights.
    """
    rows = len(made.get_input_embeddings().weight)
    size = made.config.vocab_size = max(rows, ids.stop)
    if hasattr(made.config, "decoder_vocab_size"):
        made.config.decoder_vocab_size = size
    for tensor in (*made.parameters(), *made.buffers()):
        if rows in tensor.shape:
            known = tensor.data.float().movedim(axis := tensor.shape.index(rows), 0)
            grown = torch.cat([known, known.new_empty(size - rows, *known.shape[1:])])
            noise = torch.randn_like(grown[ids.start : ids.stop]) * known.std(0)
            grown[ids.start : ids.stop] = known.mean(0) + noise / 2
            for new, old in starts.items():
                grown[new] = known[old]
            tensor.data = grown.movedim(0, axis).contiguous()


def _is_rate(value: object) -> bool:
    return type(value) in (int, float)


def join(encoder: Any, name: str | None, target: Pretrained, dropout: float | None) -> Any:
    changes = {"is_decoder": True, "add_cross_attention": True}
    decoder = network("AutoModelForCausalLM", target, name, "model.decoder", dropout, **changes)
    if not any(JOINT.search(name) for name, _ in decoder.named_parameters()):
        raise UserError(
            f"model.decoder: a {decoder.config.model_type} cannot attend to an encoder. Choose one "
            "such as GPT-2 or BERT."
        )
    joined = transformers_package().EncoderDecoderModel(encoder=encoder, decoder=decoder)
    joined.config.decoder_start_token_id = target.bos_id
    joined.config.eos_token_id = joined.config.pad_token_id = target.eos_id
    return joined


def untied(model: nn.Module, stored: Path | None) -> nn.Module:
    """Some published weights come apart where their config says that they are tied."""
    names = StoredTensors(stored) if stored else ()
    seen: set[int] = set()
    for name, parameter in list(model.named_parameters(remove_duplicate=False)):
        if id(parameter) in seen and name in names:
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, copy.deepcopy(parameter))
        seen.add(id(parameter))
    return model
