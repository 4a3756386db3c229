"""Prepare a run once, for all ranks: read the data, settle the config and fill the folder."""

import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from seqtrain.config.checks import check_negatives
from seqtrain.config.schema import Config
from seqtrain.config.stored import Stored, write_config
from seqtrain.data.fields.text import describe_unknown
from seqtrain.data.report import Report, build_report
from seqtrain.distributed.devices import Hardware
from seqtrain.engine.schedule import fitting_warmup
from seqtrain.errors import UserError
from seqtrain.progress import Progress, count, log
from seqtrain.store.config_file import Record
from seqtrain.store.files import remove, staged, write_json
from seqtrain.store.layout import REPORT
from seqtrain.store.run_folder import RunFolder
from seqtrain.training.corpora import Data, open_data, plan_of, training_corpus
from seqtrain.training.distillation import Teaching, with_teacher
from seqtrain.training.resolve import planned_updates, resolve, usual_length
from seqtrain.training.sources import read_sources
from seqtrain.training.vocabularies import build_vocabulary, check_markers
from seqtrain.vocab.vocabulary import Vocabulary


@dataclass(frozen=True)
class Prepared:
    stored: Stored
    data: Data
    teachers_outputs: tuple[Path, ...]

    @cached_property
    def report(self) -> Report:
        with Progress("counting"):
            return build_report(self.data.train.parts, self.data.evaluation_parts)


def prepare(config: Config, hardware: Hardware, teach: Teaching = with_teacher) -> Prepared:
    """Read the data of a new run, build its vocabulary, and choose what is left at `auto`."""
    given = read_sources(config)
    vocabulary = build_vocabulary(config, given.train, given.tags)
    check_markers(config, vocabulary)
    sources = teach(config, given)
    with Progress("planning"):
        train = training_corpus(config, sources.train, vocabulary)
        config, chosen, plan = resolve(config, given.train, train, hardware.flops)
        data = open_data(config, sources, train, plan)
    record = Record(chosen, sources.fingerprints, usual_length(train))
    prepared = Prepared(Stored(config, record), data, sources.teachers_outputs)

    if sources.held_out:
        held = count(len(data.valid[None]), "training example")
        log.info("no validation data is given: %s held out", held)
    _check_plan(config, data)
    if config.has_ready_vocabulary and not sources.teachers_outputs:  # checked before it wrote
        _check_coverage(prepared.report, config.vocab.max_unknown_rate)
    return prepared


def reopen(stored: Stored, folder: RunFolder, teach: Teaching = with_teacher) -> Prepared:
    """Open the data of a run that has begun. Its vocabulary and all its choices stay."""
    config = stored.config
    before = stored.record.fingerprints
    sources = teach(config, read_sources(config))
    for key in {**before, **sources.fingerprints}:
        if key != "data.test" and before.get(key) != sources.fingerprints.get(key):
            raise UserError(
                f"{key} is not the data that {folder.path} began with: its content has changed. "
                f"Restore it. Or choose {folder.elsewhere}."
            )
    vocabulary = Vocabulary.load(folder / ("vocab" if (folder / "vocab").exists() else "model"))
    with Progress("planning"):
        train = training_corpus(config, sources.train, vocabulary)
        data = open_data(config, sources, train, plan_of(config, train, int(config.batch.tokens)))
    record = replace(stored.record, fingerprints=sources.fingerprints)
    return Prepared(Stored(config, record), data, sources.teachers_outputs)


def _check_plan(config: Config, data: Data) -> None:
    epoch = data.plan.epoch(1)
    warmup = config.schedule.warmup
    check_negatives(config, int(np.diff(epoch.bounds).max()))
    updates = planned_updates(config.train.max_updates, config.train.max_epochs, data.plan)
    if warmup and updates and 2 * warmup > updates:
        log.warning(
            "the warm-up takes %d updates, of about %d in all. Set schedule.warmup_updates=%d.",
            warmup, updates, fitting_warmup(updates),
        )  # fmt: skip
    sentences = len(data.train) / len(epoch)
    if sentences < 3 < len(data.train) and not config.batch.sentences:
        log.warning(
            "batch.tokens=%d holds only %.1f sentences. To count sentences, use batch.sentences.",
            data.plan.tokens, sentences,
        )  # fmt: skip


def _check_coverage(report: Report, most: float) -> None:
    for name, part in report.items():
        for field, figures in part["fields"].items():
            if name.startswith("train") and figures["unknown_rate"] > most:
                raise UserError(
                    f"the vocabulary does not fit {part['files'][0]}: the {field} tokens are "
                    f"{describe_unknown(figures)}. Choose another, add entries with "
                    "vocab.extend=N, or raise vocab.max_unknown_rate."
                )


def clear_start(folder: RunFolder) -> None:
    """Remove what a start has left that never reached an update."""
    for name in ("vocab", "model", "train.log"):
        remove(folder / name)


def fill_folder(prepared: Prepared, folder: Path) -> None:
    write_config(folder, prepared.stored)
    if not (folder / "vocab").exists():
        with staged(folder / "vocab") as partial:
            prepared.data.vocabulary.save(partial)
    for table in prepared.teachers_outputs:
        if not (folder / table.name).exists():
            with staged(folder / table.name) as partial:
                shutil.copyfile(table, partial)
    write_json(folder / REPORT, {"splits": prepared.report})
