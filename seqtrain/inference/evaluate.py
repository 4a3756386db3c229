"""Score a model on files or on its run's own data."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from seqtrain.data.corpus import Corpus
from seqtrain.data.files import Files, Reading
from seqtrain.data.languages import agree, described
from seqtrain.data.reader import with_references
from seqtrain.data.selection import Selection
from seqtrain.data.transforms.lexicon import learn_lexicon, lexicon_of
from seqtrain.errors import UserError
from seqtrain.inference.files import GivenFiles
from seqtrain.inference.robustness import MOST_LINES, Robustness
from seqtrain.inference.runner import Runner
from seqtrain.progress import count, log
from seqtrain.tasks.evaluation import Evaluation
from seqtrain.text.output import Output
from seqtrain.training.corpora import evaluation_corpus
from seqtrain.training.sources import Sources, read_sources, read_texts, source_tag


def _other_data(runner: Runner, files: Files) -> list[Selection]:
    fields = runner.config.fields("evaluate")
    data = runner.config.data
    texts = read_texts(with_references(files, data.format()), fields, data)
    for found in texts.languages if "languages" not in data.allow else []:
        if not agree(found, data.languages):
            raise UserError(
                f"{files.paths[0]} is {described(found)}, but the model is "
                f"{described(data.languages)}. If that is meant, set data.allow=[languages]."
            )
    return [Selection.whole("test", texts, fields, source_tag(runner.config, None, "decode.tag"))]


def _own_data(runner: Runner, split: str | None) -> list[Selection]:
    """The run's test data if it has any, else its validation data."""
    try:
        sources = read_sources(runner.config)
    except UserError as error:
        raise UserError(f"{error} Or name other files with --source and --target.") from None
    if split == "test" and not sources.test:
        raise UserError("this run has no test data. Name files with --source and --target.")
    selections = (
        sources.test if sources.test and split != "valid" else next(iter(sources.valid.values()))
    )
    log.info("scoring the run's %s data", selections[0].name)
    _check_unchanged(runner, sources, selections[0])
    tag = runner.config.decode.tag
    return [replace(selection, tag=tag or selection.tag) for selection in selections]


def _check_unchanged(runner: Runner, sources: Sources, scored: Selection) -> None:
    before = runner.loaded.record.fingerprints
    changed = [key for key, now in sources.fingerprints.items() if before.get(key, now) != now]
    changed_training = [key for key in changed if key != "data.test"]
    if scored.is_held_out and changed_training:
        raise UserError(
            f"{changed_training[0]} has changed since training, so the examples that were held "
            "out cannot be found again. Restore it, or name files with --source and --target."
        )
    name = f"data.{scored.name}".replace("valid/", "valid_sets.")
    if name in changed:
        log.warning("%s has changed since training, so these are not the run's scores", name)


def corpus_of(runner: Runner, given: GivenFiles, split: str | None) -> Corpus:
    """The given files, or else one of the run's own splits."""
    if runner.config.parallel.devices not in (1, "auto"):
        raise UserError(
            "parallel.devices: evaluate uses one device. Only predict and score use more."
        )
    if given:
        selections = _other_data(runner, given.of(runner.config.fields("evaluate")))
    else:
        selections = _own_data(runner, split)
    corpus = evaluation_corpus(runner.config, selections, runner.vocabulary)
    for part in corpus.parts:
        texts = part.texts
        Reading(
            warnings=texts.warnings, counts=Counter(texts.counts), first_skipped=texts.first_skipped
        ).log_findings()
        for why, rows in part.truncated.items():
            if len(rows):
                log.warning(
                    "%s cut to decode.max_input_length: %s (first: %s)",
                    count(len(rows), "example"), why, part.texts.origin(rows[0]),
                )  # fmt: skip
    return corpus


def evaluated(runner: Runner, corpus: Corpus) -> Evaluation:
    evaluation = runner.evaluation(corpus)
    if not evaluation.is_finite:
        raise runner.not_finite("a score of the model")
    if isinstance(evaluation.outputs[0], Output):
        runner.findings.add_outputs(evaluation.outputs)
        for example in corpus.spread(len(corpus)):
            runner.inputs.note_length(example.index, len(example.sources[0]), example.text)
    return evaluation


def robustness(runner: Runner, corpus: Corpus) -> Iterator[str]:
    """Terms are found by the words that go together in the training data, if that is at hand."""
    if not runner.config.fields("evaluate").is_text_pair:
        raise UserError("--robustness needs a model that turns one text into another.")
    rows = (list(texts.values())[:2] for texts in corpus.texts())
    pairs = list(islice(((s, t) for s, t in rows if s.strip() and t.strip()), MOST_LINES))
    if not pairs:
        raise UserError("--robustness needs examples that are not blank. Check the files.")
    lexicon = learn_lexicon(pairs)
    if runner.config.augment.hints:
        with suppress(UserError):
            lexicon |= lexicon_of(read_sources(runner.config).train[0])
    if tag := corpus.parts[0].selection.tag:
        runner = runner.with_values({"decode.tag": tag})
        pairs = pairs[: len(corpus.parts[0].rows)]
    log.info("altering %s", count(len(pairs), "line"))
    sources, references = zip(*pairs, strict=True)
    return Robustness(runner, sources, references, lexicon).table()
