"""Start or resume a run: in this process, on ranks of its own, or as one of torchrun's."""

import hashlib
import itertools
import logging
import logging.handlers
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from seqtrain.config.compose import Request
from seqtrain.config.plugins import named_code
from seqtrain.config.schema import Config
from seqtrain.config.stored import read_config
from seqtrain.config.tree import keys_of
from seqtrain.data.report import describe_report, warnings
from seqtrain.distributed.devices import Hardware, busy_cards, find_hardware, under_torchrun
from seqtrain.distributed.launcher import launch
from seqtrain.engine.state import State, read_state
from seqtrain.errors import Interrupted, RunError, UserError, install_hint
from seqtrain.progress import (
    handling,
    has_console,
    has_training_bar,
    log,
    printable,
    without_warnings,
)
from seqtrain.store.best_model import BestModel
from seqtrain.store.files import PARTIAL
from seqtrain.store.kinds import Kind, kind_of, require_trainable
from seqtrain.store.run_folder import RunFolder
from seqtrain.training.distillation import (
    Teaching,
    rewrites_corpus,
    with_teacher,
    with_teacher_tried,
)
from seqtrain.training.ending import Position, describe_end, with_new_limits
from seqtrain.training.named_files import relocated
from seqtrain.training.prepare import Prepared, clear_start, fill_folder, prepare, reopen
from seqtrain.training.resume import continued
from seqtrain.training.train_log import log_file, recording_errors


