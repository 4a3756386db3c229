"""Distillation: a step that makes a corpus of a teacher's outputs, and a term of the loss."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from seqtrain.config.schema import Config
from seqtrain.data.fields.field_type import FieldSet
from seqtrain.data.files import Files, expand
from seqtrain.data.selection import Selection
from seqtrain.errors import UserError
from seqtrain.progress import log
from seqtrain.store.migration import teacher_in_format_1
from seqtrain.tasks.seq2seq import Seq2Seq
from seqtrain.tasks.task import Task
from seqtrain.training.sources import Sources, read_texts
from seqtrain.training.teacher import Writer, identity_of_teacher, load_teacher, teachers_folders

_TRIED_ROWS = 4

Teaching = Callable[[Config, Sources], Sources]  # `with_teacher` or `with_teacher_tried`


def rewrites_corpus(config: Config) -> bool:
    return bool(config.distillation and config.distillation.teacher_outputs)


def add_teachers_term(config: Config, task: Task, device: torch.device) -> None:
    """Give the teacher's distribution its share of the loss."""
    if config.distillation and (weight := float(config.distillation.teacher_weight)):
        if not isinstance(task, Seq2Seq):
            raise UserError(
                f"{type(task).__name__} cannot use a teacher. Set task.teacher_weight=0."
            )
        task.learn_from(load_teacher(config).model.to(device), weight)


def with_teacher(config: Config, sources: Sources) -> Sources:
    """Return the sources with the teacher's outputs as their training targets."""
    sources, corpora = _lessons(config, sources)
    if not corpora:
        return sources
    writer = Writer(config)
    train = [writer.rewritten(selections) for selections in corpora]
    log.info("the training targets are the outputs of task.teacher")
    tables = tuple(selection.texts.files.tables[0] for selection in train)
    return replace(sources, train=train, teachers_outputs=tables)


def with_teacher_tried(config: Config, sources: Sources) -> Sources:
    """Have the teacher write a few lines of each corpus, and keep the given targets."""
    sources, corpora = _lessons(config, sources)
    if not corpora:
        return sources
    writer = Writer(config)
    for selections in corpora:
        for selection in selections:
            writer.require_fit(selection)
        writer.rewritten([_few_rows(selection) for selection in selections])
    return sources


def _few_rows(selection: Selection) -> Selection:
    """The first ones, and the longest."""
    rows = np.flatnonzero(selection.chosen)
    lengths = np.diff(selection.texts.column(selection.fields.names[0]).offsets)
    chosen = np.zeros_like(selection.chosen)
    chosen[[*rows[:_TRIED_ROWS], rows[lengths[rows].argmax()]]] = True
    return replace(selection, chosen=chosen)


def _lessons(config: Config, sources: Sources) -> tuple[Sources, list[list[Selection]]]:
    """Count the teacher as data, so that a run cannot go on with another.

    Also return, for each corpus, the texts that the teacher has to write for.
    """
    keys = config.distillation
    if not keys:
        return sources, []
    fingerprints = {**sources.fingerprints, "task.teacher": identity_of_teacher(config)}
    former = {"task.teacher": teacher_in_format_1(teachers_folders(config))}
    corpora = [[selection] for selection in sources.train] if keys.teacher_outputs else []
    if corpora and keys.source_only:
        first = sources.train[0]
        inputs = FieldSet(first.fields.inputs, {})
        further = Files(inputs.names, aligned=(expand(keys.source_only, "task.source_only"),))
        texts = read_texts(further, inputs, config.data)
        for finding in texts.warnings:  # no report has this file
            log.warning("task.source_only: %s", finding)
        fingerprints["task.source_only"] = texts.fingerprint
        # A teacher with tags writes each of their languages for it.
        by_tag = {corpus[0].tag: corpus for corpus in reversed(corpora)}
        for tag, corpus in by_tag.items():
            corpus.append(Selection.whole(corpus[0].name, texts, inputs, tag))
    return replace(sources, fingerprints=fingerprints, former_fingerprints=former), corpora
