"""Turn the keys of `model=pretrained` into a model."""

from pathlib import Path

from torch import nn

from seqtrain.config.fields import embeds, is_causal
from seqtrain.config.schema import Config, PretrainedConfig
from seqtrain.errors import UserError
from seqtrain.models import hub
from seqtrain.models.pretrained import CausalLM, PretrainedEncoder, PretrainedSeq2Seq
from seqtrain.nn.weights import tensor_names
from seqtrain.vocab.pretrained import Pretrained
from seqtrain.vocab.vocabulary import Vocabulary


def build_pretrained(config: Config, vocabulary: Vocabulary, stored: Path | None) -> nn.Module:
    """With `stored` weights to come, nothing is fetched."""
    keys, source, target = config.model, vocabulary["source"], vocabulary["target"]
    assert isinstance(keys, PretrainedConfig)
    assert isinstance(source, Pretrained) and isinstance(target, Pretrained)
    causal = is_causal(keys, vocabulary) and not embeds(config)
    paired = source.config.is_encoder_decoder
    if paired and (embeds(config) or keys.decoder):
        raise UserError(
            f"model.name: {keys.name} is an encoder-decoder, and this job needs an encoder."
        )
    if causal and hub.is_encoder(source):
        raise UserError(
            f"model.name: {keys.name} is an encoder, which writes no text. Join a model.decoder to "
            "it, as +recipe=bert2gpt2 does."
        )
    kind = "AutoModelForSeq2SeqLM" if paired else "AutoModelForCausalLM" if causal else "AutoModel"
    network = hub.network(kind, source, None if stored else keys.name, "model.name", keys.dropout)
    if keys.decoder:
        decoder = hub.network(
            "AutoModelForCausalLM", target, None if stored else keys.decoder, "model.decoder",
            keys.dropout, is_decoder=True, add_cross_attention=True,
        )  # fmt: skip
        network = hub.join(network, decoder, target)
    if keys.lora_rank:
        network = hub.with_lora(network, keys.lora_rank, keys.lora_alpha, keys.lora_modules)

    model: nn.Module
    if causal:
        model = CausalLM(
            network, source, keys.prompt, "" if config.data.block_size else keys.separator
        )
    else:
        wrapper = PretrainedEncoder if embeds(config) else PretrainedSeq2Seq
        model = wrapper(network, source, target, keys.prompt)
    if stored:
        hub.untie(model, tensor_names(stored))
    return model
