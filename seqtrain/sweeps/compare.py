"""One table of several runs: the keys that differ, and each saved model's scores."""

import fnmatch
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from seqtrain.errors import UserError, suggestion
from seqtrain.keys import Keys, inside
from seqtrain.progress import log
from seqtrain.sweeps.groups import grouped, scores_of, settings, spread, welch
from seqtrain.sweeps.results import Result, read_result
from seqtrain.sweeps.tables import FORMATS, Cells
from seqtrain.tasks.metrics import BY_TOKEN

_NOT_SHOWN = ("examples", "capped", "bleu_signature")


@dataclass(frozen=True)
class Columns:
    """`metrics` names the scores to show. `is_full` asks for all that there is."""

    metrics: Sequence[str] = ()
    is_full: bool = False

    def keys(self, configs: Sequence[Keys]) -> list[str]:
        keys = [
            key
            for key in dict.fromkeys(key for config in configs for key in config)
            if key != "run.dir" and len({repr(c[key]) for c in configs if key in c}) > 1
        ]
        in_all = set(configs[0]).intersection(*configs)
        in_some = (k for c in configs for k in c if k not in in_all and c[k] is not None)
        return list(dict.fromkeys([*keys, *filter(_is_named, in_some)]))

    def scores(self, results: Sequence[Result]) -> list[str]:
        """By default `train.best_by` and the first of `task.metrics`, in validation and test."""
        names = list(dict.fromkeys(name for result in results for name in result.scores))
        if self.is_full and not self.metrics:
            return [name for name in names if name.rpartition("/")[2] not in _NOT_SHOWN]
        keys = results[0].keys
        usual = [keys["train.best_by"], *(keys.get("task.metrics") or [])[:1]]
        for metric in self.metrics:
            if not any(_is_called(name, metric) for name in names):
                known = dict.fromkeys(name.partition("/")[2] for name in names)
                raise UserError(f"--metrics: no run has {metric}. {suggestion(metric, known)}")
        return [name for name in names if any(_is_called(name, m) for m in self.metrics or usual)]


def _is_called(score: str, metric: str) -> bool:
    return metric in (score, score.partition("/")[2])


def comparison(
    folders: Sequence[Path],
    format: str = "table",
    columns: Columns | None = None,
    over: str | None = None,
) -> Iterator[str]:
    """Yield the lines of the table, and warn of scores that are not comparable."""
    results = [read_result(folder) for folder in folders]
    for reason in _incomparable(results):
        log.warning("%s", reason)
    columns = columns or Columns()
    rows = _of_groups(results, columns, over) if over else _of_runs(_best_first(results), columns)
    yield from FORMATS[format](rows)


def _best_first(results: list[Result]) -> list[Result]:
    best_by = results[0].keys["train.best_by"]
    sign = -1 if results[0].maximizes else 1

    def rank(result: Result) -> tuple[bool, float]:
        same = result.keys["train.best_by"] == best_by
        score = result.score if same else result.scores.get(f"valid/{best_by}")
        return score is None, sign * (score or 0)

    return sorted(results, key=rank)


def _of_runs(results: list[Result], columns: Columns) -> list[Cells]:
    asked = [r.keys if columns.is_full else r.record.as_asked(r.keys) for r in results]
    keys = columns.keys(asked)
    scores = columns.scores(results)
    return [
        {
            "run": _short(result.folder),
            **{key: result.keys.get(key) for key in keys},
            "updates": result.updates,
            "minutes": round(result.minutes, 2),
            **({} if all(r.finished for r in results) else {"finished": result.finished}),
            **{name: result.scores.get(name) for name in scores},
        }
        for result in results
    ]


def _of_groups(results: list[Result], columns: Columns, over: str) -> list[Cells]:
    """The first group is the baseline, which the others are tested against."""
    groups = grouped(results, over)
    configs = [settings(group[0], over) for group in groups]
    keys = columns.keys(configs)
    rows = []
    for group, config in zip(groups, configs, strict=True):
        row: Cells = {**{key: config.get(key) for key in keys}, "runs": len(group)}
        for name in columns.scores(results):
            scores = scores_of(group, name)
            row[name] = spread(scores)
            if groups[1:]:
                baseline = [] if group is groups[0] else scores_of(groups[0], name)
                row[f"{name}/p"] = welch(scores, baseline)
        rows.append(row)
    return rows


def _is_named(key: str) -> bool:
    """Whether a run can lack the key without being of another kind."""
    parts = ("model.feed_forward.", "model.attention.", "train.callbacks.")
    return key.endswith("_target_") or key.startswith(("data.", "augment.", *parts))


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
            f"comparable: {', '.join(BY_TOKEN)}."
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
    columns = [inside(keys, f"{owner}.columns") for owner in ("data", *splits)]
    return (found, columns) if found else None


def _validation_data(result: Result) -> object:
    training = _data(result, "data.train", "data.corpora.*")
    held_out = training, result.keys["data.valid.limit"], result.keys["seed"]
    return _data(result, "data.valid*") or held_out
