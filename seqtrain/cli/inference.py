"""The commands that use a model: `predict`, `score`, `evaluate` and `export`."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqtrain.cli.shell import Parser
from seqtrain.data.files import READING_KEYS, Reading
from seqtrain.data.strings import Fields
from seqtrain.errors import UserError
from seqtrain.inference.streaming import windows
from seqtrain.progress import Progress, log
from seqtrain.store.files import as_json, one_line, text_output
from seqtrain.store.kinds import refuse_overwriting

if TYPE_CHECKING:
    from seqtrain.data.corpus import Corpus
    from seqtrain.data.example import Example
    from seqtrain.engine.evaluation import Evaluation
    from seqtrain.inference.runner import Runner

_KEYS = (
    "decode", "batch.valid_tokens", "parallel.device", "parallel.precision", "data.audio_dir",
    *READING_KEYS,
)  # fmt: skip
_METRIC_KEYS = ("task.metrics", "task.bleu_tokenizer", "task.merge_references")


def _parser(command: Callable[[list[str]], None]) -> Parser:
    parser = Parser(prog=f"seqtrain {command.__name__}", description=command.__doc__)
    what = "a run folder or its model folder"
    if command is not export:
        what += ", or a Hugging Face model's name or folder"
    parser.add_argument("run", type=Path, metavar="RUN", help=what)
    parser.add_trust()
    if command is not export:
        parser.add_argument("overrides", nargs="*", metavar="key=value", help=", ".join(_KEYS))
        parser.add_argument(
            "--ensemble", type=Path, action="append", default=[], metavar="RUN",
            help="average with this run too; may be repeated",
        )  # fmt: skip
    return parser


def _runner(options: Namespace, folders: list[Path], keys: tuple[str, ...] = _KEYS) -> "Runner":
    from seqtrain.allocator import tune_memory
    from seqtrain.config.compose import override
    from seqtrain.config.overrides import split_override
    from seqtrain.data.config import Split
    from seqtrain.inference.hub_models import MODEL_KEYS, is_hub_model
    from seqtrain.inference.loading import load_folders
    from seqtrain.inference.runner import Runner

    tune_memory()
    # The `model.*` keys say how to use a published model, which has no config of ours.
    named = options.run, *options.ensemble, getattr(options, "compare", None)
    is_baseline = any(map(is_hub_model, filter(None, named)))
    keyed = [(split_override(argument)[0], argument) for argument in options.overrides]
    for_model = [argument for key, argument in keyed if is_baseline and key in MODEL_KEYS]
    overrides = [argument for argument in options.overrides if argument not in for_model]
    loaded = load_folders(folders, options.trust, for_model)
    config, typed = loaded.config, [key for key, argument in keyed if argument in overrides]
    inputs, fields = getattr(options, "input", []), config.fields("predict").inputs
    table = options.path or (inputs[0] if len(inputs) == 1 < len(fields) else None)
    if table:  # the keys for tables apply to it, whatever the run itself has read
        config.data.test = Split(path=str(table))
    if (table or inputs or getattr(options, "source", None)) and "data.audio_dir" not in typed:
        config.data.audio_dir = None  # that of training says nothing about other files
    config = override(config, overrides).config
    for key in typed:
        if not key.startswith(keys):
            raise UserError(f"{key} has no effect on a trained model. These do: {', '.join(keys)}.")
    loaded = replace(loaded, config=config)
    return Runner(loaded, loaded.on_devices())


def _stream(
    runner: "Runner",
    rows: Iterable[Fields],
    answer: Callable[[list["Example"], list[Fields]], Iterable[str]],
    output: Path | None,
    progress: Progress,
) -> None:
    typed_at = sys.stdin.isatty() and progress.total is None
    with (
        text_output(output) if output else nullcontext(sys.stdout) as stream,
        nullcontext() if typed_at else progress,
    ):
        done = 0
        for window in windows(rows, runner.inputs.weight):
            stream.writelines(
                f"{line}\n" for line in answer(runner.inputs.examples(window, done), window)
            )
            stream.flush()
            done += len(window)
            progress.advance(len(window))
    _report(runner)


def _report(runner: "Runner") -> None:
    for note in runner.notes():
        log.warning("%s", note)
    if report := runner.glossary_report():
        log.info("%s", report)


def _add_files(parser: Parser) -> None:
    repeated: dict[str, Any] = {"type": Path, "action": "append", "default": []}
    parser.add_argument("--source", **repeated, help="repeat it for each source field")
    parser.add_argument("--target", **repeated, help="evaluate takes several references")
    parser.add_argument("--path", type=Path, help="or a table with all fields")


def predict(arguments: list[str]) -> None:
    """Write one output line for each input line, in order."""
    parser = _parser(predict)
    parser.add_argument(
        "--input", type=Path, action="append", default=[],
        help="default: stdin; repeat it for several source fields or audio files",
    )  # fmt: skip
    parser.add_argument("--path", type=Path, help="or a table, for one output a row")
    parser.add_argument("--output", type=Path, help="default: stdout")
    parser.add_argument("--prefixes", type=Path, help="a file with the start of each output")
    parser.add_argument(
        "--jsonl", action="store_true", help="write scores too, as decode.n_best does"
    )
    options = parser.parse_intermixed_args(arguments)
    if options.path and options.input:
        parser.error("give --input or --path, not both")
    refuse_overwriting([*options.input, options.path, options.prefixes], [options.output])
    from seqtrain.inference.files import PredictionInput, count_rows, with_prefixes

    runner = _runner(options, [options.run, *options.ensemble])
    config, fields = runner.config, runner.inputs.fields
    given = PredictionInput(options, config)
    runner.inputs.file = given.listing
    total = count_rows(given.rows) if given.can_be_read_twice else None
    rows = given.rows(Reading())
    if options.prefixes:
        runner.seq2seq()
        rows = with_prefixes(rows, options.prefixes, config)

    def plain(examples: list["Example"], _: list[Fields]) -> Iterator[str]:
        for text in map(runner.tasks[0].as_line, runner.answers(examples)):
            runner.counts["joined"] += one_line(text) != text
            yield one_line(text)

    def detailed(examples: list["Example"], window: list[Fields]) -> Iterator[str]:
        for example, row, found in zip(examples, window, runner.n_best(examples), strict=True):
            hypotheses = [asdict(hypothesis) for hypothesis in found]
            source = {field: row[field] for field in fields} if fields[1:] else row[fields[0]]
            yield as_json({"line": example.index + 1, "source": source, "hypotheses": hypotheses})

    wants_scores = options.jsonl or config.decode.n_best > 1
    answer = detailed if wants_scores and not runner.tasks[0].has_vectors else plain
    _stream(runner, rows, answer, options.output, Progress("predicting", total, "lines"))


def score(arguments: list[str]) -> None:
    """Print the natural log-probability of each target, given its source."""
    parser = _parser(score)
    _add_files(parser)
    parser.add_argument("--output", type=Path, help="default: stdout")
    parser.add_argument(
        "--jsonl", action="store_true", help="write each token's log-probability too"
    )
    options = parser.parse_intermixed_args(arguments)
    if len(options.target) > 1 or bool(options.path) == bool(options.source or options.target):
        parser.error("give --source and one --target, or --path")
    refuse_overwriting([*options.source, *options.target, options.path], [options.output])
    from seqtrain.data.fields.field_type import FieldSet
    from seqtrain.data.fields.text import Text
    from seqtrain.inference.files import count_rows, given_files, rows_of

    runner = _runner(options, [options.run, *options.ensemble])
    runner.seq2seq()
    files = given_files(options, FieldSet(runner.inputs.types, {"target": Text()}))
    runner.inputs.file = files.paths[0]
    read = partial(rows_of, files, runner.config)
    total, rows = count_rows(read), read(Reading())

    def answer(examples: list["Example"], window: list[Fields]) -> Iterator[str]:
        for scored in runner.score(examples, [row["target"] for row in window]):
            yield as_json(asdict(scored)) if options.jsonl else f"{scored.log_prob:.6f}"

    _stream(runner, rows, answer, options.output, Progress("scoring", total, "lines"))


def evaluate(arguments: list[str]) -> None:
    """Print a model's metrics as one JSON object. Without files, it uses the run's own data."""
    parser = _parser(evaluate)
    _add_files(parser)
    parser.add_argument(
        "--split", choices=["valid", "test"], help="default: test if the run has it"
    )
    parser.add_argument(
        "--compare", type=Path, metavar="RUN", help="test against it by paired bootstrap"
    )
    parser.add_argument("--intervals", action="store_true", help="put them in the JSON too")
    parser.add_argument("--report", type=Path, metavar="FILE", help="write an HTML page of errors")
    parser.add_argument(
        "--robustness",
        action="store_true",
        help="print a table of scores on altered inputs instead",
    )
    options = parser.parse_intermixed_args(arguments)
    if options.robustness and (options.compare or options.report or options.intervals):
        parser.error("--robustness does not go with --compare, --report or --intervals")
    refuse_overwriting([*options.source, *options.target, options.path], [options.report])
    aligned = options.source or options.target
    if sum(map(bool, (aligned, options.path, options.split))) > 1:
        parser.error("give --source and --target, or --path, or --split")
    from seqtrain.inference import evaluate as scoring
    from seqtrain.inference.error_report import System, page
    from seqtrain.inference.files import given_files
    from seqtrain.inference.intervals import intervals

    def opened(folders: list[Path]) -> tuple["Runner", "Corpus"]:
        runner = _runner(options, folders, (*_KEYS, *_METRIC_KEYS))
        if len(runner.tasks) > 1:
            raise UserError(
                "parallel.devices: evaluate uses one device. Only predict and score use more."
            )
        if options.report and not (runner.tasks[0].has_search and runner.seq2seq().metric_names):
            raise UserError("--report needs outputs to show. Set task.metrics=[bleu,chrf].")
        if aligned or options.path:
            files = given_files(options, runner.config.fields("evaluate"))
            data = scoring.other_data(runner, files)
        else:
            data = scoring.own_data(runner, options.split)
        return runner, scoring.corpus_of(runner, data)

    runner, corpus = opened([options.run, *options.ensemble])
    if options.robustness:
        for line in scoring.robustness(runner, corpus):
            print(line, flush=True)
        return
    ours = scoring.evaluate(runner, corpus)
    _report(runner)
    measure, theirs = runner.tasks[0].statistics, None
    statistics = measure(ours.outputs, ours.texts)
    bounds = intervals(runner, corpus, ours, statistics)
    if bounds:
        spans = (f"{name} {low:.4g} to {high:.4g}" for name, (low, high) in bounds.items())
        log.info("95%% intervals: %s", ", ".join(spans))
    result: dict[str, object] = dict(ours.metrics)
    if options.intervals:
        result["intervals"] = bounds
    if options.compare:
        theirs = scoring.evaluate(*opened([options.compare]))
        if _words(theirs) != _words(ours):
            raise UserError(
                "the two runs have different data. Name files with --source and --target."
            )
        result["compared"] = {"run": str(options.compare), **theirs.metrics}
        result["p_value"] = scoring.paired_bootstrap(runner, ours, theirs)
    print(as_json(result))
    if options.report:
        task, rival = runner.seq2seq(), None
        if theirs:
            measured = measure(theirs.outputs, theirs.texts)
            rival = System(str(options.compare), task, theirs, measured)
        lines = page(System(str(options.run), task, ours, statistics), rival, bounds)
        with text_output(options.report) as stream:
            stream.writelines(f"{line}\n" for line in lines)


def _words(evaluation: "Evaluation") -> list[list[str]]:
    from seqtrain.data.corpus import TAG

    return [text.split() for row in evaluation.texts for name, text in row.items() if name != TAG]


def export(arguments: list[str]) -> None:
    """Write a model in another library's format, and print a program that uses it."""
    parser = _parser(export)
    parser.add_argument("--format", choices=["ctranslate2", "huggingface", "peft"], required=True)
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--int8", action="store_true", help="for CTranslate2: weights in 8 bits")
    options = parser.parse_args(arguments)
    if options.int8 and options.format != "ctranslate2":
        parser.error("--int8 needs --format ctranslate2")
    from seqtrain.inference.exports import export as exporting
    from seqtrain.inference.loading import load_folders

    loaded = load_folders([options.run], options.trust)
    print(exporting.export(loaded, options.format, options.output, int8=options.int8))
