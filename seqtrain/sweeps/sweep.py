"""Run `--multirun` through Hydra's sweeper and launcher."""

import itertools
import math
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override

from seqtrain.components import import_object
from seqtrain.config.app import App, as_current
from seqtrain.config.compose import Request, request_of
from seqtrain.config.overrides import literally, quoted
from seqtrain.config.schema import Config
from seqtrain.errors import RunError, UserError
from seqtrain.progress import count
from seqtrain.store.files import read_json
from seqtrain.store.kinds import Kind, kind_of
from seqtrain.sweeps.compare import comparison
from seqtrain.sweeps.folders import varied_keys
from seqtrain.sweeps.job import Outcome, SweepJob
from seqtrain.sweeps.results import RUN_KINDS, runs_inside
from seqtrain.sweeps.slurm import task_for_each_gpu
from seqtrain.tasks.metrics import HIGHER_IS_BETTER, find_metrics
from seqtrain.training.start import new_folder

_MOST_REQUEUES = 100


class Sweep:
    def __init__(self, app: App, overrides: list[str]) -> None:
        self.app = app
        self.overrides = overrides
        typed = self._parsed(overrides)
        self._for_hydra = [o.input_line for o in typed if o.is_hydra_override() and o.input_line]
        of_jobs = [o for o in typed if not o.is_hydra_override()]
        self.first = app.compose([*self._for_hydra, *(_values(o)[0] for o in of_jobs)])
        hydra = self.first.hydra
        self.is_grid = hydra.runtime.choices.get("hydra/sweeper") == "basic"
        listed = [f"{key}={value}" for key, value in (hydra.sweeper.get("params") or {}).items()]
        self._of_jobs = list(
            {o.get_key_element(): o for o in self._parsed(listed) + of_jobs}.values()
        )

    def _parsed(self, overrides: list[str]) -> list[Override]:
        with self.app.loader() as loader:
            return OverridesParser.create(loader).parse_overrides(overrides)

    def requests(self) -> Iterator[Request]:
        """Those of a grid's jobs. For a search, one with a value from each of its ranges."""
        jobs = itertools.product(*map(_values, self._of_jobs))
        for number, job in enumerate(itertools.islice(jobs, None if self.is_grid else 1)):
            numbered = [f"hydra.job.num={number}", f"hydra.job.id={number}"]
            composed = self.app.compose([*self._for_hydra, *job, *numbered])
            with as_current(composed):
                request = request_of(self.app, composed, composed.hydra)
            yield request

    def run(self) -> Iterator[str]:
        """Run all jobs, and yield the lines of a table that compares them."""
        requests = list(self.requests())  # a mistake in the last job shows before the first
        dirs = Counter(request.config.run.dir for request in requests)
        folder = self._named_folder([name for name in dirs if name]) or new_folder(
            requests[0].config
        )
        outcomes = self._launch(folder, dirs, requests[0].config)
        runs = (
            [Path(o.folder) for o in outcomes if o.folder] if self.is_grid else runs_inside(folder)
        )
        if runs:
            yield from comparison(runs)
        failed = [outcome for outcome in outcomes if outcome.error and self.is_grid]
        for outcome in failed:
            if outcome.is_mistake:
                raise UserError(outcome.error)
        if failed:
            raise RunError(f"{count(len(failed), 'job')} failed, the first with: {failed[0].error}")
        if not any(kind_of(run) is Kind.FINISHED for run in runs):
            raise RunError("no job has finished. Their warnings give the causes.")

    def _launch(self, folder: Path, dirs: Counter[str | None], config: Config) -> list[Outcome]:
        shared = frozenset(
            name for name, jobs in dirs.items() if name and self._is_shared(name, jobs)
        )
        parents = {folder, *map(Path, shared)} if None in dirs else set(map(Path, shared))
        earlier = [run for parent in parents for run in _earlier_runs(parent)]
        swept = frozenset(o.key_or_group for o in self._of_jobs if o.is_sweep_override())
        swept |= varied_keys(earlier)  # now, since a job may change the limits of its run
        settings = {"hydra.sweep.dir": quoted(literally(str(folder))), **self._launcher_settings()}
        direction = "minimize" if self.is_grid else self._direction(config)
        if not self.is_grid:
            settings |= self._search_settings(config, direction)
        worst = -math.inf if direction == "maximize" else math.inf
        arguments = [*self.overrides, *(f"{key}={value}" for key, value in settings.items())]

        created = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with tempfile.TemporaryDirectory(prefix=".outcomes-", dir=folder) as name:
                job = SweepJob(self.app, Path(name), shared, swept, earlier, worst, self.is_grid)
                self.app.main(["--multirun", *arguments], job)
                return [Outcome(**read_json(path)) for path in sorted(Path(name).glob("*.json"))]
        finally:
            if not self.first.hydra.output_subdir:  # Hydra's files are opt-in
                (folder / "multirun.yaml").unlink(missing_ok=True)
            _remove_unused(folder, created)

    def _is_shared(self, run_dir: str, jobs: int) -> bool:
        """Whether the jobs with this `run.dir` get folders inside it."""
        has_jobs = kind_of(Path(run_dir)) is Kind.EMPTY and runs_inside(Path(run_dir))
        return jobs > 1 or not self.is_grid or bool(has_jobs)

    def _named_folder(self, dirs: list[str]) -> Path | None:
        """Where Hydra keeps its own files, and the jobs that have no `run.dir`."""
        with as_current(self.first):
            named = dirs[0] if len(dirs) == 1 else self.first.hydra.sweep.dir
        if not named:
            return None
        folder = Path(os.path.abspath(os.path.expanduser(named)))
        if kind_of(folder) in (Kind.MODEL, Kind.OTHER):
            raise UserError(
                f"run.dir: {folder} is {kind_of(folder).value}. Choose another run.dir."
            )
        return folder

    def _direction(self, config: Config) -> str:
        if self._is_typed("hydra.sweeper.direction"):
            typed = self.first.hydra.sweeper.direction
            return str(getattr(typed, "name", typed))
        return "maximize" if _maximizes(config) else "minimize"

    def _search_settings(self, config: Config, direction: str) -> dict[str, Any]:
        sweeper = self.first.hydra.sweeper
        _check_storage(sweeper.get("storage"))
        settings: dict[str, Any] = {}
        if "direction" in sweeper:
            settings["hydra.sweeper.direction"] = direction
        if sweeper.get("sampler", {}).get("seed", 0) is None:  # a repeat then draws the same trials
            settings["hydra.sweeper.sampler.seed"] = config.seed % 2**32
        return settings

    def _launcher_settings(self) -> dict[str, Any]:
        launcher = self.first.hydra.launcher
        settings: dict[str, Any] = {}
        if launcher.get("max_num_timeout") == 0 and not self._is_typed(
            "hydra.launcher.max_num_timeout"
        ):
            settings["hydra.launcher.max_num_timeout"] = _MOST_REQUEUES
        for name, value in task_for_each_gpu(launcher).items():
            settings[f"hydra.launcher.{name}"] = value
        return settings

    def _is_typed(self, key: str) -> bool:
        return any(override.lstrip("+").startswith(f"{key}=") for override in self.overrides)


