"""Prepare a run once, for all ranks: read the data, settle the config and fill the folder."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from seqtrain.config.checks import check_negatives
from seqtrain.config.schema import Config
from seqtrain.config.stored import Stored, write_config
from seqtrain.data.fields.text import describe_unknown
from seqtrain.data.report import Report, build_report, slip_of
from seqtrain.distributed.devices import Hardware
from seqtrain.engine.schedule import fitting_warmup
from seqtrain.errors import UserError
from seqtrain.progress import Progress, count, log
from seqtrain.store.config_file import Record
from seqtrain.store.files import DamagedError, read_json, remove, staged, write_json
from seqtrain.store.layout import CONFIDENCE, GLOSSARY, REPORT
from seqtrain.store.run_folder import RunFolder
from seqtrain.tasks.metrics import require_short_for_ter
from seqtrain.tasks.scoring import split_texts
from seqtrain.text.review import FEWEST_EXAMPLES
from seqtrain.training.code import changed_code, code_fingerprints
from seqtrain.training.conventions import with_conventions
from seqtrain.training.corpora import Data, open_data, plan_of, training_corpus
from seqtrain.training.distillation import Teaching, with_teacher
from seqtrain.training.glossaries import require_same_glossary, store_glossary
from seqtrain.training.languages import read_in_languages
from seqtrain.training.limits import fitting_limits, refuse_large_loss
from seqtrain.training.resolve import planned_updates, resolve, usual_length
from seqtrain.training.sources import Sources, read_sources
from seqtrain.training.vocabularies import build_vocabulary, check_markers
from seqtrain.vocab.vocabulary import Vocabulary

_MOST_REPEATED = 0.02  # of the sources of a set, as happens by chance


@dataclass(frozen=True)
class Prepared:
    stored: Stored
    data: Data
    teachers_outputs: tuple[Path, ...]

    @cached_property
    def report(self) -> Report:
        with Progress("counting"):
            return build_report(
                self.data.train.parts, self.data.evaluation_parts, self.stored.config.decode.cap
            )


def prepare(config: Config, hardware: Hardware, teach: Teaching = with_teacher) -> Prepared:
    """Read the data of a new run, build its vocabulary, and choose what is left at `auto`."""
    given, languages = read_in_languages(config)
    if "slips" not in config.data.allow:
        _refuse_slips(given)
    vocabulary = build_vocabulary(config, given.train, given.tags)
    vocabulary = with_conventions(vocabulary, config, given.train, languages)
    check_markers(config, vocabulary)
    sources = teach(config, given)
    with Progress("planning"):
        typed_limits = config.data.max_length
        limits = fitting_limits(config, sources.train, vocabulary)
        config = replace(config, data=replace(config.data, max_length=typed_limits | limits))
        train = training_corpus(config, sources.train, vocabulary)
        refuse_large_loss(config, train, typed_limits)
        config, chosen, plan = resolve(config, given.train, train, languages, hardware)
        data = open_data(config, sources, train, plan)
    record = Record(
        chosen=[*(f"data.max_length.{name}" for name in limits), *chosen],
        fingerprints=sources.fingerprints,
        usual_length=usual_length(train),
        code=code_fingerprints(config),
        header=given.train[0].texts.header,
    )
    prepared = Prepared(Stored(config, record), data, sources.teachers_outputs)

    if sources.held_out:
        held = count(len(data.valid[None]), "training example")
        log.info("no validation data is given: %s held out", held)
    validated = sum(map(len, data.valid.values()))
    if config.fields("evaluate").is_text_pair and validated < FEWEST_EXAMPLES:
        log.info("with under %d validation pairs, the model gets no confidence", FEWEST_EXAMPLES)
    _check_plan(config, data)
    _note_repeated_sources(config, data)
    _check_references(config, data)
    if config.has_ready_vocabulary and not sources.teachers_outputs:  # checked before it wrote
        _check_coverage(prepared.report, config.vocab.max_unknown_rate)
    return prepared


def reopen(stored: Stored, folder: RunFolder, teach: Teaching = with_teacher) -> Prepared:
    """Open the data of a run that has begun. Its vocabulary and all its choices stay."""
    config = _with_same_code(stored, folder)
    require_same_glossary(config, folder)
    sources = teach(config, read_sources(config))
    require_same_data(stored.record, sources, folder)
    vocabulary = Vocabulary.load(folder / ("vocab" if (folder / "vocab").exists() else "model"))
    vocabulary = vocabulary.trusting(config.vocab.code)
    with Progress("planning"):
        train = training_corpus(config, sources.train, vocabulary)
        data = open_data(config, sources, train, plan_of(config, train, int(config.batch.tokens)))
    _require_same_rows(sources, folder)
    _check_references(config, data)
    record = replace(
        stored.record, fingerprints=sources.fingerprints, code=code_fingerprints(config)
    )
    return Prepared(Stored(config, record), data, sources.teachers_outputs)


def require_same_data(record: Record, sources: Sources, folder: RunFolder) -> None:
    before = record.fingerprints
    for key in {**before, **sources.fingerprints}:
        now = sources.fingerprints.get(key)
        former = sources.former_fingerprints.get(key, now)
        if key != "data.test" and before.get(key) not in (now, former):
            raise UserError(
                f"{key} is not the data that {folder.path} began with: its content has changed. "
                f"Restore it. Or choose {folder.elsewhere}."
            )


def _require_same_rows(sources: Sources, folder: RunFolder) -> None:
    """Equal files can be read otherwise after an upgrade, or under another `data.allow`."""
    with suppress(DamagedError, KeyError):  # the report is no part of what a resume needs
        report = read_json(folder / REPORT)["splits"]
        for selection in sources.selections:
            before = report[selection.name]["read"]
            if selection.name != "test" and before != len(selection.texts):
                raise UserError(
                    f"{selection.texts.files.paths[0]} now gives {len(selection.texts):,} "
                    f"examples, and {folder.path} began with {before:,}. Leave data.allow as it "
                    f"was, or go on in a new run with train.init_from={folder.path}."
                )


def _with_same_code(stored: Stored, folder: RunFolder) -> Config:
    config = stored.config
    changed = changed_code(stored.record.code, config)
    if changed and not config.run.code_may_change:
        raise UserError(
            f"the code of {changed[0]} has changed since {folder.path} began. Restore it, or go on "
            f"with the new code by run.code_may_change=true. Or choose {folder.elsewhere}."
        )
    return replace(config, run=replace(config.run, code_may_change=False))


def _refuse_slips(sources: Sources) -> None:
    for selection in sources.selections:
        if (place := slip_of(selection)) is not None:
            raise UserError(
                f"the two sides slip out of line near {place}: from there on, the lengths of "
                "sources and targets no longer go together. Fix the files. If they are right, set "
                "data.allow=[slips]."
            )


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


def _check_references(config: Config, data: Data) -> None:
    if "ter" not in config.task.arguments().get("metrics", ()):
        return
    for corpus in filter(None, [*data.valid.values(), data.test]):
        for index, texts in enumerate(corpus.texts()):
            require_short_for_ter(split_texts(texts)[1], corpus.origin(index))


def _note_repeated_sources(config: Config, data: Data) -> None:
    keys = config.task.arguments()
    if not keys.get("metrics") or keys.get("merge_references", True):
        return
    for part in data.evaluation_parts:
        hashes = [part.texts.hashes(name)[part.rows] for name in part.fields.names]
        pairs, sources = (len(np.unique(columns, axis=1)[0]) for columns in (hashes, hashes[:-1]))
        if pairs - sources > _MOST_REPEATED * pairs:
            log.warning(
                "%s: %s a source with another target. If those are alternative references, set "
                "task.merge_references=true.",
                part.name, f"{pairs - sources:,} of {pairs:,} examples repeat",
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
    for name in ("vocab", "model", "train.log", GLOSSARY, CONFIDENCE):
        remove(folder / name)


def fill_folder(prepared: Prepared, folder: Path) -> None:
    write_config(folder, prepared.stored)
    store_glossary(prepared.stored.config, folder)
    if not (folder / "vocab").exists():
        with staged(folder / "vocab") as partial:
            prepared.data.vocabulary.save(partial)
    for table in prepared.teachers_outputs:
        if not (folder / table.name).exists():
            with staged(folder / table.name) as partial:
                shutil.copyfile(table, partial)
    write_json(folder / REPORT, {"splits": prepared.report})
