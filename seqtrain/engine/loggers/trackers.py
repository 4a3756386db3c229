"""Loggers for experiment trackers. Each keeps its run's id in the run folder, for resumes."""

import importlib
import math
import os
import re
import threading
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from seqtrain.engine.loggers.background import Background
from seqtrain.engine.loggers.logger import Ending, Logger, MetricsRow
from seqtrain.store.files import read_json, write_json

_MLFLOW_STATUS = {
    Ending.FINISHED: "FINISHED",
    Ending.INTERRUPTED: "KILLED",
    Ending.FAILED: "FAILED",
}
_WANDB_EXIT_CODE = {Ending.FINISHED: 0, Ending.INTERRUPTED: 255, Ending.FAILED: 1}  # 255: killed
_WRITING_IDS = threading.Lock()


@dataclass(frozen=True)
class TrackedRun:
    folder: Path
    project: str
    settings: Mapping[str, Any]

    def known_id(self, tracker: str) -> str | None:
        return self._ids().get(tracker)

    def remember_id(self, tracker: str, id: str) -> None:
        with _WRITING_IDS:  # each tracker has a thread
            write_json(self.folder / "trackers.json", self._ids() | {tracker: id})

    def _ids(self) -> dict[str, Any]:
        path = self.folder / "trackers.json"
        return read_json(path) if path.exists() else {}


class MLflow(Logger):
    """MLflow's own variables, such as `MLFLOW_TRACKING_URI`, say where it records."""

    def __init__(self, run: TrackedRun) -> None:
        import mlflow

        self._entities = mlflow.entities
        self._client = mlflow.MlflowClient()
        self._id = run.known_id("mlflow") or self._create(run)
        self._client.update_run(self._id, "RUNNING")
        # MLflow refuses to change a parameter, so what a resume changes becomes a tag.
        logged = self._client.get_run(self._id).data.params
        settings = {_name(key): str(value)[:500] for key, value in run.settings.items()}
        new = [self._entities.Param(k, v) for k, v in settings.items() if k not in logged]
        changed = [
            self._entities.RunTag(k, v) for k, v in settings.items() if logged.get(k, v) != v
        ]
        self._client.log_batch(self._id, params=new, tags=changed)

    def _create(self, run: TrackedRun) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or run.project
        found = self._client.get_experiment_by_name(name)
        experiment = found.experiment_id if found else self._client.create_experiment(name)
        id = self._client.create_run(experiment, run_name=run.folder.name).info.run_id
        run.remember_id("mlflow", id)
        return str(id)

    def row(self, row: MetricsRow) -> None:
        now = time.time_ns() // 10**6
        curves = {_name(tag): value for tag, value in row.curves.items() if math.isfinite(value)}
        metrics = [self._entities.Metric(tag, v, now, row.update) for tag, v in curves.items()]
        self._client.log_batch(self._id, metrics=metrics)

    def samples(self, label: str, update: int, samples: list[dict[str, str]]) -> None:
        self._client.log_dict(self._id, {"samples": samples}, f"{label}/update-{update:08d}.json")

    def close(self, ending: Ending) -> None:
        self._client.set_terminated(self._id, _MLFLOW_STATUS[ending])


def _name(key: str) -> str:
    return re.sub(r"[^\w./ -]", "_", key)


class WandB(Logger):
    """Weights & Biases. Its own variables, such as `WANDB_MODE`, say where it records."""

    def __init__(self, run: TrackedRun) -> None:
        import wandb

        id = run.known_id("wandb") or uuid.uuid4().hex[:16]
        run.remember_id("wandb", id)
        self._table = wandb.Table
        self._run = wandb.init(
            id=id,
            resume="allow",
            project=os.environ.get("WANDB_PROJECT") or run.project,
            name=run.folder.name,
            dir=str(run.folder),
            settings=wandb.Settings(console="off", silent=True),
        )
        self._run.config.update(dict(run.settings), allow_val_change=True)
        # Its own step may only grow, but a resume goes back to its checkpoint.
        self._run.define_metric("*", step_metric="update")

    def row(self, row: MetricsRow) -> None:
        self._run.log({"update": row.update, **row.curves})

    def samples(self, label: str, update: int, samples: list[dict[str, str]]) -> None:
        table = self._table(
            columns=list(samples[0]), data=[[s.get(k, "") for k in samples[0]] for s in samples]
        )
        self._run.log({"update": update, f"{label}/samples": table})

    def close(self, ending: Ending) -> None:
        self._run.finish(exit_code=_WANDB_EXIT_CODE[ending])


TRACKERS = {"mlflow": MLflow, "wandb": WandB}  # by the names of their packages and extras


def open_tracker(name: str, run: TrackedRun) -> Logger:
    importlib.import_module(name)  # here, because imports on two threads can deadlock
    return Background(name, partial(TRACKERS[name], run))


def end_for_ranks(run: TrackedRun, ending: Ending) -> None:
    """Say what a rank that was killed could not. W&B's own service notices that by itself."""
    if run.known_id("mlflow"):
        open_tracker("mlflow", run).close(ending)
