"""Turn the keys of `model=pretrained` into a model."""

from pathlib import Path
from typing import TYPE_CHECKING

from torch import nn

from seqtrain.errors import UserError
from seqtrain.models.pretrained import networks
from seqtrain.models.pretrained.config import PretrainedConfig, tokenizers
from seqtrain.models.pretrained.wrappers import (
    CausalLM,
    ChatLM,
    PretrainedEncoder,
    PretrainedSeq2Seq,
)
from seqtrain.nn.weights import tensor_names
from seqtrain.vocab.hub import is_encoder
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from seqtrain.config.schema import Config


def build_pretrained(
    keys: PretrainedConfig, config: "Config", vocabulary: Vocabulary, stored: Path | None
) -> nn.Module:
    """With `stored` weights to come, nothing is fetched."""
    source, target = tokenizers(vocabulary)
    causal, encoder_only = keys.is_causal(config, vocabulary), not config.task.writes_text
    paired = source.config.is_encoder_decoder
    if paired and (encoder_only or keys.decoder):
        raise UserError(
            f"model.name: {keys.name} is an encoder-decoder, and this job needs an encoder."
        )
    if causal and is_encoder(source.config):
        raise UserError(
            f"model.name: {keys.name} is an encoder, which writes no text. Join a model.decoder to "
            "it, as +recipe=bert2gpt2 does."
        )
    if config.task.uses_chat_template and not causal:
        raise UserError(f"model.name: task=chat needs a decoder alone, which {keys.name} is not.")
    kind = "AutoModelForCausalLM" if causal else "AutoModel"
    if paired:
        kind = "AutoModelForSeq2SeqLM"
    network = networks.network(
        kind, source, None if stored else keys.name, "model.name", keys.dropout
    )
    if keys.decoder:
        decoder = networks.network(
            "AutoModelForCausalLM", target, None if stored else keys.decoder, "model.decoder",
            keys.dropout, is_decoder=True, add_cross_attention=True,
        )  # fmt: skip
        network = networks.join(network, decoder, target)
    if keys.lora_rank:
        network = networks.with_lora(network, keys.lora_rank, keys.lora_alpha, keys.lora_modules)

    model: nn.Module
    if config.task.uses_chat_template:
        model = ChatLM(network, source, prompt="", separator="")
    elif causal:
        model = CausalLM(
            network, source, keys.prompt, "" if config.data.block_size else keys.separator
        )
    else:
        wrapper = PretrainedEncoder if encoder_only else PretrainedSeq2Seq
        model = wrapper(network, source, target, keys.full_prompt(source))
    if stored:
        networks.untie(model, tensor_names(stored))
    return model
