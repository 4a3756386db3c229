"""Answer the rows of a file or a stream with one line each, in order."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path

from seqtrain.data.example import Example
from seqtrain.data.fields.field_type import FieldSet
from seqtrain.data.fields.text import Text
from seqtrain.data.files import Reading
from seqtrain.data.strings import Fields
from seqtrain.inference.files import GivenFiles, PredictionInput, count_rows, rows_of, with_prefixes
from seqtrain.inference.runner import Runner
from seqtrain.inference.streaming import windows
from seqtrain.progress import Progress
from seqtrain.store.files import as_json, one_line, text_output
from seqtrain.tasks.contrastive import Contrastive

Answer = Callable[[Runner, list[Example], list[Fields]], Iterable[str]]


def predict(
    runner: Runner, given: PredictionInput, prefixes: Path | None, output: Path | None, jsonl: bool
) -> None:
    runner.inputs.file = given.listing
    total = count_rows(given.rows) if given.can_be_read_twice else None
    rows = given.rows(Reading())
    if prefixes:
        runner.seq2seq()
        rows = with_prefixes(rows, prefixes, runner.config)
    has_scores = not isinstance(runner.tasks[0], Contrastive)  # a vector is JSON as it is
    answer = _with_scores if has_scores and (jsonl or runner.config.decode.n_best > 1) else _plain
    _write(runner, rows, answer, output, Progress("predicting", total, "lines"))


def score(runner: Runner, given: GivenFiles, output: Path | None, jsonl: bool) -> None:
    runner.seq2seq()
    files = given.of(FieldSet(runner.inputs.types, {"target": Text()}))
    runner.inputs.file = files.paths[0]
    read = partial(rows_of, files, runner.config)

    def answer(runner: Runner, examples: list[Example], rows: list[Fields]) -> Iterator[str]:
        for scored in runner.score(examples, [row["target"] for row in rows]):
            yield as_json(asdict(scored)) if jsonl else f"{scored.log_prob:.6f}"

    _write(runner, read(Reading()), answer, output, Progress("scoring", count_rows(read), "lines"))


def _plain(runner: Runner, examples: list[Example], _: list[Fields]) -> Iterator[str]:
    for text in map(runner.tasks[0].as_line, runner.answers(examples)):
        runner.findings.joined += one_line(text) != text
        yield one_line(text)


def _with_scores(runner: Runner, examples: list[Example], rows: list[Fields]) -> Iterator[str]:
    fields = runner.inputs.fields
    for example, row, found in zip(examples, rows, runner.n_best(examples), strict=True):
        hypotheses = [asdict(hypothesis) for hypothesis in found]
        source = {field: row[field] for field in fields} if fields[1:] else row[fields[0]]
        yield as_json({"line": example.index + 1, "source": source, "hypotheses": hypotheses})


def _write(
    runner: Runner, rows: Iterable[Fields], answer: Answer, output: Path | None, progress: Progress
) -> None:
    is_typed_in = sys.stdin.isatty() and progress.total is None
    with (
        text_output(output) if output else nullcontext(sys.stdout) as stream,
        nullcontext() if is_typed_in else progress,
    ):
        done = 0
        for window in windows(rows, runner.inputs.weight):
            lines = answer(runner, runner.inputs.examples(window, done), window)
            stream.writelines(f"{line}\n" for line in lines)
            stream.flush()
            done += len(window)
            progress.advance(len(window))
    runner.log_findings()
