"""One table of several runs: the keys that differ, and each saved model's scores."""

import csv
import fnmatch
import io
import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from seqtrain.keys import inside, shown
from seqtrain.progress import log, printable
from seqtrain.store.files import as_json
from seqtrain.sweeps.results import Result, read_result

Cells = dict[str, Any]  # of one row, by column
_NOT_SHOWN = ("examples", "capped", "bleu_signature")
_BY_TOKEN = ("loss", "ppl", "draft_ppl", "accuracy")


def comparison(folders: Sequence[Path], format: str = "table") -> Iterator[str]:
    """Yield the lines of the table, best first, and warn of scores that are not comparable."""
    results = [read_result(folder) for folder in folders]
    for reason in _incomparable(results):
        log.warning("%s", reason)
    first = results[0]
    best_by = first.keys["train.best_by"]
    sign = -1 if first.maximizes else 1

    def rank(result: Result) -> tuple[bool, float]:
        same = result.keys["train.best_by"] == best_by
        score = result.score if same else result.scores.get(f"valid/{best_by}")
        return score is None, sign * (score or 0)

    yield from FORMATS[format](_rows(sorted(results, key=rank)))


def _rows(results: list[Result]) -> list[Cells]:
    configs = [result.keys for result in results]
    keys = [
        key
        for key in dict.fromkeys(key for config in configs for key in config)
        if key != "run.dir" and len({repr(c[key]) for c in configs if key in c}) > 1
    ]
    in_all = set(configs[0]).intersection(*configs)
    keys += [key for config in configs for key in config if _is_named(key) and key not in in_all]
    names = dict.fromkeys(name for result in results for name in result.scores)
    scores = [name for name in names if name.rpartition("/")[2] not in _NOT_SHOWN]
    return [
        {
            "run": _short(result.folder),
            **{key: config.get(key) for key in keys},
            "updates": result.updates,
            "minutes": round(result.minutes, 2),
            **({} if all(r.finished for r in results) else {"finished": result.finished}),
            **{name: result.scores.get(name) for name in scores},
        }
        for result, config in zip(results, configs, strict=True)
    ]


def _is_named(key: str) -> bool:
    """Whether a run can lack the key without being of another kind."""
    return key.endswith("_target_") or key.startswith(("data.", "augment."))


def _short(folder: Path) -> str:
    is_below = Path(os.path.abspath(folder)).is_relative_to(Path.cwd())
    return os.path.relpath(folder) if is_below else str(folder)


def _incomparable(results: list[Result]) -> Iterator[str]:
    def differ(value: Callable[[Result], object]) -> bool:
        return len({repr(value(result)) for result in results if value(result) is not None}) > 1

    if differ(_validation_data):
        message = "the runs have different validation data, so those scores are not comparable."
        if any(_data(result, "data.valid*") is None for result in results):
            message += " Without data.valid, each seed holds out other examples: give such files."
        yield message
    if differ(lambda result: _data(result, "data.test")):
        yield "the runs have different test data, so those scores are not comparable."
    if differ(lambda result: result.vocabulary):
        yield (
            "the runs have different vocabularies, so their scores by the token are not "
            f"comparable: {', '.join(_BY_TOKEN)}."
        )
    if differ(lambda result: result.scores.get("valid/bleu_signature")):
        yield "the runs have different BLEU signatures, so their BLEU is not comparable."
    if differ(lambda result: result.keys["train.best_by"]):
        best_by = results[0].keys["train.best_by"]
        yield f"the runs differ in train.best_by. They are ordered by {best_by}."


def _data(result: Result, *patterns: str) -> object:
    """All that decides the examples of the splits whose keys are like these."""
    keys = result.keys
    fingerprints = result.record.fingerprints
    splits = sorted(
        split for pattern in patterns for split in fnmatch.filter(fingerprints, pattern)
    )
    found = [(s, fingerprints[s], keys[f"{s}.limit"], keys[f"{s}.tag"]) for s in splits]
    return (found, inside(keys, "data.columns")) if found else None


def _validation_data(result: Result) -> object:
    training = _data(result, "data.train", "data.corpora.*")
    held_out = training, result.keys["data.valid.limit"], result.keys["seed"]
    return _data(result, "data.valid*") or held_out


def _table(rows: list[Cells]) -> Iterator[str]:
    def cell(value: object) -> str:
        return (
            f"{value:.4g}"
            if isinstance(value, float)
            else printable(shown(value)).replace("\n", "\\n")
        )

    def width(text: str) -> int:
        return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)

    lines = [list(map(cell, rows[0])), *([cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (text + " " * (size - width(text)) for text, size in zip(line, widths, strict=True))
        yield "  ".join(cells).rstrip()


def _csv(rows: list[Cells]) -> Iterator[str]:
    def cell(value: object) -> object:
        """A spreadsheet would take these for formulas, unless an apostrophe comes first."""
        if not isinstance(value, str):
            return value
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

    for values in [list(rows[0]), *(list(row.values()) for row in rows)]:
        line = io.StringIO()
        csv.writer(line).writerow(map(cell, values))
        yield line.getvalue().removesuffix("\r\n")


FORMATS: dict[str, Callable[[list[Cells]], Iterator[str]]] = {
    "table": _table,
    "csv": _csv,
    "json": lambda rows: iter([as_json(rows)]),
}
