"""Build a model and its task from the run's seed, and give them their first weights."""

import fnmatch
from dataclasses import asdict
from pathlib import Path

import torch
from torch import nn

from seqtrain.config.schema import Config
from seqtrain.engine.generators import seeded
from seqtrain.errors import UserError, suggestion
from seqtrain.nn.weights import TASK_PREFIX, check_shapes, load_tensors, stored_name, task_weights
from seqtrain.tasks.seq2seq import Settings
from seqtrain.tasks.task import Task
from seqtrain.text.config import Decoding
from seqtrain.text.glossary import read_glossary
from seqtrain.training.limits import input_limits, max_output_positions
from seqtrain.vocab.vocabulary import Vocabulary


def build_model(config: Config, vocabulary: Vocabulary, stored: Path | None = None) -> nn.Module:
    """`stored` is the file of weights that the caller will load, if any."""
    with seeded(config.seed):
        return config.model.build(config.job, vocabulary, stored)


def build_task(config: Config, model: nn.Module, vocabulary: Vocabulary) -> Task:
    glossary = config.decode.glossary
    decoding = Decoding(
        **asdict(config.decode),
        max_positions=max_output_positions(config, vocabulary),
        max_source_length=input_limits(config, vocabulary).get(config.data.sources[0]),
        terms=read_glossary(glossary, config.data.format()) if glossary else None,
    )
    with seeded(config.seed + 1):
        offered = {
            "model": model,
            "vocabulary": vocabulary,
            "decoding": Settings(decoding, config.task),
        }
        return config.task.construct("task", Task, **offered)


@torch.no_grad()
def initialize_from(task: Task, path: Path) -> None:
    """Copy another run's weights.

    The rows that an extended vocabulary has added stay new, and so do the task's own weights
    where that run has none like them.
    """
    stored = load_tensors(path)
    copied = {}
    for name, tensor in task_weights(task).items():
        if name.startswith(TASK_PREFIX):
            if name in stored and stored[name].shape == tensor.shape:
                copied[name] = tensor
        elif name in stored and stored[name].ndim == tensor.ndim:
            copied[name] = tensor[tuple(map(slice, stored[name].shape))]
        else:
            copied[name] = tensor
    check_shapes(copied, stored, path)
    for name, tensor in copied.items():
        tensor.copy_(stored[name])


def freeze(task: Task, patterns: list[str]) -> None:
    parameters = {stored_name(n): p for n, p in task.named_parameters(remove_duplicate=False)}

    def matching(pattern: str) -> list[str]:
        return [name for name in parameters if fnmatch.fnmatch(f"{name}.", f"{pattern}.*")]

    for pattern in patterns:
        # A pretrained model's parts lie deeper, as in `network.model.encoder`.
        names = matching(pattern) or matching(f"*.{pattern}")
        if not names:
            parts = dict.fromkeys(name.split(".")[0] for name in parameters)
            raise UserError(
                f"train.freeze: the model has no part {pattern}. {suggestion(pattern, parts)}"
            )
        for name in names:
            parameters[name].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise UserError("train.freeze leaves nothing to train. Remove a part from it.")