def new_folder(config: Config) -> Path:
    """`runs/<recipe>/<time>`, with a number after it if that is taken."""
    base = Path("runs", config.run.name, time.strftime("%Y-%m-%d_%H-%M-%S")).absolute()
    numbered = (Path(f"{base}_{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([base], numbered) if not name.exists())


@dataclass(frozen=True)
class _Job:
    """Work for the ranks. `name` is one of `jobs.JOBS`."""

    name: str
    folder: RunFolder
    prepared: Prepared


def start(request: Request, hardware: Hardware | None = None) -> RunFolder:
    """Train until the run ends. A run that is already in `run.dir` goes on."""
    hardware = hardware or find_hardware(request.config.parallel)
    if under_torchrun():
        return _start_under_torchrun(request, hardware)
    _require_importable(request.config, hardware)
    folder = folder_of(request.config)
    for stage in (_rehearsal, _training):
        with stage(request, folder, hardware) as job:
            if job:
                _on_ranks(job, folder, hardware)
    return folder


def check(request: Request) -> None:
    """Do all that comes before the first update, in a folder of its own, and print the plan."""
    if under_torchrun():
        raise UserError("run seqtrain check without torchrun; parallel.devices=N starts its ranks.")
    hardware = find_hardware(request.config.parallel)
    _require_importable(request.config, hardware)
    folder = folder_of(request.config)
    prepared = _prepare(request, folder, hardware, with_teacher_tried).prepared
    with tempfile.TemporaryDirectory(prefix="seqtrain-") as name:
        fill_folder(prepared, Path(name))
        for line in describe_report(prepared.report):
            print(printable(line), flush=True)
        _warn(prepared)
        if rewrites_corpus(request.config):
            log.info("this plan is for the given targets. The teacher's outputs can change it")
        _on_ranks(_Job("check", RunFolder(Path(name)), prepared), folder, hardware)


def folder_of(config: Config) -> RunFolder:
    return RunFolder(Path(config.run.dir) if config.run.dir else new_folder(config))


def _require_importable(config: Config, hardware: Hardware) -> None:
    """The launcher's ranks are new processes, which do not run the user's script or notebook."""
    if not hardware.needs_launcher:
        return
    for name in named_code(keys_of(config)):
        if re.match("__main__[.:]", name):
            raise UserError(
                f"{name} is defined in the running script or notebook, where other processes "
                "cannot import it. Move it into a module, or set parallel.devices=1."
            )


def _kept_busy(hardware: Hardware, prepared: Prepared) -> Hardware:
    """`parallel.devices=auto` leaves out cards that would only wait. FSDP needs their memory."""
    config = prepared.stored.config
    is_free = config.parallel.devices == "auto" and config.parallel.kind == "ddp"
    is_free &= not config.train.max_minutes  # for which the model has been sized to all cards
    if not is_free or hardware.ranks == 1 or not (width := config.model.width()):
        return hardware
    plan = prepared.data.plan
    epoch = plan.epoch(1)
    cards = busy_cards(plan.sizes[epoch.order].sum() / len(epoch), width)
    if cards >= hardware.ranks:
        return hardware
    log.info(
        "using %d of %d GPUs, since this model and batch keep no more busy. The result is the "
        "same with parallel.devices=%d", cards, hardware.ranks, hardware.ranks,
    )  # fmt: skip
    return replace(hardware, ranks=cards)


def _on_ranks(job: _Job, run: RunFolder, hardware: Hardware) -> None:
    hardware = _kept_busy(hardware, job.prepared)
    if hardware.needs_launcher:
        _launch(job, run, hardware)
        return
    import torch

    from seqtrain.distributed.group import Parallel
    from seqtrain.training.jobs import JOBS

    JOBS[job.name](job.folder, Parallel(torch.device(hardware.device_type)), job.prepared)


def _launch(job: _Job, run: RunFolder, hardware: Hardware) -> None:
    config = job.prepared.stored.config
    command = [sys.executable, "-m", "seqtrain.training.worker", job.name, str(job.folder.path)]
    if not has_console():
        command += ["--quiet", *(["--bar"] if has_training_bar() else [])]
    again = f"run: {run.resume_command}" if job.folder == run else "run the same command"
    try:
        launch(command, hardware, config.parallel, f"Once the cause is fixed, {again}")
    except (UserError, RunError, Interrupted) as error:
        if config.run.loggers:
            from seqtrain.engine.loggers.logger import Ending
            from seqtrain.engine.loggers.trackers import end_for_ranks
            from seqtrain.training.jobs import tracked_run

            end_for_ranks(tracked_run(config, job.folder), Ending.by(error))
        raise


def _start_under_torchrun(request: Request, hardware: Hardware) -> RunFolder:
    """Rank 0 prepares each stage, while the others wait."""
    from seqtrain.distributed.group import Parallel
    from seqtrain.training.jobs import JOBS

    config = request.config
    with Parallel.join(hardware.device_type, config.parallel.timeout_minutes) as parallel:
        # A restart has to find the folder of the first attempt.
        command = hashlib.sha256(repr(config).encode(errors="replace")).hexdigest()
        first = parallel.remember(command, str(folder_of(config).path))
        folder = RunFolder(Path(parallel.of_main(first)))
        for stage in (_rehearsal, _training):
            with ExitStack() as stack:
                job = None
                with parallel.sync_errors(patient=True):
                    if parallel.is_main:
                        job = stack.enter_context(stage(request, folder, hardware))
                if order := parallel.of_main((job.name, job.folder) if job else None):
                    name, place = order
                    if not parallel.is_main:
                        stack.enter_context(recording_errors(place, f"rank {parallel.rank}: "))
                    JOBS[name](place, parallel, job.prepared if job else None)
    return folder


@contextmanager
def _rehearsal(request: Request, folder: RunFolder, hardware: Hardware) -> Iterator[_Job | None]:
    """A teacher can take hours to write the corpus, so a new student is tried out before that."""
    if not rewrites_corpus(request.config) or kind_of(folder.path) is not Kind.EMPTY:
        yield None
        return
    require_trainable(folder.path)
    with folder.locked():
        with without_warnings():
            prepared = _prepare(request, folder, hardware, with_teacher_tried).prepared
        # It lies in the run folder, because all hosts share that.
        with tempfile.TemporaryDirectory(PARTIAL, ".rehearsal.", folder.path) as name:
            fill_folder(prepared, Path(name))
            yield _Job("rehearse", RunFolder(Path(name)), prepared)


@dataclass(frozen=True)
class _Outlook:
    prepared: Prepared
    state: State | None = None  # of the checkpoint that a resume starts from
    end: str | None = None  # if no update is left to do, why not
    tested: bool = False  # whether the run has ended, with a score on this very test data


def _prepare(request: Request, folder: RunFolder, hardware: Hardware, teach: Teaching) -> _Outlook:
    """Work out the run, without writing to its folder."""
    request = request.into(folder.path)
    config = request.config
    for name in config.run.loggers:
        if find_spec(name) is None:
            raise install_hint(f"run.loggers=[{name}]", name)
    if require_trainable(folder.path) is Kind.EMPTY:
        return _Outlook(prepare(config, hardware, teach))

    earlier = relocated(read_config(folder.path, trust=named_code(keys_of(config))), folder)
    prepared = reopen(continued(earlier, request, folder), folder, teach)
    newest = folder.newest_checkpoint()
    if newest is None:
        return _Outlook(prepared)
    state = read_state(*newest)
    position = Position.of(prepared.stored.config, state, prepared.data.plan)
    stored = with_new_limits(prepared.stored, earlier.config, request.given, position, folder)
    prepared = replace(prepared, stored=stored)
    if not position.has_ended(stored.config):
        return _Outlook(prepared, state)
    is_finished = state.finished_under is not None
    has_new_test_data = stored.record.test_data(keys_of(stored.config)) not in (state.tested, None)
    end = describe_end(stored.config, earlier.config, position, folder)
    return _Outlook(prepared, state, end, tested=is_finished and not has_new_test_data)


@contextmanager
def _training(request: Request, folder: RunFolder, hardware: Hardware) -> Iterator[_Job | None]:
    """Lock and fill the run folder. Yield None if it holds a run with nothing left to do."""
    require_trainable(folder.path)  # before even a lock file is made
    with folder.locked():
        early_lines = logging.handlers.BufferingHandler(capacity=sys.maxsize)
        with handling(early_lines):
            outlook = _prepare(request, folder, hardware, with_teacher)
            records = list(early_lines.buffer)
        prepared, state = outlook.prepared, outlook.state
        folder.unlink_shared()
        if outlook.end:
            log.info("%s", outlook.end)
        if state and outlook.tested and (folder / "vocab").is_dir():
            best = BestModel(folder)
            best.open(state.validations.best_update, state.validations.best)
            if best.restore():
                yield None
                return

        if kind_of(folder.path) is Kind.EMPTY:
            clear_start(folder)
        fill_folder(prepared, folder.path)
        with log_file(folder) as file, recording_errors(folder), _advice_on_signals(folder):
            for record in records:
                file.handle(record)
            log.info("run folder: %s", folder.path)
            for line in describe_report(prepared.report):
                log.info("%s", line)
            _warn(prepared)
            yield _Job("train", folder, prepared)


def _warn(prepared: Prepared) -> None:
    for line in warnings(prepared.report):
        log.warning("%s", line)


@contextmanager
def _advice_on_signals(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except Interrupted:
        log.info("to go on, run: %s", folder.resume_command)
        raise
