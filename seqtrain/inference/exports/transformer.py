"""Write a Transformer in CTranslate2's format."""

import copy
import math
from pathlib import Path
from typing import Any

import torch
from torch import nn

from seqtrain.errors import UserError, import_extra
from seqtrain.inference.exports.checks import check_transformer
from seqtrain.inference.exports.exported import Exported
from seqtrain.models.transformer import Transformer
from seqtrain.nn.layers import Design, FeedForward, Stack
from seqtrain.progress import log
from seqtrain.training.limits import max_output_positions
from seqtrain.training.sources import source_tag
from seqtrain.vocab.subwords import Subwords
from seqtrain.vocab.tokenizer import tag_piece

_SNIPPET = """\
import math, unicodedata
import ctranslate2, sentencepiece

folder = {folder!r}
source = sentencepiece.SentencePieceProcessor(folder + "/source.spm")
target = sentencepiece.SentencePieceProcessor(folder + "/target.spm")
translator = ctranslate2.Translator(folder)


def translate(text):
    if not text.strip():
        return ""
    pieces = {tag}source.encode({text}, out_type=str)
{fitted}
    result = translator.translate_batch(
        [pieces],
{options}
    )
    return target.decode(result[0].hypotheses[0])


print(translate("Your text."))"""
_CUTTING = "    pieces = pieces[:{limit}]"
_REFUSING = """\
    if len(pieces) > {limit}:
        raise ValueError("the text has more than {limit} tokens")"""


def export_ctranslate2(exported: Exported, folder: Path) -> str:
    """Return a program that uses the exported model."""
    model, config, vocabulary = exported.model, exported.config, exported.vocabulary
    inputs = list(config.fields("predict").inputs.values())
    if not (config.task.writes_text and len(inputs) == 1 and inputs[0].is_plain_text):
        raise UserError("CTranslate2 turns one text into another, and this model does not.")
    for side, tokenizer in vocabulary.items():
        if not isinstance(tokenizer, Subwords):
            raise UserError(
                f"the export has to carry {side}.spm, but this model's {side} vocabulary is not "
                "SentencePiece. Train with vocab=sentencepiece."
            )
    _require_known_layers(model)
    specs = import_extra("ctranslate2.specs", "exporting to CTranslate2", "export")
    decode = config.decode
    longest = int(decode.max_input_length)
    cap = decode.max_length or math.ceil(float(decode.max_length_ratio) * (longest + 1))
    positions = max(2048, 2 * longest, cap + 2 * int(decode.extra_length))
    if model.position_table is not None:
        positions = len(model.position_table)
    spec = _spec(specs, model, positions)
    source, target = vocabulary["source"], vocabulary["target"]
    spec.register_source_vocabulary(source.pieces)
    spec.register_target_vocabulary(target.pieces)
    spec.config.add_source_eos = True
    spec.config.layer_norm_epsilon = model.design.new_norm().eps
    spec.config.unk_token, spec.config.eos_token = (
        target.pieces[id] for id in (target.unk_id, target.eos_id)
    )
    spec.config.bos_token = spec.config.decoder_start_token = target.pieces[target.bos_id]
    spec.validate()
    spec.optimize(quantization="int8" if exported.int8 else None)
    spec.save(str(folder))
    for side, tokenizer in vocabulary.items():
        (folder / f"{side}.spm").write_bytes(tokenizer.to_bytes())
    check_transformer(exported, folder)
    return _program(exported)


def _require_known_layers(model: Transformer) -> None:
    design = model.design
    for variant, is_used in {
        "model.feed_forward": design.feed_forward,
        "model.attention": design.attention,
        "model.norm_position=post with model.positions=rotary": (
            model.is_rotary and design.norm_position == "post"
        ),
    }.items():
        if is_used:
            raise UserError(f"CTranslate2 has no layers for {variant}. Use seqtrain.load.")


