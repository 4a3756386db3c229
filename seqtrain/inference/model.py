"""A trained model: raw strings in, raw strings out."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from seqtrain.config.checks import with_values
from seqtrain.config.stored import require_resolved
from seqtrain.data.example import Example
from seqtrain.data.fields.text import Text
from seqtrain.data.in_memory import table_of
from seqtrain.data.ragged import Array
from seqtrain.errors import UserError
from seqtrain.generation.hypotheses import Hypothesis
from seqtrain.inference.evaluate import corpus_of, evaluated
from seqtrain.inference.files import GivenFiles
from seqtrain.inference.loading import for_other_files
from seqtrain.inference.runner import Runner
from seqtrain.inference.translate import Summary, translate_path
from seqtrain.keys import Keys
from seqtrain.progress import quietly_but_for_warnings
from seqtrain.store.files import Folder
from seqtrain.tasks.metrics import Metrics
from seqtrain.vocab.tokenizer import Tokenizer
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.tasks.task import Heatmap

# A text, the path of an audio file, or several fields by name.
Source = str | os.PathLike[str] | Mapping[str, str | Sequence[str]]


class Model:
    """A trained model, as `seqtrain.load` returns it.

    A source is a string, the path of an audio file, or a dict if the model has several source
    fields. A DataFrame gives its rows. Every method takes the `decode.*` keys as keyword options,
    such as `beam_size=1`. Doubtful inputs, and outputs that reach the length cap, give a warning.
    """

    def __init__(self, runner: Runner) -> None:
        self._first = runner

    @property
    def module(self) -> "nn.Module":
        """The `nn.Module` itself, in evaluation mode. A pretrained one is that of transformers."""
        return self._first.module()

    @property
    def tokenizer(self) -> Tokenizer:
        """That of the sources, with `encode`, `decode` and the list of its `pieces`."""
        return self.vocabulary["source"]

    @property
    def vocabulary(self) -> Vocabulary:
        """The tokenizers of both sides."""
        return self._first.vocabulary

    def _runner(self, options: dict[str, Any], keys: Keys | None = None) -> Runner:
        values = (keys or {}) | {
            f"decode.{name}": os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in options.items()
        }
        if not values:
            return self._first.with_new_findings()
        return self._first.with_config(require_resolved(with_values(self._first.config, values)))

    @overload
    def predict(self, sources: Source, *, prefixes: None = None, **options: Any) -> str: ...

    @overload
    def predict(
        self, sources: Iterable[Source], *, prefixes: Iterable[str] | None = None, **options: Any
    ) -> list[str]: ...

    def predict(
        self, sources: Any, *, prefixes: Iterable[str] | None = None, **options: Any
    ) -> Any:
        """Return one output for each source, or one for a single source.

        Args:
            sources: A source, or any number of them.
            prefixes: For each source, a text that its output has to start with.
            options: `decode.*` keys.
        """
        if options.get("n_best", 1) != 1:
            raise UserError("predict gives one output for each source. For more, call n_best.")
        runner = self._runner(options)
        if prefixes is not None:
            runner.require_search()
        answers = runner.answers(_examples(runner, sources, prefix=prefixes))
        runner.warn()
        outputs = runner.as_python(answers)
        return outputs[0] if _is_single(sources) else outputs

    def translate_file(
        self, path: Folder, output: Folder, *, review_below: float | None = None, **options: Any
    ) -> Summary:
        """Do what `seqtrain translate` does.

        Args:
            path: A document, or a folder of them.
            output: The file to write, or a new folder.
            review_below: Mark the units with a lower confidence than this, and those with flags.
            options: `decode.*` keys.
        """
        runner = self._runner(options)
        config = replace(runner.config, data=for_other_files(runner.loaded))
        runner = runner.with_config(config)
        with quietly_but_for_warnings():
            summary = translate_path(runner, Path(path), Path(output), review_below)
        runner.warn()
        return summary

    def encode(self, sentences: Iterable[str], **options: Any) -> Array:
        """Return `[sentences, dim]` vectors of length 1, or one vector for a single string."""
        if not self._first.gives_vectors:
            raise UserError("this model gives no vectors. Train one with +recipe=simcse.")
        vectors: Any = self.predict(sentences, **options)
        return vectors

    def n_best(
        self,
        sources: Iterable[Source],
        n: int,
        *,
        prefixes: Iterable[str] | None = None,
        **options: Any,
    ) -> list[list[Hypothesis]]:
        """Return `n` scored outputs for each source, best first.

        Args:
            sources: Any number of sources.
            n: How many outputs each gets. A search may find fewer different ones.
            prefixes: For each source, a text that its outputs have to start with.
            options: `decode.*` keys.
        """
        runner = self._runner({**options, "n_best": n})
        lists = runner.n_best(_examples(runner, sources, prefix=prefixes))
        runner.warn()
        return lists

    def score(
        self, sources: Iterable[Source], targets: Iterable[str], **options: Any
    ) -> list[float]:
        """Return the natural log-probability of each target, given its source."""
        runner = self._runner(options)
        texts = _listed(targets)
        runner.require_search()
        scored = runner.score(_examples(runner, sources, target=texts), texts)
        runner.warn()
        return [hypothesis.log_prob for hypothesis in scored]

    def evaluate(
        self,
        data: Any = None,
        targets: Iterable[str] | None = None,
        *,
        metrics: Sequence[str] | None = None,
        **options: Any,
    ) -> Metrics:
        """Return the scores that `seqtrain evaluate` prints.

        Args:
            data: Examples in any form that `train` takes, or only their sources beside `targets`.
                By default the run's test data, or else its validation data.
            targets: The reference of each source.
            metrics: In place of `task.metrics`.
            options: `decode.*` keys.
        """
        keys: Keys = {} if metrics is None else {"task.metrics": _listed(metrics)}
        if not all(isinstance(name, str) for name in keys.get("task.metrics", ())):
            raise UserError("metrics takes names. Give a Metric as 'my_module.my_metric'.")
        if targets is not None:
            columns = _listed(data), _listed(targets)
            if len(columns[0]) != len(columns[1]):
                raise UserError(f"{len(columns[0])} sources need as many targets.")
            if any(isinstance(target, list | tuple) for target in columns[1]):
                raise UserError(
                    "a target is one text. For several references, repeat the source, in a model "
                    "that has task.merge_references=true."
                )
            data = list(zip(*columns, strict=True))
        runner = self._runner(options, keys)
        table = None
        if data is not None:
            reading = for_other_files(runner.loaded)
            table = table_of(data, "data", reading.format().columns)
            config = replace(runner.config, data=reading)
            runner = runner.with_config(config)
        given = GivenFiles(table, [])
        with quietly_but_for_warnings():
            scores = evaluated(runner, corpus_of(runner, given, None)).metrics
        runner.warn()
        return scores

    def attention(self, source: Source, target: str | None = None, **options: Any) -> "Heatmap":
        """Return where the last layer looks in a source while it writes `target`, or its output."""
        runner = self._runner(options)
        target = self.predict(source, **options) if target is None else target
        (example,) = _examples(runner, source, target=[target])
        if heatmap := runner.heatmap(example):
            return heatmap
        raise UserError(
            "there is no picture of this attention. It needs a built-in model with its own "
            "attention, and texts of at most 1,000 tokens."
        )


def _is_single(values: object) -> bool:
    return isinstance(values, str | os.PathLike | Mapping)


def _listed(values: Any) -> list[Any]:
    return [values] if _is_single(values) else list(values)


def _examples(runner: Runner, sources: Any, **columns: Iterable[str] | None) -> list[Example]:
    fields = runner.inputs.fields
    if hasattr(sources, "columns"):
        sources = _rows_of_frame(sources, fields, runner.config.data.format().columns)
    rows = [_named(source, fields, number) for number, source in enumerate(_listed(sources), 1)]
    for field, texts in {f: _listed(c) for f, c in columns.items() if c is not None}.items():
        if len(texts) != len(rows):
            raise UserError(f"{len(rows)} sources need as many of {field}, not {len(texts)}.")
        rows = [{**row, field: text} for row, text in zip(rows, texts, strict=True)]
    for number, row in enumerate(rows, 1):
        for field, value in row.items():
            row[field] = runner.inputs.types.get(field, Text()).from_python(
                value, f"{field} {number}"
            )
    return runner.inputs.examples(rows)


def _rows_of_frame(
    frame: Any, fields: tuple[str, ...], columns: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Iterating over a DataFrame would give the names of its columns. A missing cell is blank."""
    names = list(frame.columns)
    by_name = {str(name).strip().casefold(): name for name in names}
    chosen = [by_name.get(columns.get(f, f).casefold(), by_name.get(f)) for f in fields]
    if len(names) == 1 == len(fields):
        chosen = names
    if None in chosen:
        raise UserError(
            f"the table needs the columns {', '.join(columns.get(f, f) for f in fields)}, and has "
            f"{', '.join(map(str, names))}. Rename them, or pass one column."
        )
    cells = zip(*(frame[name] for name in chosen), strict=True)
    return [dict(zip(fields, map(_blank_if_missing, row), strict=True)) for row in cells]


def _blank_if_missing(cell: Any) -> Any:
    is_missing = not isinstance(cell, str) and str(cell) in ("None", "nan", "<NA>")
    return "" if is_missing else cell


def _named(source: Any, fields: tuple[str, ...], number: int) -> dict[str, Any]:
    given = source if isinstance(source, Mapping) else {fields[0]: source}
    if len(fields) == 1 and "messages" in given:  # a row of a chat log
        given = {fields[0]: dict(given), **given}
    if not set(fields) <= set(given):
        raise UserError(f"source {number} has to be a dict with the keys {', '.join(fields)}.")
    return {field: given[field] for field in fields}
