"""The commands that use a model: `predict`, `score`, `evaluate` and `export`."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from seqtrain.cli.shell import Parser
from seqtrain.errors import UserError
from seqtrain.inference.streaming import Row, windows
from seqtrain.progress import Progress, log
from seqtrain.storage import one_line, refuse_overwriting, text_output

if TYPE_CHECKING:
    from seqtrain.data.corpus import Example
    from seqtrain.engine.evaluation import Evaluation
    from seqtrain.inference.runner import Runner

_KEYS = ("decode", "batch.valid_tokens", "parallel.device", "parallel.precision", "data.encoding")
_METRIC_KEYS = ("task.metrics", "task.bleu_tokenizer", "task.merge_references")


def _parser(command: Callable[[list[str]], None]) -> Parser:
    parser = Parser(prog=f"seqtrain {command.__name__}", description=command.__doc__)
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder or its model folder")
    parser.add_argument(
        "--trust", action="store_true", help="run the classes that the folder names"
    )
    if command is not export:
        parser.add_argument("overrides", nargs="*", metavar="key=value", help=", ".join(_KEYS))
        parser.add_argument(
            "--ensemble", type=Path, action="append", default=[], metavar="RUN",
            help="average with this run too; may be repeated",
        )  # fmt: skip
    return parser


def _runner(options: Namespace, folders: list[Path], keys: tuple[str, ...] = _KEYS) -> "Runner":
    from seqtrain.config.compose import override
    from seqtrain.config.overrides import split_override
    from seqtrain.inference.loading import load_folders
    from seqtrain.inference.runner import Runner

    loaded = load_folders(folders, options.trust)
    config = override(loaded.config, options.overrides)
    for key, _ in map(split_override, options.overrides):
        if not key.startswith(keys):
            raise UserError(f"{key} has no effect on a trained model. These do: {', '.join(keys)}.")
    return Runner(config, loaded.vocabulary, replace(loaded, config=config).on_devices())


def _stream(
    runner: "Runner",
    rows: Iterable[Row],
    answer: Callable[[list["Example"], list[Row]], Iterable[str]],
    output: Path | None,
    progress: Progress,
) -> None:
    typed_at = sys.stdin.isatty() and progress.total is None
    with (
        text_output(output) if output else nullcontext(sys.stdout) as stream,
        nullcontext() if typed_at else progress,
    ):
        done = 0
        for window in windows(rows):
            stream.writelines(f"{line}\n" for line in answer(runner.examples(window, done), window))
            stream.flush()
            done += len(window)
            progress.advance(len(window))
    for note in runner.notes():
        log.warning("%s", note)


def _count(lines: Iterable[object]) -> int:
    return sum(1 for _ in lines)


def _with_prefixes(lines: Iterable[str], prefixes: Iterable[str], name: Path) -> Iterator[Row]:
    for number, (line, prefix) in enumerate(zip_longest(lines, prefixes), 1):
        if line is None or prefix is None:
            raise UserError(
                f"{name}, line {number}: it needs one line, even a blank one, for each input line."
            )
        yield {"source": line, "prefix": prefix}


def predict(arguments: list[str]) -> None:
    """Write one output line for each input line, in order."""
    parser = _parser(predict)
    parser.add_argument("--input", type=Path, help="default: stdin")
    parser.add_argument("--output", type=Path, help="default: stdout")
    parser.add_argument("--prefixes", type=Path, help="a file with the start of each output")
    parser.add_argument(
        "--jsonl", action="store_true", help="write scores too, as decode.n_best does"
    )
    options = parser.parse_intermixed_args(arguments)
    refuse_overwriting(
        [p for p in (options.input, options.prefixes) if p],
        [options.output] if options.output else [],
    )
    from seqtrain.data.lines import read_lines, stream_lines

    runner = _runner(options, [options.run, *options.ensemble])
    runner.origin = f"{options.input or 'stdin'}, line "
    encoding = runner.config.data.encoding
    total = None
    if options.input:
        lines = read_lines(options.input, encoding)
        if options.input.is_file():  # a first pass finds faults before any work is done
            total = _count(read_lines(options.input, encoding))
    else:
        typed = any(key.startswith("data.encoding") for key in options.overrides)
        stdin = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115  # Python would wait for sys.stdin's lock at exit
        lines = stream_lines(stdin, "stdin", encoding if typed else "utf-8")
    rows: Iterable[Row] = ({"source": line} for line in lines)
    if options.prefixes:
        rows = _with_prefixes(lines, read_lines(options.prefixes, encoding), options.prefixes)

    def plain(examples: list["Example"], _: list[Row]) -> Iterator[str]:
        for text in runner.predict(examples):
            runner.counts["joined"] += one_line(text) != text
            yield one_line(text)

    def detailed(examples: list["Example"], window: list[Row]) -> Iterator[str]:
        for example, row, found in zip(examples, window, runner.n_best(examples), strict=True):
            hypotheses = [asdict(hypothesis) for hypothesis in found]
            yield _json(
                {"line": example.index + 1, "source": row["source"], "hypotheses": hypotheses}
            )

    answer = detailed if options.jsonl or runner.config.decode.n_best > 1 else plain
    _stream(runner, rows, answer, options.output, Progress("predicting", total, "lines"))


def _json(record: object) -> str:
    """On one line for every reader, including those that also break at U+2028."""
    text = json.dumps(record, ensure_ascii=False)
    return text if len(text.splitlines()) == 1 else json.dumps(record)


def score(arguments: list[str]) -> None:
    """Print the natural log-probability of each target, given its source."""
    parser = _parser(score)
    parser.add_argument("--source", type=Path, required=True)
    parser.add_argument("--target", type=Path, required=True)
    parser.add_argument("--output", type=Path, help="default: stdout")
    parser.add_argument(
        "--jsonl", action="store_true", help="write each token's log-probability too"
    )
    options = parser.parse_intermixed_args(arguments)
    refuse_overwriting([options.source, options.target], [options.output] if options.output else [])
    from seqtrain.config.sources import format_of
    from seqtrain.data.files import Files, regular_file
    from seqtrain.data.reader import read_rows

    sides = (regular_file(options.source, "--source"),), (regular_file(options.target, "--target"),)
    files = Files(("source", "target"), aligned=sides)
    runner = _runner(options, [options.run, *options.ensemble])
    runner.origin = f"{options.source}, line "
    format = format_of(runner.config.data)
    total = _count(read_rows(files, format))
    rows = (dict(zip(files.fields, row.texts, strict=True)) for row in read_rows(files, format))

    def answer(examples: list["Example"], window: list[Row]) -> Iterator[str]:
        for scored in runner.score(examples, [row["target"] for row in window]):
            yield _json(asdict(scored)) if options.jsonl else f"{scored.log_prob:.6f}"

    _stream(runner, rows, answer, options.output, Progress("scoring", total, "lines"))


def evaluate(arguments: list[str]) -> None:
    """Print a model's metrics as one JSON object. Without files, it uses the run's own data."""
    parser = _parser(evaluate)
    parser.add_argument("--source", type=Path)
    parser.add_argument(
        "--target", type=Path, action="append", help="repeat it for more references"
    )
    parser.add_argument(
        "--split", choices=["valid", "test"], help="default: test if the run has it"
    )
    parser.add_argument(
        "--compare", type=Path, metavar="RUN", help="test against it by paired bootstrap"
    )
    options = parser.parse_intermixed_args(arguments)
    if bool(options.source) != bool(options.target) or (options.source and options.split):
        parser.error("give --source and --target together, or --split, or neither")
    from seqtrain.data.files import regular_file
    from seqtrain.inference import evaluate as scoring

    def scored(folders: list[Path]) -> tuple["Runner", "Evaluation"]:
        runner = _runner(options, folders, (*_KEYS, *_METRIC_KEYS))
        if len(runner.tasks) > 1:
            raise UserError(
                "parallel.devices: evaluate uses one device. Only predict and score use more."
            )
        if options.source:
            references = [regular_file(path, "--target") for path in options.target]
            data = scoring.given_files(runner, regular_file(options.source, "--source"), references)
        else:
            data = scoring.own_data(runner, options.split)
        return runner, scoring.evaluate(runner, data)

    runner, ours = scored([options.run, *options.ensemble])
    result: dict[str, object] = dict(ours.metrics)
    if options.compare:
        _, theirs = scored([options.compare])
        if [t["source"].split() for t in theirs.texts] != [t["source"].split() for t in ours.texts]:
            raise UserError(
                "the two runs have different data. Name files with --source and --target."
            )
        result["compared"] = {"run": str(options.compare), **theirs.metrics}
        result["p_value"] = scoring.paired_bootstrap(runner, ours, theirs)
    print(_json(result))


def export(arguments: list[str]) -> None:
    """Write a model in another library's format, and print a program that uses it."""
    parser = _parser(export)
    parser.add_argument("--format", choices=["ctranslate2"], required=True)
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--int8", action="store_true", help="store the weights in 8 bits")
    options = parser.parse_args(arguments)
    from seqtrain.inference.export import export_ctranslate2
    from seqtrain.inference.loading import load_folders

    print(
        export_ctranslate2(load_folders([options.run], options.trust), options.output, options.int8)
    )
