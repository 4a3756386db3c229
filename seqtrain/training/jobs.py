"""What each rank does with a prepared run folder: try a trainer out, and train with it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path

from seqtrain.config.schema import Config
from seqtrain.config.stored import read_config
from seqtrain.config.tree import keys_of
from seqtrain.distributed.failures import DoesNotFit, RestartSmaller
from seqtrain.distributed.group import Parallel
from seqtrain.distributed.signals import on_stop_signals
from seqtrain.engine.checkpoints import writing
from seqtrain.engine.diagnosis import before_and_after, diagnose, with_and_without_steps
from seqtrain.engine.fast_path import keeping_compiled_code
from seqtrain.engine.generators import preserved_generators
from seqtrain.engine.loggers.logger import Logger
from seqtrain.engine.loggers.reporter import Reporter
from seqtrain.engine.loggers.trackers import TrackedRun, open_tracker
from seqtrain.engine.memory import failing_allocations, preserved_kernels
from seqtrain.engine.profiler import profiling
from seqtrain.engine.trainer import Trainer
from seqtrain.engine.trial import try_everything
from seqtrain.progress import Progress, log, printable, without_warnings
from seqtrain.store.run_folder import RunFolder
from seqtrain.training.assemble import LOWERED, assemble, remember_lowered
from seqtrain.training.distillation import Teaching, with_teacher, with_teacher_tried
from seqtrain.training.ending import advice_to_go_on
from seqtrain.training.memory_advice import advice_on_memory, out_of_memory_as
from seqtrain.training.prepare import Prepared, reopen
from seqtrain.training.summary import describe_plan, describe_transforms


def train(folder: RunFolder, parallel: Parallel, prepared: Prepared | None) -> None:
    """`prepared` saves opening the data again, in the process that has filled the folder."""
    prepared = _reopened(folder, parallel, prepared, with_teacher)
    with _tried(folder, parallel, prepared, folder / LOWERED) as trainer, ExitStack() as stack:
        if parallel.is_main:
            for line in describe_plan(prepared.stored, prepared.data, trainer):
                log.info("%s", line)
        with writing(folder, parallel):
            if parallel.is_main:
                trainer.checkpoints.take_over(trainer.state)
                loggers = _loggers(prepared.stored.config, folder, trainer.state.update)
                trainer.reporter = stack.enter_context(Reporter(folder, trainer.state, loggers))
        profile = profiling(folder / "profile", parallel, trainer.state.update)
        with (
            on_stop_signals(trainer.stop.receive),
            profile if prepared.stored.config.run.profile else nullcontext(lambda: None) as step,
        ):
            best_update = trainer.run(step)
    _sum_up(trainer, prepared.stored.config, folder)
    log.info("done. The best model, from update %d, is in %s", best_update, folder / "model")


def _sum_up(trainer: Trainer, config: Config, folder: RunFolder) -> None:
    """A later stage may well gain nothing, and only the last one can be trained further."""
    seen = trainer.state.validations
    for line in (*before_and_after(seen), *with_and_without_steps(seen)):
        log.info("%s", line)
    whole = folder.last_stage
    if folder == whole.first_stage:
        warmup = trainer.settings.schedule.warmup
        for cause in diagnose(trainer.selector, trainer.state.update, warmup):
            log.warning("%s", cause)
    if folder == whole and (advice := advice_to_go_on(config, trainer.state, trainer.plan, folder)):
        log.info("%s", advice)


def check(folder: RunFolder, parallel: Parallel, prepared: Prepared | None) -> None:
    prepared = _reopened(folder, parallel, prepared, with_teacher_tried)
    with _tried(folder, parallel, prepared, folder / LOWERED) as trainer:
        if parallel.is_main:
            stored, data = prepared.stored, prepared.data
            examples = describe_transforms(data.train, stored.config.seed)
            shown = trainer.replica.task.show(data.train.examples([0])[0])
            for line in (*examples, *shown, *describe_plan(stored, data, trainer)):
                print(printable(line))


def rehearse(folder: RunFolder, parallel: Parallel, prepared: Prepared | None) -> None:
    """As `check`, without a word. Its folder lies in the run's, which gets the sizes that fit."""
    with without_warnings():
        prepared = _reopened(folder, parallel, prepared, with_teacher_tried)
        with _tried(folder, parallel, prepared, folder.path.parent / LOWERED):
            pass


JOBS = {job.__name__: job for job in (train, check, rehearse)}  # as the launcher names them


def _reopened(
    folder: RunFolder, parallel: Parallel, prepared: Prepared | None, teach: Teaching
) -> Prepared:
    with parallel.sync_errors(patient=True):
        # This very command has written the config, so its classes are trusted.
        return prepared or reopen(read_config(folder.path, trust=True), folder, teach)


@contextmanager
def _tried(
    folder: RunFolder, parallel: Parallel, prepared: Prepared, lowered: Path
) -> Iterator[Trainer]:
    """Yield a trainer that has been through all that could otherwise fail late."""
    config = prepared.stored.config
    too_large = DoesNotFit("the model does not fit in memory with its gradients and optimizer.")
    with (
        failing_allocations(parallel.device),
        preserved_generators(parallel.device),
        preserved_kernels(),
        advice_on_memory(config, folder, parallel.world_size),
    ):
        with out_of_memory_as(too_large), Progress("building the model"):
            trainer = assemble(prepared.stored, prepared.data, folder, parallel, lowered)
        try:
            with keeping_compiled_code() if trainer.fast_paths else nullcontext():
                with out_of_memory_as(too_large):
                    try_everything(trainer, Path(str(config.run.dir)))
                yield trainer
        except RestartSmaller as restart:
            remember_lowered(lowered, trainer.step.token_limits, restart.micro_tokens)
            raise


def tracked_run(config: Config, folder: RunFolder) -> TrackedRun:
    settings = {k: v for k, v in keys_of(config).items() if v is not None}
    return TrackedRun(folder.path, config.run.name, settings)


def _loggers(config: Config, folder: RunFolder, update: int) -> dict[str, Callable[[], Logger]]:
    from seqtrain.engine.loggers.tensorboard import TensorBoard

    run = tracked_run(config, folder)
    trackers = {str(name): partial(open_tracker, name, run) for name in config.run.loggers}
    board = partial(TensorBoard, folder / "tensorboard", update, run.settings)
    return {"TensorBoard": board, **trackers}
