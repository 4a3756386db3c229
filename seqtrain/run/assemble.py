"""What each rank does with a prepared run folder: assemble a trainer, try it out, and train."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from seqtrain.config.schema import Config
from seqtrain.config.stored import Stored, read_config
from seqtrain.config.tree import flatten, to_tree
from seqtrain.distributed.devices import pass_tokens
from seqtrain.distributed.failures import RestartSmaller, is_out_of_memory
from seqtrain.distributed.group import Parallel
from seqtrain.distributed.replicas import Replica
from seqtrain.distributed.signals import StopRequest, on_stop_signals
from seqtrain.engine.checkpoints import Checkpoints, Frozen, writing
from seqtrain.engine.diagnosis import before_and_after
from seqtrain.engine.evaluation import Evaluator
from seqtrain.engine.generators import preserved_generators
from seqtrain.engine.loggers.logger import Logger
from seqtrain.engine.loggers.reporter import Reporter
from seqtrain.engine.loggers.trackers import TRACKERS, TrackedRun
from seqtrain.engine.memory import failing_allocations, preserved_kernels
from seqtrain.engine.precision import choose_precision
from seqtrain.engine.schedule import Limits
from seqtrain.engine.state import State, TokenLimits, read_state
from seqtrain.engine.train_step import TrainStep
from seqtrain.engine.trainer import Settings, Trainer
from seqtrain.engine.trial import try_everything
from seqtrain.errors import UserError
from seqtrain.folders.kinds import find_model
from seqtrain.folders.run import FROZEN, WEIGHTS, RunFolder
from seqtrain.nn.recompute import recompute_activations
from seqtrain.nn.weights import blocks
from seqtrain.progress import Progress, log, printable
from seqtrain.run import build
from seqtrain.run.corpora import Data
from seqtrain.run.ending import identify_test_data
from seqtrain.run.prepare import Prepared, reopen
from seqtrain.run.summary import describe_plan, describe_transforms
from seqtrain.run.teacher import load_teacher
from seqtrain.storage import DamagedError, read_json, write_json
from seqtrain.tasks.task import Task

_LOWERED = "checkpoints/lowered.json"  # left by a rank that could only restart
_FIRST_LOSS_SCALE = 2.0**16
_CALIBRATION_EXAMPLES = 2000


def train(folder: RunFolder, parallel: Parallel, prepared: Prepared | None) -> None:
    """`prepared` saves opening the data again, in the process that has filled the folder."""
    with _tried(folder, parallel, prepared) as (trainer, prepared):
        if parallel.is_main:
            for line in describe_plan(prepared.stored, prepared.data, trainer):
                log.info("%s", line)
        state = trainer.state
        with writing(folder, parallel):
            if parallel.is_main:
                trainer.checkpoints.take_over(state)
                trainer.reporter = Reporter(
                    folder, state, _loggers(prepared.stored.config, folder, state)
                )
        with (
            on_stop_signals(trainer.stop.receive),
            closing(trainer.reporter) if trainer.reporter else nullcontext(),
        ):
            best_update = trainer.run()
    for line in before_and_after(trainer.state):
        log.info("%s", line)
    for cause in trainer.diagnosis():
        log.warning("%s", cause)
    log.info("done. The best model, from update %d, is in %s", best_update, folder / "model")


def check(folder: RunFolder, parallel: Parallel, prepared: Prepared | None) -> None:
    with _tried(folder, parallel, prepared) as (trainer, prepared):
        if parallel.is_main:
            stored, data = prepared.stored, prepared.data
            examples = describe_transforms(data.train, stored.config.seed)
            for line in (*examples, *describe_plan(stored, data, trainer)):
                print(printable(line))


JOBS = {"train": train, "check": check}  # by the names that the launcher gives its ranks


@contextmanager
def _tried(
    folder: RunFolder, parallel: Parallel, prepared: Prepared | None
) -> Iterator[tuple[Trainer, Prepared]]:
    """Yield a trainer that has been through all that could otherwise fail late."""
    with parallel.sync_errors(patient=True):
        # This very command has written the config, so its classes are trusted.
        prepared = prepared or reopen(read_config(folder.path, trust=True), folder)
    with (
        failing_allocations(parallel.device),
        preserved_generators(parallel.device),
        preserved_kernels(),
    ):
        try:
            with Progress("building the model"):
                trainer = assemble(prepared.stored, prepared.data, folder, parallel)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(
                "the model does not fit in memory. Lower model.dim or its layers."
            ) from None
        try:
            with parallel.sync_errors():
                if parallel.is_main:
                    trainer.checkpoints.check_disk_space(Path(str(prepared.stored.config.run.dir)))
            try_everything(trainer)
            yield trainer, prepared
        except RestartSmaller as restart:
            lowered = replace(trainer.step.token_limits, micro_tokens=restart.micro_tokens)
            write_json(folder / _LOWERED, asdict(lowered))
            raise


def _loggers(config: Config, folder: RunFolder, state: State) -> dict[str, Callable[[], Logger]]:
    from seqtrain.engine.loggers.tensorboard import TensorBoard

    settings = {k: v for k, v in flatten(to_tree(config)).items() if v is not None}
    run = TrackedRun(folder.path, config.run.name, settings)
    trackers = {str(name): partial(TRACKERS[name], run) for name in config.run.loggers}
    board = partial(TensorBoard, folder / "tensorboard", state.update, settings)
    return {"TensorBoard": board, **trackers}


def assemble(stored: Stored, data: Data, folder: RunFolder, parallel: Parallel) -> Trainer:
    """Build the trainer, at the newest whole checkpoint if there is one."""
    config = stored.config
    precision = choose_precision(config.parallel.precision, parallel)
    with parallel.sync_errors():
        newest = folder.newest_checkpoint() if parallel.is_main else None
    checkpoint, record = parallel.of_main(newest) or (None, {})

    if digest := record.get(FROZEN):
        task, frozen = _task_with_frozen_weights(config, data, folder, digest)
    else:
        task, frozen = _task(config, data, checkpoint)
    if config.task.teachers and (weight := config.task.arguments()["teacher_weight"]):
        task.learn_from(load_teacher(config).model.to(parallel.device), weight)
    replica = _replica(config, task, parallel)
    optimizer = config.optim.build(replica.task, parallel)
    keep = config.train.keep_checkpoints
    checkpoints = Checkpoints(folder, replica.task, optimizer, parallel, keep=keep, frozen=frozen)
    state = read_state(checkpoint, record) if checkpoint else State()
    state.validation_due |= stored.has_baseline and not checkpoint
    if precision != torch.float16:
        state.loss_scale = 1.0
    elif state.loss_scale == 1:  # a new run, or one that has had another precision
        state.loss_scale = _FIRST_LOSS_SCALE
    if checkpoint:
        checkpoints.load(checkpoint)
        log.info("resuming after update %d", state.update)

    token_limits = _budgets(config, parallel, record, folder, replica.task.cpu_tokens)
    stop = StopRequest()
    return Trainer(
        settings=_settings(stored, scales_loss=precision == torch.float16),
        plan=data.plan,
        step=TrainStep(replica, data.train, parallel, token_limits, precision),
        optimizer=optimizer,
        evaluator=Evaluator(parallel, token_limits, precision, stop.check),
        checkpoints=checkpoints,
        valid=data.valid,
        test=data.test,
        state=state,
        stop=stop,
    )


def _task(config: Config, data: Data, resumed: Path | None) -> tuple[Task, Frozen | None]:
    """`resumed` is a folder with all weights of this run, if it has begun."""
    origin = resumed
    if origin is None and config.train.init_from:
        origin = find_model(Path(config.train.init_from), "train.init_from")
    model = build.build_model(config, data.vocabulary, origin / WEIGHTS if origin else None)
    task = build.build_task(config, model, data.vocabulary)
    fixed = [name for name, parameter in model.named_parameters() if not parameter.requires_grad]
    leaves_out = config.model.frozen_weights_can_be_fetched
    build.freeze(task, config.train.freeze)
    if origin is None:
        task.calibrate(data.train.spread(_CALIBRATION_EXAMPLES))
    elif resumed is None or leaves_out:
        build.initialize_from(task, origin / WEIGHTS)
    return task, Frozen.of(model, fixed) if leaves_out else None


def _task_with_frozen_weights(
    config: Config, data: Data, folder: RunFolder, digest: str
) -> tuple[Task, Frozen | None]:
    """What a checkpoint has left out comes from `model/`, or else from where the run began."""
    with suppress(DamagedError):
        task, frozen = _task(config, data, folder / "model")
        if frozen and frozen.digest == digest:
            return task, frozen
    problem = f"{folder / 'model' / WEIGHTS} is missing or damaged, and the frozen weights"
    try:
        task, frozen = _task(config, data, None)
    except UserError as error:
        raise UserError(f"{problem} cannot be fetched again. {error}") from None
    if not frozen or frozen.digest != digest:
        raise UserError(
            f"{problem} of the base model are no longer those that the run began with. Restore "
            "either of them."
        )
    return task, frozen


def _replica(config: Config, task: Task, parallel: Parallel) -> Replica:
    replica = config.parallel.build(task, parallel)
    for name in ("compile", "activation_checkpointing"):
        if getattr(config.parallel, name) and not list(blocks(task.model)):
            log.warning(
                "parallel.%s has no effect: the model has no nn.ModuleList of layers.", name
            )
    if config.parallel.compile:
        for block in blocks(task.model):
            block.forward = torch.compile(block.forward, dynamic=True)
    if config.parallel.activation_checkpointing:
        recompute_activations(task.model)
    return replica


def _budgets(
    config: Config, parallel: Parallel, record: dict[str, Any], folder: RunFolder, cpu_tokens: int
) -> TokenLimits:
    """Sizes that were found for this very set-up stay, so that a resume is bit-identical."""
    batch, options = config.batch, config.parallel
    hardware = (
        f"{parallel.world_size} {parallel.device.type} {options.kind} {options.precision} "
        f"{options.activation_checkpointing} {batch.micro_tokens} {batch.valid_tokens}"
    )
    known = [record["budgets"]] if "budgets" in record else []
    if (folder / _LOWERED).exists():
        known.append(read_json(folder / _LOWERED))
    fitting = [TokenLimits(**found) for found in known if found["hardware"] == hardware]
    fresh = TokenLimits(
        pass_tokens(batch.micro_tokens, parallel.device, cpu_tokens),
        pass_tokens(batch.valid_tokens, parallel.device, cpu_tokens),
        hardware,
    )
    return parallel.of_main(min(fitting or [fresh], key=lambda limits: limits.micro_tokens))


def _settings(stored: Stored, scales_loss: bool) -> Settings:
    config = stored.config
    train = config.train
    assert train.max_epochs != "auto" and train.valid_every != "auto"
    return Settings(
        limits=Limits(train.max_updates, train.max_epochs, train.max_minutes),
        schedule=config.schedule,
        peak_lr=float(config.optim.lr),
        clip_norm=config.optim.clip_norm,
        log_every=train.log_every,
        valid_every=train.valid_every,
        save_every=train.save_every,
        save_every_minutes=train.save_every_minutes,
        best_by=train.best_by,
        patience=train.patience,
        scales_loss=scales_loss,
        test_data=identify_test_data(stored),
    )
