"""Answer the rows of a file or a stream with one line each, in order."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TextIO

from seqtrain.data.example import Example
from seqtrain.data.fields.field_type import FieldSet
from seqtrain.data.fields.text import Text
from seqtrain.data.files import Reading
from seqtrain.errors import UserError
from seqtrain.inference.files import (
    GivenFiles,
    Item,
    PredictionInput,
    count_rows,
    items_of,
    outputs_beside,
    with_prefixes,
)
from seqtrain.inference.runner import Runner
from seqtrain.inference.streaming import windows
from seqtrain.progress import Progress
from seqtrain.store.files import as_json, one_line

Answer = Callable[[Runner, list[Example], list[Item]], Iterable[str]]
_DOCUMENTS = (
    ".xlsx", ".ods", ".docx", ".parquet", ".po", ".tmx", ".xlf", ".xliff", ".sdlxliff",
    ".md", ".html",
)  # fmt: skip


def predict(
    runner: Runner, given: PredictionInput, prefixes: Path | None, output: Path | None, jsonl: bool
) -> None:
    outputs = outputs_beside([*given.files, prefixes], [runner.loaded])
    outputs.check_file(output)
    if output and output.suffix.lower() in _DOCUMENTS:
        raise UserError(
            f"--output {output}: predict writes lines of text, not such a file. Use seqtrain "
            "translate, or choose a name that ends in .txt, or in .jsonl with --jsonl."
        )
    runner.inputs.file = given.listing
    total = count_rows(given.items) if given.can_be_read_twice else None
    items = given.items(Reading())
    if prefixes:
        runner.require_search()
        items = with_prefixes(items, prefixes, runner.config)
    has_scores = not runner.gives_vectors  # a vector is JSON as it is
    answer = _with_scores if has_scores and (jsonl or runner.config.decode.n_best > 1) else _plain
    with outputs.text(output) as stream:
        _write(runner, items, answer, stream, Progress("predicting", total, "lines"))


def score(runner: Runner, given: GivenFiles, output: Path | None, jsonl: bool) -> None:
    runner.require_search()
    files = given.of(FieldSet(runner.inputs.types, {"target": Text()}))
    runner.inputs.file = files.paths[0]
    read = partial(items_of, files, runner.config)

    def answer(runner: Runner, examples: list[Example], items: list[Item]) -> Iterator[str]:
        found = runner.score(examples, [item.texts["target"] for item in items])
        for item, scored in zip(items, found, strict=True):
            if item.row and item.row.skipped:
                yield as_json(_place(item)) if jsonl else ""
            else:
                scores = asdict(scored)
                del scores["confidence"], scores["flags"]  # which only an output has
                yield as_json(scores | _place(item)) if jsonl else f"{scored.log_prob:.6f}"

    with outputs_beside(files.paths, [runner.loaded]).text(output) as stream:
        _write(
            runner, read(Reading()), answer, stream, Progress("scoring", count_rows(read), "lines")
        )


def _plain(runner: Runner, examples: list[Example], _: list[Item]) -> Iterator[str]:
    for text in map(runner.as_line, runner.answers(examples)):
        line = one_line(text.strip("\n"))
        runner.findings.joined += line != text
        yield line


def _with_scores(runner: Runner, examples: list[Example], items: list[Item]) -> Iterator[str]:
    fields = runner.inputs.fields
    for example, item, found in zip(examples, items, runner.n_best(examples), strict=True):
        texts = {field: item.texts[field] for field in fields}
        source = texts if fields[1:] else texts[fields[0]]
        hypotheses = [asdict(hypothesis) for hypothesis in found]
        yield as_json(
            {"line": example.index + 1, **_place(item), "source": source, "hypotheses": hypotheses}
        )


def _place(item: Item) -> dict[str, object]:
    if not (row := item.row):
        return {}
    place = {"file": str(row.path), "row": row.line, "id": row.id, "skipped": row.skipped}
    return {name: value for name, value in place.items() if value is not None}


def _write(
    runner: Runner, items: Iterable[Item], answer: Answer, stream: TextIO, progress: Progress
) -> None:
    inputs = runner.inputs
    is_typed_in = sys.stdin.isatty() and progress.total is None
    with nullcontext() if is_typed_in else progress:
        done = 0
        for window in windows(items, lambda item: inputs.weight(item.texts)):
            inputs.places = {n: item.row.origin for n, item in enumerate(window, done) if item.row}
            examples = inputs.examples([item.texts for item in window], done)
            stream.writelines(f"{line}\n" for line in answer(runner, examples, window))
            stream.flush()
            done += len(window)
            progress.advance(len(window))
    runner.log_findings()
