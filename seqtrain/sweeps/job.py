"""One job of a sweep, in whichever process its launcher runs it."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from seqtrain.allocator import tune_memory
from seqtrain.config.app import App
from seqtrain.config.compose import Request, request_of
from seqtrain.distributed.devices import find_hardware, under_torchrun
from seqtrain.distributed.signals import interrupt, on_stop_signals
from seqtrain.errors import Interrupted, RunError, UserError
from seqtrain.progress import console, has_console, log
from seqtrain.store.files import write_json
from seqtrain.sweeps.folders import folder_of_job
from seqtrain.sweeps.gpu_pool import own_gpus
from seqtrain.sweeps.results import read_result
from seqtrain.sweeps.slurm import take_own_gpu
from seqtrain.training.stages import start


@dataclass(frozen=True)
class Outcome:
    """Hydra hands a job's result to the sweeper alone, so each job leaves this in a file."""

    folder: str | None = None
    error: str | None = None
    is_mistake: bool = False  # of the user's


@dataclass
class SweepJob:
    """Hydra's task function, which returns the job's best validation score.

    Attributes:
        outcomes: The folder for each job's `Outcome`.
        shared: The values of `run.dir` that several jobs have, which get numbered folders.
        swept: The keys that differ between jobs.
        earlier: The runs that were in the sweep's folders before it began.
        worst: The score of a job that fails, so that a search goes on and looks elsewhere.
        stops_at_mistake: Whether a `UserError` also ends the later jobs of this process.
    """

    app: App
    outcomes: Path
    shared: frozenset[str]
    swept: frozenset[str]
    earlier: list[Path]
    worst: float
    stops_at_mistake: bool
    _has_stopped: bool = False

    def __call__(self, config: DictConfig) -> float:
        if self._has_stopped:
            return self.worst
        hydra = HydraConfig.get()
        launcher = _LAUNCHERS.get(hydra.launcher._target_.rpartition(".")[2], Launcher)()
        with launcher.environment(), nullcontext() if has_console() else console(_is_main()):
            try:
                outcome = Outcome(str(self._run(config, hydra, launcher)))
            except (UserError, RunError) as error:
                outcome = Outcome(error=str(error), is_mistake=isinstance(error, UserError))
                self._has_stopped = outcome.is_mistake and self.stops_at_mistake
                if not self._has_stopped:
                    log.warning("job %d has failed: %s", hydra.job.num + 1, error)
            if _is_main():
                write_json(self.outcomes / f"{hydra.job.num:08d}.json", asdict(outcome))
        score = read_result(Path(outcome.folder)).score if outcome.folder else None
        return self.worst if score is None else score

    def _run(self, config: DictConfig, hydra: Any, launcher: "Launcher") -> Path:
        request = request_of(self.app, config, hydra)
        values = [o.lstrip("+") for o in hydra.overrides.task]
        swept = [value for value in values if value.partition("=")[0] in self.swept]
        log.info("job %d: %s", hydra.job.num + 1, " ".join(swept))
        tune_memory()
        return launcher.train(request.into(self._folder(request, hydra)))

    def _folder(self, request: Request, hydra: Any) -> Path:
        named = request.config.run.dir
        number = str(hydra.job.num)
        if named and named not in self.shared:
            return Path(named)
        folder = Path(named, number) if named else Path(hydra.runtime.output_dir)
        if folder.name != number:  # by the user's hydra.sweep.subdir
            return folder
        return folder_of_job(folder, self.earlier, request, self.swept)


def _is_main() -> bool:
    return os.environ.get("RANK", "0") == "0"


class Launcher:
    """What a job needs under one of Hydra's launchers. This one runs a job at a time."""

    @contextmanager
    def environment(self) -> Iterator[None]:
        yield

    def train(self, request: Request) -> Path:
        return start(request).path


class SideBySide(Launcher):
    """Jobs share this machine, so each takes its own GPUs: `parallel.devices`, or one."""

    @contextmanager
    def environment(self) -> Iterator[None]:
        with on_stop_signals(interrupt):
            yield

    def train(self, request: Request) -> Path:
        options = request.config.parallel
        with own_gpus(find_hardware(options), options.devices) as hardware:
            return start(request, hardware).path


class Submitit(Launcher):
    """Each task of a job is one rank. Before the time limit, the run saves and is queued again."""

    @contextmanager
    def environment(self) -> Iterator[None]:
        import submitit

        if submitit.JobEnvironment().num_tasks > 1:
            submitit.helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False)
        warned = []

        def stop_in_time(number: int, _: object) -> None:
            warned.append(number)
            signal.raise_signal(signal.SIGUSR1)

        requeue: Any = signal.signal(signal.SIGUSR2, stop_in_time)
        try:
            with on_stop_signals(interrupt):
                yield
        except Interrupted:
            if warned:
                requeue(warned[0], None)  # on rank 0, this ends the process
                time.sleep(_REQUEUE_SECONDS)  # a task that ended first would fail the job
            raise
        finally:
            signal.signal(signal.SIGUSR2, requeue)

    def train(self, request: Request) -> Path:
        if under_torchrun():
            take_own_gpu(request.config.parallel)
        return start(request).path


_REQUEUE_SECONDS = 60
_LAUNCHERS: dict[str, type[Launcher]] = {
    "JoblibLauncher": SideBySide,
    "SlurmLauncher": Submitit,
    "LocalLauncher": Submitit,
}
