"""What each rank does with a prepared run folder: assemble a trainer, try it out, and train."""

import sys
from contextlib import closing, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from seqtrain.config import build
from seqtrain.config.corpora import Data, open_data
from seqtrain.config.schema import Config
from seqtrain.config.sources import read_sources
from seqtrain.config.stored import find_model, read_config
from seqtrain.config.tree import flatten, to_tree
from seqtrain.distributed.data_parallel import DataParallel
from seqtrain.distributed.devices import pass_tokens
from seqtrain.distributed.failures import RestartSmaller, is_out_of_memory
from seqtrain.distributed.fsdp import FullySharded
from seqtrain.distributed.group import Parallel
from seqtrain.distributed.replicas import Replica
from seqtrain.distributed.signals import StopRequest, on_stop_signals
from seqtrain.engine.checkpoints import Checkpoints, writing
from seqtrain.engine.evaluation import Evaluator
from seqtrain.engine.generators import preserved_generators
from seqtrain.engine.memory import failing_allocations
from seqtrain.engine.precision import choose_precision
from seqtrain.engine.reporting import Reporter
from seqtrain.engine.schedule import Limits, Schedule
from seqtrain.engine.state import State, TokenLimits
from seqtrain.engine.train_step import TrainStep
from seqtrain.engine.trainer import Settings, Trainer
from seqtrain.engine.trial import try_everything
from seqtrain.errors import UserError
from seqtrain.nn.recompute import recompute_activations
from seqtrain.nn.weights import blocks, named_weights
from seqtrain.progress import Progress, log, printable
from seqtrain.run.prepare import check_unchanged
from seqtrain.run.summary import describe_plan
from seqtrain.run_folder import STATE, WEIGHTS, RunFolder
from seqtrain.storage import read_json, write_json
from seqtrain.tasks.task import Task
from seqtrain.vocab.vocabulary import Vocabulary

_LOWERED = "checkpoints/lowered.json"  # left by a rank that could only restart
_FIRST_LOSS_SCALE = 2.0**16
_INVERSE_SQRT_WARMUP = 4000
_CALIBRATION_EXAMPLES = 2000


def run_rank(
    folder: RunFolder, parallel: Parallel, only_check: bool, data: Data | None = None
) -> None:
    stored = read_config(folder.path, trust=True)  # this very command has written it
    with parallel.sync_errors(patient=True):
        if data is None:
            sources = read_sources(stored.config)
            check_unchanged(stored, sources, folder)
            data = open_data(stored.config, sources, Vocabulary.load(folder / "vocab"))
    with failing_allocations(parallel.device), preserved_generators(parallel.device):
        try:
            with Progress("building the model"):
                trainer = assemble(stored.config, data, folder, parallel)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(
                "the model does not fit in memory. Lower model.dim or its layers."
            ) from None
        try:
            with parallel.sync_errors():
                if parallel.is_main:
                    trainer.checkpoints.check_room(Path(str(stored.config.run.dir)))
            try_everything(trainer)
            for line in describe_plan(stored, data, trainer) if parallel.is_main else ():
                print(printable(line), file=sys.stdout) if only_check else log.info("%s", line)
            if not only_check:
                _train(trainer, stored.config, folder)
        except RestartSmaller as restart:
            token_limits = trainer.step.token_limits
            write_json(
                folder / _LOWERED, asdict(token_limits) | {"micro_tokens": restart.micro_tokens}
            )
            raise


def _train(trainer: Trainer, config: Config, folder: RunFolder) -> None:
    parallel, state = trainer.parallel, trainer.state
    with writing(folder, parallel):
        if parallel.is_main:
            trainer.checkpoints.discard_after(state.update)
            settings = {
                key: value for key, value in flatten(to_tree(config)).items() if value is not None
            }
            trainer.reporter = Reporter(folder, state, settings, config.train.best_by)
    with (
        on_stop_signals(trainer.stop.receive),
        closing(trainer.reporter) if trainer.reporter else nullcontext(),
    ):
        trainer.run()
    log.info("done. The best model, from update %d, is in %s", state.best_update, folder / "model")


def assemble(config: Config, data: Data, folder: RunFolder, parallel: Parallel) -> Trainer:
    """Build the trainer, at the newest whole checkpoint if there is one."""
    precision = choose_precision(config.parallel.precision, parallel)
    with parallel.sync_errors():
        newest = folder.newest_checkpoint() if parallel.is_main else None
    checkpoint = found[0] if (found := parallel.gather(newest)[0]) else None
    record = read_json(checkpoint / STATE) if checkpoint else {}

    replica = _replica(config, _task(config, data, checkpoint), parallel)
    optimizer = build.build_optimizer(config.optim, replica.task.model, parallel)
    checkpoints = Checkpoints(
        folder, replica.task.model, optimizer, parallel, config.train.keep_checkpoints
    )
    state = State(**record.get("state", {}))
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
        _settings(config, scales_loss=precision == torch.float16),
        data.plan,
        TrainStep(replica, data.train, parallel, token_limits, precision),
        optimizer,
        Evaluator(parallel, token_limits, precision, stop.check),
        checkpoints,
        data.valid,
        data.test,
        state,
        stop,
    )


def _task(config: Config, data: Data, checkpoint: Path | None) -> Task:
    init_from = config.train.init_from
    origin = checkpoint or (find_model(Path(init_from), "train.init_from") if init_from else None)
    model = build.build_model(config, data.vocabulary, origin and origin / WEIGHTS)
    build.freeze(model, config.train.freeze)
    task = build.build_task(config, model, data.vocabulary)
    if origin is None:
        task.calibrate(data.train.spread(_CALIBRATION_EXAMPLES))
    elif checkpoint is None:
        build.initialize_from(model, origin / WEIGHTS)
    return task


def _replica(config: Config, task: Task, parallel: Parallel) -> Replica:
    parallel.adopt_main(list(named_weights(task).values()))
    sharded = config.parallel.kind == "fsdp" and parallel.world_size > 1
    replica = FullySharded(task, parallel) if sharded else DataParallel(task, parallel)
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
    known = [record.get("budgets"), (folder / _LOWERED).exists() and read_json(folder / _LOWERED)]
    fitting = [TokenLimits(**found) for found in known if found and found["hardware"] == hardware]
    fresh = TokenLimits(
        pass_tokens(batch.micro_tokens, parallel.device, cpu_tokens),
        pass_tokens(batch.valid_tokens, parallel.device, cpu_tokens),
        hardware,
    )
    return parallel.gather(
        min(fitting or [fresh], key=lambda token_limits: token_limits.micro_tokens)
    )[0]


def _settings(config: Config, scales_loss: bool) -> Settings:
    train, schedule = config.train, config.schedule
    assert train.max_epochs != "auto" and train.valid_every != "auto"
    warmup = schedule.warmup_updates
    if warmup is None and schedule.kind == "inverse_sqrt":
        warmup = _INVERSE_SQRT_WARMUP
    return Settings(
        Limits(train.max_updates, train.max_epochs, train.max_minutes),
        Schedule(
            schedule.kind, float(config.optim.lr), warmup, getattr(schedule, "decay_share", 1.0)
        ),
        config.optim.clip_norm,
        train.log_every,
        train.valid_every,
        train.save_every,
        train.save_every_minutes,
        train.best_by,
        train.patience,
        scales_loss,
    )
