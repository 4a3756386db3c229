"""What a run folder says about its saved model. Reading it runs no code that the run names."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from seqtrain.data.files import natural_order
from seqtrain.keys import Keys
from seqtrain.store.config_file import Record, read_config_file
from seqtrain.store.files import DamagedError, read_json
from seqtrain.store.kinds import Kind, find_run, kind_of
from seqtrain.store.layout import BEST, METRICS, STAGES
from seqtrain.store.run_folder import RunFolder, read_record
from seqtrain.tasks.metrics import HIGHER_IS_BETTER

_NOT_SCORES = ("split", "set", "update", "epoch")
RUN_KINDS = (Kind.UNDER_WAY, Kind.FINISHED, Kind.WITHOUT_CHECKPOINTS)


@dataclass(frozen=True)
class Result:
    """`scores` has keys such as `valid/bleu`, `valid/news/bleu` and `test/bleu`."""

    folder: Path
    keys: Keys
    record: Record
    finished: bool
    updates: int
    minutes: float
    scores: dict[str, Any]
    score: float | None  # by `train.best_by`
    maximizes: bool
    vocabulary: object


def runs_inside(folder: Path) -> list[Path]:
    children = folder.iterdir() if folder.is_dir() else ()
    runs = (path for path in children if kind_of(RunFolder(path).first_stage.path) in RUN_KINDS)
    return sorted(runs, key=natural_order)


def runs_in(folder: Path) -> list[Path]:
    """The run that a folder is, and the runs of a sweep's folder."""
    inside = runs_inside(folder)
    if inside and kind_of(folder) is Kind.EMPTY:
        return inside
    return [find_run(folder).path, *inside]


def read_result(folder: Path) -> Result:
    """A run in stages has the keys of its first, the scores of its last, and the cost of all."""
    whole = RunFolder(folder)
    if whole.first_stage == whole:
        return _of_one_run(folder)
    stages = [_of_one_run(path) for path in runs_inside(whole / STAGES)]
    first = _of_one_run(whole.first_stage.path)
    last = replace(first, folder=folder, finished=False)
    if kind_of(folder) in RUN_KINDS:
        last = _of_one_run(folder)
        stages.append(last)
    return replace(
        last,
        keys=first.keys | {k: v for k, v in last.keys.items() if k.startswith("data.test.")},
        record=replace(first.record, fingerprints=last.record.fingerprints),
        updates=sum(stage.updates for stage in stages),
        minutes=sum(stage.minutes for stage in stages),
    )


def _of_one_run(folder: Path) -> Result:
    run = RunFolder(folder)
    keys, record = read_config_file(folder)
    rows = _rows(run)
    state = _newest_state(run)
    best_by = keys["train.best_by"]
    validations = state.get("validations", {})
    best_update = validations.get("best_update")
    with suppress(DamagedError, KeyError):
        best_update = read_json(run / "model" / BEST)["update"]
    valid = [row for row in rows if row["split"] == "valid" and row["update"] == best_update]
    last = max((row["update"] for row in rows), default=0)
    test = [row for row in rows if row["split"] == "test" and row["update"] >= (best_update or 0)]
    scores: dict[str, Any] = {}
    for row in valid + test[-1:]:
        label = "/".join(filter(None, [row["split"], row.get("set")]))
        scores |= {f"{label}/{key}": value for key, value in row.items() if key not in _NOT_SCORES}
    seconds = state.get("elapsed") or max((row.get("seconds", 0) for row in rows), default=0)
    vocabulary = None
    with suppress(DamagedError, KeyError):
        vocabulary = read_json(run / "vocab" / "vocab.json")["sides"]["target"]["sha256"]
    maximizes = validations.get("maximizes")  # which is known from the first validation on
    return Result(
        folder=folder,
        keys=keys,
        record=record,
        finished=kind_of(folder) is not Kind.UNDER_WAY,
        updates=max(last, state.get("update", 0)),
        minutes=seconds / 60,
        scores=scores,
        score=scores.get(f"valid/{best_by}", valid[0].get(best_by) if valid else None),
        maximizes=best_by.rpartition("/")[2] in HIGHER_IS_BETTER
        if maximizes is None
        else maximizes,
        vocabulary=vocabulary,
    )


def _rows(run: RunFolder) -> list[dict[str, Any]]:
    rows = []
    with suppress(FileNotFoundError), (run / METRICS).open("rb") as lines:
        for line in lines:
            with suppress(ValueError):  # a kill can cut the last one short
                rows.append(json.loads(line))
    return rows


def _newest_state(run: RunFolder) -> dict[str, Any]:
    for checkpoint in reversed(run.checkpoints().values()):
        with suppress(DamagedError, KeyError):
            return dict(read_record(checkpoint)["state"])
    return {}
