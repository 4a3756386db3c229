"""Score a model on files or on its run's own data, and compare two models."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from seqtrain.data.corpus import Corpus
from seqtrain.data.files import Files, Reading
from seqtrain.data.reader import with_references
from seqtrain.data.selection import Selection
from seqtrain.data.transforms.lexicon import learn_lexicon, lexicon_of
from seqtrain.distributed.group import Parallel
from seqtrain.engine.evaluation import Evaluation, Evaluator
from seqtrain.errors import UserError
from seqtrain.inference.robustness import MOST_LINES, Robustness
from seqtrain.inference.runner import Runner
from seqtrain.progress import count, log
from seqtrain.tasks.metrics import bleu_scorer, reference_streams
from seqtrain.training.corpora import evaluation_corpus
from seqtrain.training.sources import read_sources, read_texts, source_tag

_RESAMPLES = 1000


def other_data(runner: Runner, files: Files) -> list[Selection]:
    fields = runner.config.fields("evaluate")
    data = runner.config.data
    texts = read_texts(with_references(files, data.format()), fields, data)
    return [Selection.whole("test", texts, fields, source_tag(runner.config, None, "decode.tag"))]


def own_data(runner: Runner, split: str | None) -> list[Selection]:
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
    tag = runner.config.decode.tag
    return [replace(selection, tag=tag or selection.tag) for selection in selections]


def corpus_of(runner: Runner, selections: Sequence[Selection]) -> Corpus:
    corpus = evaluation_corpus(runner.config, selections, runner.vocabulary)
    for part in corpus.parts:
        Reading(warnings=part.texts.warnings, counts=Counter(part.texts.counts)).log_findings()
        for why, rows in part.truncated.items():
            if len(rows):
                log.warning(
                    "%s cut to decode.max_input_length: %s (first: %s)",
                    count(len(rows), "example"), why, part.texts.origin(rows[0]),
                )  # fmt: skip
    return corpus


def evaluate(runner: Runner, corpus: Corpus) -> Evaluation:
    evaluator = Evaluator(Parallel(runner.device), runner.token_limits, runner.precision)
    evaluation = evaluator(runner.tasks[0], corpus, "evaluating")
    if not evaluation.is_finite:
        raise runner.precision.not_finite("a score of the model")
    if None not in evaluation.outputs[:1] and runner.tasks[0].has_search:
        runner.counts.update(runner.tasks[0].count_notable(evaluation.outputs))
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


def paired_bootstrap(runner: Runner, ours: Evaluation, theirs: Evaluation) -> dict[str, Any]:
    """How likely differences in BLEU and chrF this large are by the choice of examples alone."""
    from sacrebleu.metrics import CHRF
    from sacrebleu.significance import PairedTest

    if not runner.tasks[0].has_search or None in (ours.outputs[0], theirs.outputs[0]):
        raise UserError("--compare needs outputs to compare. Set task.metrics=[bleu,chrf].")
    task = runner.seq2seq()
    references = task.references(ours.texts)
    alternatives = list(references.values())
    systems: Any = [
        (n, [str(e.outputs[i]) for i in references]) for n, e in (("a", ours), ("b", theirs))
    ]
    metrics = {"bleu": bleu_scorer(task.bleu_tokenizer, alternatives), "chrf": CHRF()}
    test = PairedTest(systems, metrics, reference_streams(alternatives), "bs", _RESAMPLES)
    results: Any = [scores for name, scores in test()[1].items() if name != "System"]
    same = systems[0][1] == systems[1][1]  # sacreBLEU would call no difference at all significant
    return {
        name: 1.0 if same else pair[1].p_value for name, pair in zip(metrics, results, strict=True)
    }