def _earlier_runs(folder: Path) -> list[Path]:
    if kind_of(folder) in (*RUN_KINDS, Kind.DAMAGED):
        raise UserError(
            f"run.dir: {folder} is a run, and a sweep's jobs need a folder of their own. Choose "
            "another run.dir."
        )
    return runs_inside(folder)


def _check_storage(storage: str | None) -> None:
    """Hydra's sweeper needs Optuna 2, which fails on SQLAlchemy 2 with a bare assertion."""
    if not storage or storage.startswith("redis"):
        return
    if version("optuna").startswith("2.") and not version("sqlalchemy").startswith("1."):
        raise UserError(
            f"hydra.sweeper.storage: Optuna {version('optuna')} cannot use a database with "
            f"SQLAlchemy {version('sqlalchemy')}. Remove the key: the runs in run.dir are the "
            "record, and the same command goes on with the search."
        )


def _maximizes(config: Config) -> bool:
    """The direction of `train.best_by`, as far as can be told before the task is built."""
    name = config.train.best_by.rpartition("/")[2]
    for metric in find_metrics(config.task.arguments().get("metrics", []), "auto"):
        if metric.name == name:
            return metric.higher_is_better
    task = import_object(config.task.import_path, "task._target_")
    return name in getattr(task, "higher_is_better", HIGHER_IS_BETTER)


def _values(override: Override) -> list[str]:
    """One override for each of its values. An interval stands for its start."""
    if not override.is_sweep_override():
        return [str(override.input_line)]
    key = override.get_key_element()
    interval = override.value()
    if override.is_interval_sweep():
        return [f"{key}={interval.start}"]  # type: ignore[union-attr]
    return [f"{key}={value}" for value in override.sweep_string_iterator()]


def _remove_unused(folder: Path, created: list[Path]) -> None:
    """Hydra makes a folder for each job, even for one that runs elsewhere or never starts."""
    for path in folder.glob("[0-9]*"):
        with suppress(OSError):
            path.rmdir()
    with suppress(OSError):
        for path in created:
            path.rmdir()
