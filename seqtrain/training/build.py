"""Build a model and its task from the run's seed, and give them their first weights."""

import re
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn

from seqtrain.config.schema import Config
from seqtrain.engine.generators import seeded
from seqtrain.engine.optimizers import Parameters, trained_parameters
from seqtrain.errors import UserError
from seqtrain.models.encoder_decoder import EncoderDecoder
from seqtrain.models.padded import PaddedModel
from seqtrain.nn.outlines import materialize, replace_parameters, wanted_dtypes
from seqtrain.nn.tensor_files import load_tensors
from seqtrain.nn.weights import (
    parts_named,
    task_weights,
)
from seqtrain.progress import count
from seqtrain.tasks.keys import WritingConfig
from seqtrain.tasks.seq2seq import Settings
from seqtrain.tasks.task import Task
from seqtrain.training.trained import decoding_of
from seqtrain.vocab.vocabulary import Vocabulary

_TIED = "target_embedding.weight"
_UNTIED = ("source_embedding.weight", "output_layer.weight")
_MOST_LISTED = 8


def build_model(config: Config, vocabulary: Vocabulary, stored: Path | None = None) -> nn.Module:
    """`stored` is the file of weights that the caller will load, if any."""
    model = outline_model(config, vocabulary, stored)
    materialize(model, torch.device("cpu"))
    return model


def outline_model(config: Config, vocabulary: Vocabulary, stored: Path | None) -> nn.Module:
    """The same, but a published model's weights take no memory yet."""
    with seeded(config.seed):
        model = config.model.build(config.job, vocabulary, stored)
    if isinstance(config.task, WritingConfig):
        model = model if isinstance(model, EncoderDecoder) else PaddedModel(model)
        model.target_entries = len(vocabulary["target"])
    return model


def build_task(config: Config, model: nn.Module, vocabulary: Vocabulary) -> Task:
    decoding = decoding_of(config, vocabulary)
    with seeded(config.seed + 1):
        offered = {
            "model": model,
            "vocabulary": vocabulary,
            "decoding": Settings(decoding, config.task),
        }
        return config.task.construct("task", Task, **offered)


@torch.no_grad()
def initialize_from(task: Task, path: Path, may_grow: bool) -> list[str]:
    """Copy those of another run's weights that fit, and return lines that name the rest.

    `may_grow` says that the vocabulary has been extended, whose added rows stay new.
    """
    stored = load_tensors(path)
    new = []
    weights = task_weights(task)
    if _TIED in stored:  # a table that is now untied starts as a copy
        stored = {name: stored[_TIED] for name in _UNTIED if name in weights} | stored
    taken = {}
    for name, tensor in weights.items():
        shape = stored[name].shape if name in stored else None
        has_grown = shape and shape[1:] == tensor.shape[1:] and shape < tensor.shape
        if shape != tensor.shape and not (may_grow and has_grown):
            new.append(name)
        elif tensor.is_meta:  # an outline goes on pointing to the file
            taken[id(tensor)] = _grown(stored.pop(name), tensor.shape)
        elif shape == tensor.shape:
            tensor.copy_(stored.pop(name))
        else:
            known = stored.pop(name)
            tensor[: len(known)] = known
    if taken:
        replace_parameters(task, lambda weight: taken.get(id(weight), weight))
    in_outline = wanted_dtypes(task)  # which has no starting values
    if outlined := [name for name in new if id(weights[name]) in in_outline]:
        raise UserError(f"train.init_from: {path} lacks {outlined[0]}, which this model needs.")
    if len(new) == len(weights):
        raise UserError(f"train.init_from: no weight in {path} fits this model. Remove the key.")
    return [*_listed("new", new), *_listed("unused", list(stored))]


def _grown(known: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """New rows start near the mean of the others."""
    if known.shape == shape:
        return known
    noise = torch.randn(
        shape[0] - len(known), *shape[1:], generator=torch.Generator().manual_seed(0)
    )
    return torch.cat([known.float(), known.float().mean(0) + noise * known.float().std(0) / 2])


def _listed(what: str, names: list[str]) -> Iterator[str]:
    if names:
        alike = dict.fromkeys(re.sub(r"(\.\d+)\..*", r"\1.*", name) for name in names)
        shown = names if len(names) <= _MOST_LISTED else list(alike)
        yield f"  {count(len(names), 'tensor')} {what}: {', '.join(shown)}"


def frozen_by(task: Task, patterns: list[str]) -> Parameters:
    named = {id(p) for pattern in patterns for p in parts_named(task, pattern, "train.freeze")}
    trained = trained_parameters(task)
    frozen = {name: parameter for name, parameter in trained.items() if id(parameter) in named}
    if len(frozen) == len(trained):
        raise UserError("train.freeze leaves nothing to train. Remove a part from it.")
    return frozen
