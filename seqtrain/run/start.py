"""Start or resume a run: in this process, on ranks of its own, or as one of torchrun's."""

import hashlib
import itertools
import logging
import logging.handlers
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from seqtrain.config.schema import Config
from seqtrain.config.stored import Stored
from seqtrain.data.report import describe_report, warnings
from seqtrain.distributed.devices import Hardware, find_hardware, under_torchrun
from seqtrain.distributed.launcher import launch
from seqtrain.errors import Interrupted, UserError
from seqtrain.progress import Formatter, handling, has_console, log, printable
from seqtrain.run.prepare import Prepared, earlier_run, fill_folder, prepare
from seqtrain.run_folder import STATE, RunFolder
from seqtrain.storage import DamagedError, read_json


def new_folder(config: Config) -> Path:
    """`runs/<recipe>/<time>`, with a number after it if that is taken."""
    base = Path("runs", config.run.name, time.strftime("%Y-%m-%d_%H-%M-%S")).absolute()
    names = (base.with_name(base.name + f"_{n}" * (n > 1)) for n in itertools.count(1))
    return next(name for name in names if not name.exists())


@contextmanager
def log_file(folder: RunFolder) -> Iterator[logging.Handler]:
    handler = logging.FileHandler(folder / "train.log", encoding="utf-8")
    handler.setFormatter(Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    handler.handleError = lambda record: None  # type: ignore[method-assign]  # saves report a full disk
    with handling(handler):
        yield handler


def start(config: Config, only_check: bool = False) -> RunFolder:
    hardware = find_hardware(config.parallel)
    if under_torchrun():
        return _start_under_torchrun(config, hardware, only_check)
    with ExitStack() as stack:
        folder, prepared = _open(config, hardware, only_check, stack)
        if prepared and hardware.ranks > 1:
            del prepared  # the ranks map the data for themselves
            flags = ["--check"] * only_check + ["--quiet"] * (not has_console())
            command = [sys.executable, "-m", "seqtrain.run.worker", str(folder.path), *flags]
            advice = f"Once the cause is mended, run: {folder.resume_command}"
            launch(command, hardware.ranks, config.parallel, advice)
        elif prepared:
            import torch

            from seqtrain.distributed.group import Parallel
            from seqtrain.run.assemble import run_rank

            run_rank(
                folder, Parallel(torch.device(hardware.device_type)), only_check, prepared.data
            )
    return folder


def _start_under_torchrun(config: Config, hardware: Hardware, only_check: bool) -> RunFolder:
    from seqtrain.distributed.group import Parallel
    from seqtrain.run.assemble import run_rank

    if only_check:
        raise UserError("run seqtrain check without torchrun; parallel.devices=N starts its ranks.")
    with (
        Parallel.join(hardware.device_type, config.parallel.timeout_minutes) as parallel,
        ExitStack() as stack,
    ):
        folder, prepared = None, None
        with parallel.sync_errors(patient=True):
            if parallel.is_main:
                if not config.run.dir:  # a restart has to find the folder of the first attempt
                    job = hashlib.sha256(repr(config).encode()).hexdigest()
                    path = parallel.remember(job, str(new_folder(config)))
                    config = replace(config, run=replace(config.run, dir=path))
                folder, prepared = _open(config, hardware, only_check, stack)
        folder, unfinished = parallel.gather((folder, prepared is not None))[0]
        assert folder is not None
        if unfinished:
            run_rank(folder, parallel, only_check, prepared.data if prepared else None)
    return folder


def _open(
    config: Config, hardware: Hardware, only_check: bool, stack: ExitStack
) -> tuple[RunFolder, Prepared | None]:
    """Lock and fill the run folder. Nothing is prepared for a run that has finished."""
    folder = RunFolder(Path(config.run.dir) if config.run.dir else new_folder(config))
    config = replace(config, run=replace(config.run, dir=str(folder.path)))
    if not only_check:
        stack.enter_context(folder.locked())
    earlier = earlier_run(config, folder)
    early_lines = logging.handlers.BufferingHandler(capacity=sys.maxsize)
    with handling(early_lines):
        prepared = prepare(config, earlier, folder, hardware)
        records = list(early_lines.buffer)
    if earlier and not only_check and _is_finished(earlier, folder):
        log.info(
            "%s is finished. To train on, raise a limit such as train.max_updates.", folder.path
        )
        return folder, None

    if only_check:
        folder = RunFolder(
            Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="seqtrain-")))
        )
    fill_folder(prepared, folder.path)
    if not only_check:
        file = stack.enter_context(log_file(folder))
        for record in records:
            file.handle(record)
        stack.enter_context(_advice_on_signals(folder))
        log.info("run folder: %s", folder.path)
    for line in describe_report(prepared.report):
        print(printable(line), flush=True) if only_check else log.info("%s", line)
    for line in warnings(prepared.report):
        log.warning("%s", line)
    return folder, prepared


def _is_finished(wanted: Stored, folder: RunFolder) -> bool:
    """Whether the run has ended, under the limits that it is now given."""
    train = wanted.config.train
    limits = [train.max_updates, train.max_epochs, train.max_minutes, train.patience]
    with suppress(DamagedError):
        for checkpoint in list(folder.checkpoints().values())[-1:]:
            return bool(read_json(checkpoint / STATE)["state"]["finished_under"] == limits)
    return False


@contextmanager
def _advice_on_signals(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except Interrupted:
        log.info("to go on, run: %s", folder.resume_command)
        raise
