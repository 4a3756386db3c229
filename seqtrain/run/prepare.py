"""Prepare a run once, for all ranks: read the data, settle the config and fill the folder."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from seqtrain.config.checks import check_config
from seqtrain.config.corpora import Data, open_data, training_corpus
from seqtrain.config.fields import embeds
from seqtrain.config.schema import Config
from seqtrain.config.sources import Sources, read_sources
from seqtrain.config.stored import Stored, continued, read_config, write_config
from seqtrain.config.vocabularies import build_vocabulary, text_bytes, uses_existing_vocab
from seqtrain.data.report import Report, build_report, describe_report, describe_unknown
from seqtrain.distributed.devices import Hardware
from seqtrain.errors import UserError
from seqtrain.progress import Progress, log, printable
from seqtrain.run import auto
from seqtrain.run_folder import CONFIG, ENTRIES, RunFolder
from seqtrain.storage import DamagedError, remove, write_json
from seqtrain.vocab.vocabulary import Vocabulary


@dataclass(frozen=True)
class Prepared:
    stored: Stored
    data: Data
    report: Report
    resumed: bool


def earlier_run(config: Config, folder: RunFolder) -> Stored | None:
    """The run in this folder, as it would go on. Someone else's files are refused."""
    if folder.has_results:
        targets = [getattr(section, "target", None) for section in (config.model, config.task)]
        return continued(read_config(folder.path, trust=targets), config, folder.path)
    present = [name for name in ENTRIES if (folder / name).exists()]
    try:
        if present:
            read_config(folder.path, trust=True)  # a start that got nowhere can be written over
    except DamagedError:
        raise UserError(
            f"run.dir: {folder.path} already has a {present[0]} that is not a run's. Choose "
            "another folder."
        ) from None
    return None


def check_unchanged(stored: Stored, sources: Sources, folder: RunFolder) -> None:
    for key in {**stored.fingerprints, **sources.fingerprints}:
        if key != "data.test" and stored.fingerprints.get(key) != sources.fingerprints.get(key):
            raise UserError(
                f"{key} is not the data that {folder.path} began with: its content has changed. "
                "Restore it, or choose another run.dir, with train.init_from to start from this "
                "model."
            )


def prepare(
    config: Config, earlier: Stored | None, folder: RunFolder, hardware: Hardware
) -> Prepared:
    stored = earlier or Stored(config)
    sources = read_sources(stored.config)
    if earlier:
        check_unchanged(earlier, sources, folder)
        vocabulary = Vocabulary.load(folder / "vocab")
    else:
        stored = auto.resolve_auto(stored, auto.for_text(config, text_bytes(sources.train)))
        may_grow = "vocab.size" in stored.chosen
        vocabulary = build_vocabulary(stored.config, sources.train, sources.tags, may_grow)
    stored.fingerprints = sources.fingerprints

    with Progress("planning"):
        train = training_corpus(stored.config, sources.train, vocabulary)
        minutes = config.train.max_minutes
        flops = minutes * 60 * hardware.flops if minutes else None
        stored = auto.resolve_auto(stored, auto.for_corpus(stored.config, train, flops))
        check_config(stored.config)
        data = open_data(stored.config, sources, vocabulary, train)
        stored = auto.resolve_auto(stored, auto.for_plan(stored.config, data.plan))
        report = build_report(train.parts, data.evaluation_parts)
    unsupervised = embeds(config) and len(config.data.sources) == 1
    if unsupervised and getattr(config.model, "dropout", None) == 0:
        log.warning("with model.dropout=0 a sentence equals its own positive, so little is learnt")
    if sources.held_out:
        held = len(data.valid[None])
        log.info("no validation data is given, so %d training examples are held out", held)
    sentences = len(train) / len(data.plan.epoch(1))
    if sentences < 3 < len(train) and not config.batch.sentences:
        log.warning(
            "batch.tokens=%d holds only %.1f sentences. To count sentences, use batch.sentences.",
            data.plan.tokens, sentences,
        )  # fmt: skip
    if uses_existing_vocab(config):
        _check_coverage(report, config.vocab.max_unknown_rate)
    return Prepared(stored, data, report, earlier is not None)


def fill_cache(config: Config) -> Iterator[str]:
    """Read and encode all that a new run with this config would. Yield the report."""
    prepared = prepare(config, None, RunFolder(Path()), Hardware("cpu", 1))
    yield from map(printable, describe_report(prepared.report))


def _check_coverage(report: Report, most: float) -> None:
    for name, part in report.items():
        for field, figures in part["fields"].items() if name.startswith("train") else ():
            if figures["unknown_rate"] > most:
                raise UserError(
                    f"the vocabulary does not fit {part['files'][0]}: the {field} tokens are "
                    f"{describe_unknown(figures)}. Choose another, add entries with "
                    "vocab.extend=N, or raise vocab.max_unknown_rate."
                )


def fill_folder(prepared: Prepared, folder: Path) -> None:
    write_config(folder, prepared.stored)
    if not prepared.resumed or not (folder / "vocab").exists():
        for name in set(ENTRIES) - {CONFIG, "checkpoints"}:  # it may hold a lowered micro-batch
            remove(folder / name)
        prepared.data.vocabulary.save(folder / "vocab")
    if not (folder / "model" / CONFIG).exists():
        prepared.data.vocabulary.save(folder / "model")
    write_config(folder / "model", prepared.stored)
    write_json(folder / "data_report.json", {"splits": prepared.report})
