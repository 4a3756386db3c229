"""Start or resume a run: in this process, on ranks of its own, or as one of torchrun's."""

import hashlib
import itertools
import logging
import logging.handlers
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from seqtrain.config.compose import Request
from seqtrain.config.schema import Config
from seqtrain.config.stored import read_config
from seqtrain.data.report import describe_report, warnings
from seqtrain.distributed.devices import Hardware, find_hardware, under_torchrun
from seqtrain.distributed.launcher import launch
from seqtrain.engine.state import State, read_state
from seqtrain.errors import Interrupted, UserError, install_hint
from seqtrain.folders.best_model import BestModel
from seqtrain.folders.kinds import Kind, kind_of, require_trainable
from seqtrain.folders.run import RunFolder
from seqtrain.progress import Formatter, handling, has_console, log, printable
from seqtrain.run.ending import Position, describe_end, identify_test_data, with_new_limits
from seqtrain.run.prepare import Prepared, clear_start, fill_folder, prepare, reopen
from seqtrain.run.resume import continued, relocated


def new_folder(config: Config) -> Path:
    """`runs/<recipe>/<time>`, with a number after it if that is taken."""
    base = Path("runs", config.run.name, time.strftime("%Y-%m-%d_%H-%M-%S")).absolute()
    numbered = (Path(f"{base}_{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([base], numbered) if not name.exists())


@contextmanager
def log_file(folder: RunFolder) -> Iterator[logging.Handler]:
    handler = logging.FileHandler(folder / "train.log", encoding="utf-8")
    handler.setFormatter(Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    handler.handleError = lambda record: None  # type: ignore[method-assign]  # saves report a full disk
    with handling(handler):
        yield handler


def start(request: Request, hardware: Hardware | None = None) -> RunFolder:
    """Train until the run ends. A run that is already in `run.dir` goes on."""
    hardware = hardware or find_hardware(request.config.parallel)
    if under_torchrun():
        return _start_under_torchrun(request, hardware)
    folder = _folder_of(request.config)
    with _opened(request, folder, hardware) as prepared:
        if prepared:
            _on_ranks("train", folder, hardware, prepared)
    return folder


def check(request: Request) -> None:
    """Do all that comes before the first update, in a folder of its own, and print the plan."""
    if under_torchrun():
        raise UserError("run seqtrain check without torchrun; parallel.devices=N starts its ranks.")
    hardware = find_hardware(request.config.parallel)
    folder = _folder_of(request.config)
    prepared = _prepare(request, folder, hardware).prepared
    with tempfile.TemporaryDirectory(prefix="seqtrain-") as name:
        fill_folder(prepared, Path(name))
        for line in describe_report(prepared.report):
            print(printable(line), flush=True)
        _warn(prepared)
        _on_ranks("check", RunFolder(Path(name)), hardware, prepared)


def _folder_of(config: Config) -> RunFolder:
    return RunFolder(Path(config.run.dir) if config.run.dir else new_folder(config))


def _on_ranks(job: str, folder: RunFolder, hardware: Hardware, prepared: Prepared) -> None:
    if hardware.ranks > 1 or hardware.gpus:
        command = [sys.executable, "-m", "seqtrain.run.worker", job, str(folder.path)]
        if not has_console():
            command.append("--quiet")
        advice = f"Once the cause is fixed, run: {folder.resume_command}"
        launch(command, hardware, prepared.stored.config.parallel, advice)
        return
    import torch

    from seqtrain.distributed.group import Parallel
    from seqtrain.run.assemble import JOBS

    JOBS[job](folder, Parallel(torch.device(hardware.device_type)), prepared)


def _start_under_torchrun(request: Request, hardware: Hardware) -> RunFolder:
    from seqtrain.distributed.group import Parallel
    from seqtrain.run.assemble import train

    config = request.config
    with (
        Parallel.join(hardware.device_type, config.parallel.timeout_minutes) as parallel,
        ExitStack() as stack,
    ):
        folder, prepared = _folder_of(config), None
        with parallel.sync_errors(patient=True):
            if parallel.is_main:
                # A restart has to find the folder of the first attempt.
                job = hashlib.sha256(repr(config).encode(errors="replace")).hexdigest()
                folder = RunFolder(Path(parallel.remember(job, str(folder.path))))
                prepared = stack.enter_context(_opened(request, folder, hardware))
        folder, has_work = parallel.of_main((folder, prepared is not None))
        if has_work:
            train(folder, parallel, prepared)
    return folder


@dataclass(frozen=True)
class _Outlook:
    prepared: Prepared
    state: State | None = None  # of the checkpoint that a resume starts from
    end: str | None = None  # if no update is left to do, why not
    tested: bool = False  # whether the run has ended, with a score on this very test data


def _prepare(request: Request, folder: RunFolder, hardware: Hardware) -> _Outlook:
    """Work out the run, without writing to its folder."""
    config = replace(request.config, run=replace(request.config.run, dir=str(folder.path)))
    request = replace(request, config=config)
    for warning in request.warnings:
        log.warning("%s", warning)
    for name in config.run.loggers:
        if find_spec(name) is None:
            raise install_hint(f"run.loggers=[{name}]", name)
    if require_trainable(folder.path) is Kind.EMPTY:
        return _Outlook(prepare(request, hardware))

    earlier = relocated(read_config(folder.path, trust=set(config.imports())), folder)
    prepared = reopen(continued(earlier, request, folder), folder)
    newest = folder.newest_checkpoint()
    if newest is None:
        return _Outlook(prepared)
    state = read_state(*newest)
    position = Position.of(state, prepared.data.plan)
    stored = with_new_limits(prepared.stored, earlier.config, request.given, position, folder)
    prepared = replace(prepared, stored=stored)
    if not position.reached(stored.config):
        return _Outlook(prepared, state)
    scored_on = state.tested or identify_test_data(earlier)
    tested = state.finished_under is not None and identify_test_data(stored) in (scored_on, None)
    end = describe_end(stored.config, earlier.config, position, folder)
    return _Outlook(prepared, state, end, tested)


@contextmanager
def _opened(request: Request, folder: RunFolder, hardware: Hardware) -> Iterator[Prepared | None]:
    """Lock and fill the run folder. Yield None if it holds a run with nothing left to do."""
    require_trainable(folder.path)  # before even a lock file is made
    with folder.locked():
        early_lines = logging.handlers.BufferingHandler(capacity=sys.maxsize)
        with handling(early_lines):
            outlook = _prepare(request, folder, hardware)
            records = list(early_lines.buffer)
        prepared, state = outlook.prepared, outlook.state
        folder.unlink_shared()
        if outlook.end:
            log.info("%s", outlook.end)
        if state and outlook.tested and (folder / "vocab").is_dir():
            best = BestModel(folder)
            best.open(state.best_update, state.best)
            if best.restore():
                yield None
                return

        if kind_of(folder.path) is Kind.EMPTY:
            clear_start(folder)
        fill_folder(prepared, folder.path)
        with log_file(folder) as file, _advice_on_signals(folder):
            for record in records:
                file.handle(record)
            log.info("run folder: %s", folder.path)
            for line in describe_report(prepared.report):
                log.info("%s", line)
            _warn(prepared)
            yield prepared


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
