"""Run `--multirun` through Hydra's sweeper and launcher."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import OmegaConf

from seqtrain.config.compose import Request, as_current, request_of
from seqtrain.config.loader import Loader
from seqtrain.config.overrides import in_grammar
from seqtrain.errors import RunError, UserError
from seqtrain.progress import count
from seqtrain.store.kinds import Kind, kind_of
from seqtrain.sweeps.compare import comparison
from seqtrain.sweeps.job import Job
from seqtrain.sweeps.results import RUN_KINDS, runs_in, runs_inside
from seqtrain.sweeps.slurm import task_for_each_gpu
from seqtrain.training.start import new_folder

_MOST_REQUEUES = 100


class Sweep:
    def __init__(self, loader: Loader, config_name: str, overrides: list[str]) -> None:
        self.loader, self.config_name, self.overrides = loader, config_name, overrides
        self.master = loader.load_configuration(config_name, overrides, RunMode.MULTIRUN)
        hydra = self.master.hydra
        self.is_grid = hydra.runtime.choices.get("hydra/sweeper") == "basic"
        listed = [f"{key}={value}" for key, value in (hydra.sweeper.get("params") or {}).items()]
        typed: Any = OmegaConf.to_container(hydra.overrides.task)  # `${key}` differs by the job
        self._parsed = OverridesParser.create(loader).parse_overrides([*listed, *typed])

    def requests(self) -> Iterator[Request]:
        """Those of a grid's jobs. For a search, one with a value from each of its ranges."""
        if self.is_grid:
            (jobs,) = BasicSweeper.split_arguments(self._parsed, None)
        else:
            jobs = [[f"{o.get_key_element()}={_first_value(o)}" for o in self._parsed]]
        for number, job in enumerate(jobs):
            loaded = self.loader.load_sweep_config(self.master, job)
            loaded.hydra.job.num = loaded.hydra.job.id = number
            with as_current(loaded):
                yield request_of(loaded, loaded.hydra)

    def run(self) -> Iterator[str]:
        """Run all jobs, and yield the lines of a table that compares them."""
        requests = list(self.requests())  # a mistake in the last job shows before the first
        dirs = Counter(request.config.run.dir for request in requests)
        shared = {name for name, jobs in dirs.items() if name and self._is_shared(name, jobs)}
        named = self._named_folder([name for name in dirs if name])
        folder = named or new_folder(requests[0].config)
        created = [path for path in (folder, *folder.parents) if not path.exists()]
        settings = {"hydra.sweep.dir": in_grammar("run.dir", str(folder))}
        swept = frozenset(o.key_or_group for o in self._parsed if o.is_sweep_override())
        parents = {folder, *map(Path, shared)} if None in dirs else set(map(Path, shared))
        earlier = [run for parent in parents for run in _earlier_runs(parent)]
        job = Job(frozenset(shared), swept, earlier, stops_at_mistake=self.is_grid)
        if not self.is_grid:
            settings |= self._search_settings(requests[0], job)
        settings |= self._launcher_settings()

        overrides = [*self.overrides, *(f"{key}={value}" for key, value in settings.items())]
        try:
            returned = Hydra("seqtrain", self.loader).multirun(self.config_name, job, overrides)
        finally:
            if not self.master.hydra.output_subdir and folder.is_dir():  # Hydra's files are opt-in
                (folder / "multirun.yaml").unlink(missing_ok=True)
            _remove_unused(folder, created)
        outcomes = [result.return_value for batch in returned or () for result in batch]
        runs = [o.folder for o in outcomes if o.folder] if self.is_grid else runs_in(folder)
        if runs:
            yield from comparison(runs)
        errors = [outcome.error for outcome in outcomes if outcome.error]
        for error in errors:
            if isinstance(error, UserError):
                raise error
        if errors:
            raise RunError(f"{count(len(errors), 'job')} failed, the first with: {errors[0]}")
        if not any(kind_of(run) is Kind.FINISHED for run in runs):
            raise RunError("no job has finished. Their warnings give the causes.")

    def _is_shared(self, run_dir: str, jobs: int) -> bool:
        """Whether the jobs with this `run.dir` get folders inside it."""
        has_jobs = kind_of(Path(run_dir)) is Kind.EMPTY and runs_inside(Path(run_dir))
        return jobs > 1 or not self.is_grid or bool(has_jobs)

    def _named_folder(self, dirs: list[str]) -> Path | None:
        """Where Hydra keeps its own files, and the jobs that have no `run.dir`."""
        with as_current(self.master):
            named = dirs[0] if len(dirs) == 1 else self.master.hydra.sweep.dir
        if not named:
            return None
        folder = Path(os.path.abspath(os.path.expanduser(named)))
        if kind_of(folder) in (Kind.MODEL, Kind.OTHER):
            raise UserError(
                f"run.dir: {folder} is {kind_of(folder).value}. Choose another run.dir."
            )
        return folder

    def _search_settings(self, request: Request, job: Job) -> dict[str, Any]:
        sweeper, config, settings = self.master.hydra.sweeper, request.config, {}
        _check_storage(sweeper.get("storage"))
        maximizes = config.task.direction_of(config.train.best_by.rpartition("/")[2])
        direction = "maximize" if maximizes else "minimize"
        if "direction" in sweeper and not self._is_typed("hydra.sweeper.direction"):
            settings["hydra.sweeper.direction"] = direction
        elif "direction" in sweeper:
            direction = getattr(sweeper.direction, "name", sweeper.direction)
        job.worst = -math.inf if direction == "maximize" else math.inf
        if sweeper.get("sampler", {}).get("seed", 0) is None:  # a repeat then draws the same trials
            settings["hydra.sweeper.sampler.seed"] = str(config.seed % 2**32)
        return settings

    def _launcher_settings(self) -> dict[str, Any]:
        launcher = self.master.hydra.launcher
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


def _first_value(override: Any) -> object:
    if not override.is_sweep_override():
        return override.get_value_element_as_str()
    if override.is_interval_sweep():
        return override.value().start
    return next(override.sweep_string_iterator())


def _remove_unused(folder: Path, created: list[Path]) -> None:
    """Hydra makes a folder for each job, even for one that runs elsewhere or never starts."""
    for path in folder.glob("[0-9]*"):
        with suppress(OSError):
            path.rmdir()
    with suppress(OSError):
        for path in created:
            path.rmdir()
