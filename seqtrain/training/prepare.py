"""Prepare a run once, for all ranks: read the data, settle the config and fill the folder."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from seqtrain.config.checks import check_config
from seqtrain.config.compose import Request
from seqtrain.config.schema import Config
from seqtrain.config.stored import Stored, write_config
from seqtrain.data.corpus import Corpus
from seqtrain.data.fields.text import describe_unknown
from seqtrain.data.report import Report, build_report, describe_report
from seqtrain.distributed.devices import Hardware
from seqtrain.engine.schedule import fitting_warmup
from seqtrain.errors import UserError
from seqtrain.progress import Progress, count, log, printable
from seqtrain.store.files import remove, staged, write_json
from seqtrain.store.kinds import find_model
from seqtrain.store.run_folder import RunFolder
from seqtrain.training import auto
from seqtrain.training.corpora import Data, open_data, training_corpus
from seqtrain.training.distillation import Teaching, with_teacher
from seqtrain.training.sources import Sources, read_sources
from seqtrain.training.vocabularies import (
    build_vocabulary,
    check_markers,
    text_bytes,
    uses_existing_vocab,
)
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


def check_unchanged(stored: Stored, sources: Sources, folder: RunFolder) -> None:
    for key in {**stored.fingerprints, **sources.fingerprints}:
        if key != "data.test" and stored.fingerprints.get(key) != sources.fingerprints.get(key):
            raise UserError(
                f"{key} is not the data that {folder.path} began with: its content has changed. "
                "Restore it. " + folder.advice_to_start_anew.replace("Choose", "Or choose", 1)
            )


def reopen(stored: Stored, folder: RunFolder, teach: Teaching = with_teacher) -> Prepared:
    """Open the data of a run that has begun. Its vocabulary and all its choices stay."""
    sources = teach(stored.config, read_sources(stored.config))
    check_unchanged(stored, sources, folder)
    stored = replace(stored, fingerprints=sources.fingerprints)
    vocabulary = Vocabulary.load(folder / ("vocab" if (folder / "vocab").exists() else "model"))
    with Progress("planning"):
        train = training_corpus(stored, sources.train, vocabulary)
        return _planned(stored, sources, vocabulary, train)


def _planned(stored: Stored, sources: Sources, vocabulary: Vocabulary, train: Corpus) -> Prepared:
    data = open_data(stored.config, sources, vocabulary, train)
    stored = auto.resolve_auto(stored, auto.for_plan(stored.config, data.plan))
    return Prepared(stored, data, sources.teachers_outputs)


def prepare(request: Request, hardware: Hardware, teach: Teaching = with_teacher) -> Prepared:
    """Read the data of a new run, build its vocabulary, and choose what is left at `auto`."""
    config = request.config
    sources = read_sources(config)
    typed_zero = "model.dropout" in request.given and config.model.without_dropout
    if typed_zero and config.vocab.sampling_exponent:
        log.warning("model.dropout=0 switches off vocab.sampling too")
    if typed_zero and "data.speeds" in request.given:
        log.warning("model.dropout=0 switches off data.speeds too")
    stored = Stored(
        config,
        varies=not typed_zero,
        has_baseline=bool(config.train.init_from or config.model.is_trained),
    )
    stored = auto.resolve_auto(stored, config.vocab.automatic(text_bytes(sources.train)))
    vocabulary = build_vocabulary(stored, sources.train, sources.tags)
    check_markers(config, vocabulary)
    stored = auto.resolve_auto(stored, auto.for_teacher(config, vocabulary))
    sources = teach(config, sources)
    stored = replace(stored, fingerprints=sources.fingerprints)
    stored = auto.resolve_auto(stored, config.model.automatic_for_vocabulary(config, vocabulary))

    with Progress("planning"):
        train = training_corpus(stored, sources.train, vocabulary)
        minutes = config.train.max_minutes
        flops = minutes * 60 * hardware.flops if minutes else None
        stored = auto.resolve_auto(stored, auto.for_corpus(stored.config, train, flops))
        controls = {c for part in train.parts for c in part.texts.controls.get("target", "")}
        controls |= set(config.model.control_characters)
        stored = auto.resolve_auto(stored, {"decode.control_characters": "".join(sorted(controls))})
        stored = replace(stored, usual_length=auto.usual_length(train))
        check_config(stored.config)
        prepared = _planned(stored, sources, vocabulary, train)
    data = prepared.data
    for warning in stored.config.task.warnings(stored.config):
        log.warning("%s", warning)
    _warn_of_long_warmup(stored.config, data)
    if config.vocab.extend and config.train.init_from and not config.model.brings_vocabulary:
        parent = Vocabulary.load(find_model(Path(config.train.init_from), "train.init_from"))
        if parent.digests == vocabulary.digests:
            log.warning(
                "vocab.extend has added nothing, because the model's vocabulary covers this text."
            )
    if sources.held_out:
        held = count(len(data.valid[None]), "training example")
        log.info("no validation data is given: %s held out", held)
    stored.config.task.check_updates(stored.config, int(np.diff(data.plan.epoch(1).bounds).max()))
    sentences = len(train) / len(data.plan.epoch(1))
    if sentences < 3 < len(train) and not config.batch.sentences:
        log.warning(
            "batch.tokens=%d holds only %.1f sentences. To count sentences, use batch.sentences.",
            data.plan.tokens, sentences,
        )  # fmt: skip
    if uses_existing_vocab(config) and not sources.teachers_outputs:  # checked before it wrote
        _check_coverage(prepared.report, config.vocab.max_unknown_rate)
    return prepared


def _warn_of_long_warmup(config: Config, data: Data) -> None:
    warmup, updates = config.schedule.warmup, auto.planned_updates(config, data.plan)
    if warmup and updates and 2 * warmup > updates:
        log.warning(
            "the warm-up takes %d updates, of about %d in all. Set schedule.warmup_updates=%d.",
            warmup, updates, fitting_warmup(updates),
        )  # fmt: skip


def fill_cache(request: Request) -> Iterator[str]:
    """Read and encode all that a new run with this config would. Yield the report."""
    prepared = prepare(request, Hardware("cpu", 1))
    yield from map(printable, describe_report(prepared.report))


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
    write_json(folder / "data_report.json", {"splits": prepared.report})