def _program(exported: Exported) -> str:
    """A program that decodes as `predict` does. What it cannot carry gets a warning."""
    config = exported.config
    decode = exported.config.decode
    target = exported.vocabulary["target"]
    tag = source_tag(config, None, "decode.tag")
    for name, is_lost in {
        "mbr": decode.mbr,
        "n_best": decode.n_best > 1,
        "seed": decode.sample,
    }.items():
        if is_lost:
            log.warning("the program cannot carry decode.%s, so it can differ from predict.", name)
    if decode.prefix:
        log.warning("the program forces decode.prefix, but does not complete its last word.")

    spelling = target.spelling(decode.control_characters)
    controls = [id for id in (spelling.banned if spelling else ()) if target.decode([id]).isascii()]
    banned = [id for id in (*target.control_ids, *controls) if id != target.eos_id]
    cap = f"math.ceil({decode.max_length_ratio} * len(pieces)) + {decode.extra_length}"
    cap = str(decode.max_length or cap)
    if (most := max_output_positions(config, exported.vocabulary)) is not None:
        cap = f"min({most}, {cap})"
    options = {
        "beam_size": 1 if decode.sample else decode.beam_size,
        "length_penalty": decode.length_penalty,
        "no_repeat_ngram_size": decode.no_repeat_ngram or 0,
        "max_input_length": 0,
        "min_decoding_length": decode.min_length or int(not decode.allow_blank),
        "max_decoding_length": cap,
        "suppress_sequences": f"[[target.id_to_piece(id)] for id in {sorted(banned)}]",
    }
    if decode.prefix:
        options["target_prefix"] = f"[target.encode({decode.prefix!r}, out_type=str)]"
    if decode.sample:
        options["sampling_topk"] = decode.top_k or 0
        options["sampling_topp"] = decode.top_p
        options["sampling_temperature"] = decode.temperature
    (input_limit,) = (exported.input_limits[name] for name in config.fields("predict").inputs)
    return _SNIPPET.format(
        folder=str(exported.name),
        tag=f"[{tag_piece(tag)!r}] + " if tag else "",
        text='unicodedata.normalize("NFC", text.strip())' if config.data.normalize else "text",
        fitted=(_REFUSING if decode.too_long == "refuse" else _CUTTING).format(
            limit=input_limit + bool(tag)
        ),
        options="\n".join(f"        {name}={value}," for name, value in options.items()),
    )


def _spec(specs: Any, model: Transformer, positions: int) -> Any:
    design = model.design
    encoder = _stack(specs, specs.TransformerEncoderSpec, model, model.encoder)
    decoder = _stack(specs, specs.TransformerDecoderSpec, model, model.decoder)
    encoder.embeddings[0].weight = _array(model.source_embedding.weight)
    decoder.embeddings.weight = _array(model.target_embedding.weight)
    decoder.projection.weight = _array(model.output_weight())
    for spec, stack in ((encoder, model.encoder), (decoder, model.decoder)):
        spec.position_encodings.encodings = _array(model.position_vectors(torch.arange(positions)))
        if design.norm_position == "pre":
            _norm(spec.layer_norm, stack.norm)
    return specs.TransformerSpec(encoder, decoder)


def _stack(specs: Any, stack_spec: Any, model: Transformer, stack: Stack) -> Any:
    design = model.design
    kinds = specs.Activation
    activations = {"relu": kinds.RELU, "gelu": kinds.GELU, "swiglu": kinds.SWISH}
    plain = {
        "pre_norm": design.norm_position == "pre",
        "activation": activations[design.activation],
        "rms_norm": design.norm == "rms",
        "ffn_glu": design.activation == "swiglu",
    }
    layers = list(stack.layers)
    if model.is_rotary:
        # The runtime adds sinusoids only if the first layer is not rotary, so a plain one that
        # changes nothing goes in front.
        rotary = {**plain, "rotary_dim": 0, "rotary_interleave": True}
        spec = stack_spec(1, model.heads, **plain)
        spec.layer += stack_spec(len(layers), model.heads, **rotary).layer
        layers.insert(0, _idle(layers[0], design))
    else:
        spec = stack_spec(len(layers), model.heads, **plain)
    for layer_spec, layer in zip(spec.layer, layers, strict=True):
        _layer(layer_spec, layer)
    return spec


def _idle(layer: nn.Module, design: Design) -> nn.Module:
    idle = copy.deepcopy(layer)
    idle.ffn = FeedForward(design.dim, 16, design.activation)
    for parameter in idle.parameters():
        nn.init.zeros_(parameter)
    return idle


def _layer(spec: Any, layer: Any) -> None:
    _norm(spec.self_attention.layer_norm, layer.attention_norm)
    _linears(spec.self_attention.linear, layer.attention.qkv, layer.attention.out)
    if hasattr(layer, "cross"):
        (norm,) = layer.cross_norm
        (cross,) = layer.cross
        _norm(spec.attention.layer_norm, norm)
        _linears(spec.attention.linear, cross.q, cross.kv, cross.out)
    _norm(spec.ffn.layer_norm, layer.ffn_norm)
    _linears([spec.ffn.linear_0, spec.ffn.linear_1], layer.ffn.up, layer.ffn.down)
    if hasattr(spec.ffn, "linear_0_noact"):
        for name, whole in layer.ffn.up.named_parameters():
            for half, part in zip(("linear_0", "linear_0_noact"), whole.chunk(2), strict=True):
                setattr(getattr(spec.ffn, half), name, _array(part))


def _norm(spec: Any, norm: Any) -> None:
    spec.gamma = _array(norm.weight)
    if hasattr(norm, "bias"):
        spec.beta = _array(norm.bias)


def _linears(specs: list[Any], *linears: nn.Linear) -> None:
    for spec, linear in zip(specs, linears, strict=True):
        for name, tensor in linear.named_parameters():
            setattr(spec, name, _array(tensor))


def _array(tensor: torch.Tensor) -> Any:
    return tensor.detach().cpu().numpy().copy()  # quantising works in place
