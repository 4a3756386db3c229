"""The commands that use a model: `predict`, `translate`, `score`, `evaluate` and `export`."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqtrain.cli.shell import Parser
from seqtrain.data.files import READING_KEYS
from seqtrain.errors import UserError
from seqtrain.progress import log
from seqtrain.store.files import as_json

if TYPE_CHECKING:
    from seqtrain.inference.files import GivenFiles
    from seqtrain.training.trained import Trained

_KEYS = (
    "decode", "batch.valid_tokens", "parallel.device", "parallel.precision", "data.audio_dir",
    *READING_KEYS,
)  # fmt: skip
_METRIC_KEYS = (
    "task.metrics",
    "task.bleu_tokenizer",
    "task.rouge_stemming",
    "task.merge_references",
)


def _parser(command: Callable[[list[str]], None]) -> Parser:
    parser = Parser(prog=f"seqtrain {command.__name__}", description=command.__doc__)
    what = "a run folder or its model folder"
    if command is not export:
        what += ", a translator's export to CTranslate2, or a Hugging Face model"
    parser.add_argument("run", type=Path, metavar="RUN", help=what)
    if command is translate:
        parser.add_argument("file", type=Path, metavar="FILE", help="a document, or a folder")
    parser.add_trust()
    if command is export:
        parser.add_argument("overrides", nargs="*", metavar="key=value", help="decode")
    else:
        parser.add_argument("overrides", nargs="*", metavar="key=value", help=", ".join(_KEYS))
        parser.add_argument(
            "--ensemble", type=Path, action="append", default=[], metavar="RUN",
            help="average with this run too; may be repeated",
        )  # fmt: skip
    return parser


def _load(
    options: Namespace, given: "GivenFiles", keys: tuple[str, ...] = _KEYS
) -> list["Trained"]:
    """The command's model or ensemble, and then any that it is compared with."""
    systems = [[options.run, *getattr(options, "ensemble", [])]]
    if rival := getattr(options, "compare", None):
        systems.append([rival])
    return load(systems, options.overrides, given, options.trust, keys)


def load(
    systems: list[list[Path]],
    overrides: list[str],
    given: "GivenFiles",
    trust: bool,
    keys: tuple[str, ...],
) -> list["Trained"]:
    """`keys` are those that the command has a use for."""
    from seqtrain.allocator import tune_memory
    from seqtrain.inference.hub_models import MODEL_KEYS, is_hub_model
    from seqtrain.inference.loading import key_of, load_systems

    tune_memory()
    loaded = load_systems(systems, overrides, given, trust)
    has_hub_model = any(is_hub_model(folder) for folders in systems for folder in folders)
    usable = (*keys, *MODEL_KEYS) if has_hub_model else keys
    for key in map(key_of, overrides):
        if not key.startswith(usable):
            raise UserError(f"{key} has no effect on a trained model. These do: {', '.join(keys)}.")
    return loaded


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
    from seqtrain.inference import lines
    from seqtrain.inference.files import GivenFiles, PredictionInput
    from seqtrain.inference.loading import open_runner

    given = GivenFiles(options.path, options.input)
    runner = open_runner(*_load(options, given))
    has_encoding = any(key.startswith("data.encoding") for key in options.overrides)
    rows = PredictionInput(given, runner.config, stdin_encoding=has_encoding)
    lines.predict(runner, rows, options.prefixes, options.output, options.jsonl)


