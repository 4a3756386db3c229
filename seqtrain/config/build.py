"""Turn a config into a model, a task and an optimizer."""

import fnmatch
import inspect
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, TypeVar

import torch
from hydra.utils import get_object
from torch import nn

from seqtrain.config.fields import embeds, output_room
from seqtrain.config.pretrained import build_pretrained
from seqtrain.config.schema import AdamWConfig, Config, MuonConfig, OptimConfig, Plugin, SGDConfig
from seqtrain.distributed.group import Parallel
from seqtrain.engine.muon import Muon, layer_matrices
from seqtrain.engine.optimizers import SGD, AdamW, Optimizer
from seqtrain.errors import UserError, suggestion
from seqtrain.models.conformer import Conformer
from seqtrain.models.deliberation import Deliberation
from seqtrain.models.encoder_decoder import EncoderDecoder
from seqtrain.models.lstm import LSTM
from seqtrain.models.transformer import Transformer
from seqtrain.nn.weights import check_shapes, load_tensors, named_weights
from seqtrain.search.decoding import Decoding
from seqtrain.tasks.contrastive import Contrastive
from seqtrain.tasks.dialogue import Dialogue
from seqtrain.tasks.seq2seq import Seq2Seq
from seqtrain.tasks.speech import Speech
from seqtrain.tasks.task import Task
from seqtrain.vocab.vocabulary import Vocabulary

T = TypeVar("T")
_MODELS: dict[str, Any] = {
    "transformer": Transformer,
    "lstm": LSTM,
    "conformer": Conformer,
    "deliberation": Deliberation,
}
_TASKS: dict[type, type[Seq2Seq]] = {Conformer: Speech, Deliberation: Dialogue}  # with more losses


def _arguments(section: Any) -> dict[str, Any]:
    return {name: value for name, value in asdict(section).items() if name != "kind"}


def _plug_in(plugin: Plugin, key: str, base: type[T], **offered: Any) -> T:
    """Call the user's class with its keys, and with those offered objects that it asks for."""
    try:
        factory = get_object(plugin.target)
    except (ImportError, ValueError) as error:
        raise UserError(
            f"{key}._target_: cannot import {plugin.target} ({error.__cause__ or error}). Install "
            "its package, or add its folder to PYTHONPATH."
        ) from None
    signature = inspect.signature(factory)
    takes_all = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    wanted = {
        name: value for name, value in offered.items() if takes_all or name in signature.parameters
    }
    try:
        signature.bind(**wanted, **plugin.arguments)
    except TypeError as error:
        raise UserError(f"{key}: the keys do not fit {plugin.target}: {error}.") from None
    made = factory(**wanted, **plugin.arguments)
    if not isinstance(made, base):
        raise UserError(f"{key}._target_: {plugin.target} has to be a {base.__name__}.")
    return made


def build_model(config: Config, vocabulary: Vocabulary, stored: Path | None = None) -> nn.Module:
    """`stored` is the file of weights that the caller will load, if any."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        if isinstance(config.model, Plugin):
            return _plug_in(config.model, "model", nn.Module, vocabulary=vocabulary)
        if config.model.kind == "pretrained":
            return build_pretrained(config, vocabulary, stored)
        model: nn.Module = _MODELS[config.model.kind](vocabulary, **_arguments(config.model))
        return model


def build_task(config: Config, model: nn.Module, vocabulary: Vocabulary) -> Task:
    keys: dict[str, Any] = asdict(config.decode) | {"room": output_room(config, vocabulary)}
    decoding = Decoding(**{field.name: keys[field.name] for field in fields(Decoding)})
    if isinstance(config.task, Plugin):
        return _plug_in(
            config.task, "task", Task, model=model, vocabulary=vocabulary, decoding=decoding
        )
    if embeds(config):
        if not all(hasattr(model, name) for name in ("read", "encode", "dim")):
            raise UserError("task=contrastive needs a model with `read`, `encode` and `dim`.")
        return Contrastive(model, vocabulary, **_arguments(config.task))
    if decoding.replace_unk and not isinstance(model, LSTM):
        raise UserError("decode.replace_unk needs a single LSTM, not an ensemble.")
    if not isinstance(model, EncoderDecoder):
        raise UserError(
            "model._target_ has to be a seqtrain.EncoderDecoder, or bring its own task."
        )
    return _TASKS.get(type(model), Seq2Seq)(model, vocabulary, decoding, **_arguments(config.task))


@torch.no_grad()
def initialize_from(model: nn.Module, path: Path) -> None:
    """Copy another model's weights. The rows that an extended vocabulary has added stay new."""
    stored, weights = load_tensors(path), named_weights(model)
    learnt = {n: w[: len(stored[n])] if w.ndim and n in stored else w for n, w in weights.items()}
    check_shapes(learnt, stored, path)
    for name, tensor in learnt.items():
        tensor.copy_(stored[name])


def freeze(model: nn.Module, patterns: list[str]) -> None:
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for pattern in patterns:
        names = [n for n in parameters if fnmatch.fnmatch(f"{n}.", f"{pattern}.*")]
        if not names:
            parts = dict.fromkeys(name.split(".")[0] for name in parameters)
            raise UserError(
                f"train.freeze: the model has no part {pattern}. {suggestion(pattern, parts)}"
            )
        for name in names:
            parameters[name].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise UserError("train.freeze leaves nothing to train. Remove a part from it.")


def build_optimizer(optim: OptimConfig, model: nn.Module, parallel: Parallel) -> Optimizer:
    parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
    if isinstance(optim, SGDConfig):
        return SGD(parameters, optim.momentum, optim.weight_decay)
    assert isinstance(optim, AdamWConfig)
    if not isinstance(optim, MuonConfig):
        return AdamW(parameters, optim.beta1, optim.beta2, optim.weight_decay)
    suited = layer_matrices(model)
    matrices = {name: p for name, p in parameters.items() if id(p) in suited}
    others = {name: p for name, p in parameters.items() if name not in matrices}
    rest = AdamW(others, optim.beta1, optim.beta2, optim.weight_decay)
    return Muon(matrices, rest, parallel, momentum=optim.momentum, weight_decay=optim.weight_decay)