def translate(arguments: list[str]) -> None:
    """Translate a catalogue, a table or a page, and write the same kind of file."""
    parser = _parser(translate)
    parser.add_argument("--output", type=Path, required=True, help="a file, or a new folder")
    parser.add_argument(
        "--review-below", type=float, metavar="CHRF",
        help="mark the units with a lower confidence, and those with flags",
    )  # fmt: skip
    options = parser.parse_intermixed_args(arguments)
    from seqtrain.inference.files import GivenFiles
    from seqtrain.inference.loading import open_runner
    from seqtrain.inference.translate import translate_path

    runner = open_runner(*_load(options, GivenFiles(options.file, [])))
    summary = translate_path(runner, options.file, options.output, options.review_below)
    runner.log_findings()
    log.info("%s", summary)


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
    from seqtrain.inference import lines
    from seqtrain.inference.files import GivenFiles
    from seqtrain.inference.loading import open_runner

    given = GivenFiles(options.path, options.source, options.target)
    runner = open_runner(*_load(options, given))
    lines.score(runner, given, options.output, options.jsonl)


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
    parser.add_argument("--output", type=Path, metavar="FILE", help="keep the model's outputs")
    parser.add_argument(
        "--hypotheses", type=Path, metavar="FILE", help="score these outputs in place of RUN's"
    )
    parser.add_argument("--intervals", action="store_true", help="put them in the JSON too")
    parser.add_argument("--report", type=Path, metavar="FILE", help="write an HTML page of errors")
    parser.add_argument(
        "--robustness",
        action="store_true",
        help="print a table of scores on altered inputs instead",
    )
    options = parser.parse_intermixed_args(arguments)
    others = ("compare", "report", "intervals", "output", "hypotheses")
    for name in others:
        if options.robustness and getattr(options, name):
            parser.error(f"--robustness does not go with --{name}")
    if options.output and options.output == options.report:
        parser.error("--output and --report need two files")
    aligned = options.source or options.target
    if sum(map(bool, (aligned, options.path, options.split))) > 1:
        parser.error("give --source and --target, or --path, or --split")
    from seqtrain.inference.assessment import Assessment, require_outputs, scoring_like
    from seqtrain.inference.evaluate import corpus_of, robustness
    from seqtrain.inference.files import GivenFiles, outputs_beside
    from seqtrain.inference.loading import open_runner

    given = GivenFiles(options.path, options.source, options.target)
    systems = _load(options, given, (*_KEYS, *_METRIC_KEYS))
    runner, *rivals = map(open_runner, systems)
    for name in ("report", "output"):
        if getattr(options, name):
            require_outputs(runner, f"--{name}")
    corpus, *theirs = (corpus_of(each, given, options.split) for each in (runner, *rivals))
    data = [path for part in corpus.parts for path in part.texts.files.paths]
    outputs = outputs_beside([*data, options.hypotheses], systems)
    outputs.check_file(options.report)
    outputs.check_file(options.output)
    if options.robustness:
        for line in robustness(runner, corpus):
            print(line, flush=True)
        return
    if options.hypotheses:
        ours = Assessment.of_file(options.hypotheses, runner, corpus)
    else:
        ours = Assessment.of_model(str(options.run), runner, corpus)
    if options.output:
        with outputs.text(options.output) as stream:
            ours.write_outputs(stream)
    ours.log_intervals()
    result: dict[str, object] = dict(ours.evaluation.metrics)
    if options.intervals:
        result["intervals"] = ours.intervals
    rival = None
    if options.compare:
        rival = Assessment.of_model(
            str(options.compare), scoring_like(rivals[0], runner), theirs[0]
        )
        result["compared"] = {"run": rival.name, **rival.evaluation.metrics}
        result["p_value"] = ours.p_values(rival)
    print(as_json(result))
    if options.report:
        with outputs.text(options.report) as stream:
            ours.write_report(stream, rival)


def export(arguments: list[str]) -> None:
    """Write a model in another library's format, and print a program that uses it."""
    parser = _parser(export)
    parser.add_argument("--format", choices=["ctranslate2", "huggingface", "peft"], required=True)
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--int8", action="store_true", help="for CTranslate2: weights in 8 bits")
    options = parser.parse_intermixed_args(arguments)
    if options.int8 and options.format != "ctranslate2":
        parser.error("--int8 needs --format ctranslate2")
    from seqtrain.inference.exports import export as exporting
    from seqtrain.inference.files import GivenFiles
    from seqtrain.training.loading import Loaded

    (loaded,) = _load(options, GivenFiles(None, []), ("decode",))
    if not isinstance(loaded, Loaded):
        raise UserError(f"{options.run} is an export already. Give the run that it came from.")
    print(exporting.export(loaded, options.format, options.output, int8=options.int8))
