"""What each rank does with a prepared run folder: assemble a trainer, try it out, and train."""

import sys
from contextlib import closing, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from seqtrain.config import build
from seqtrain.config.corpora import Data, open_data
from seqtrain.config.hardware import pass_tokens, precision_of
from seqtrain.config.schema import Config
from seqtrain.config.sources import read_sources
from seqtrain.config.stored import find_model, read_config
from seqtrain.config.tree import flatten, to_tree
from seqtrain.engine.checkpoints import Checkpoints, writing
from seqtrain.engine.evaluation import Evaluator
from seqtrain.engine.gradients import Gradients, RestartSmaller
from seqtrain.engine.memory import failing_allocations, is_out_of_memory, tune_memory
from seqtrain.engine.parallel import Parallel
from seqtrain.engine.replicas import Copies, Replica, Shards, recompute_activations
from seqtrain.engine.reporting import Reporter
from seqtrain.engine.schedule import Limits, Schedule
from seqtrain.engine.signals import StopRequest, on_stop_signals
from seqtrain.engine.state import Budgets, State
from seqtrain.engine.trainer import Settings, Trainer
from seqtrain.engine.trial import try_everything
from seqtrain.errors import UserError
from seqtrain.nn.weights import blocks
from seqtrain.progress import Progress, log, printable
from seqtrain.run_folder import STATE, WEIGHTS, RunFolder
from seqtrain.storage import read_json, write_json
from seqtrain.tasks.task import Task
from seqtrain.training.setup import check_unchanged
from seqtrain.training.summary import describe_plan
from seqtrain.vocab.vocabulary import Vocabulary

_LOWERED = "checkpoints/lowered.json"  # left by a rank that could only restart
_FIRST_LOSS_SCALE = 2.0**16
_INVERSE_SQRT_WARMUP = 4000
_CALIBRATION_EXAMPLES = 2000


def run_rank(
    folder: RunFolder, parallel: Parallel, only_check: bool, data: Data | None = None
) -> None:
    stored = read_config(folder.path, trust=True)  # this very command has written it
    with parallel.together(patient=True):
        if data is None:
            sources = read_sources(stored.config)
            check_unchanged(stored, sources, folder)
            data = open_data(stored.config, sources, Vocabulary.load(folder / "vocab"))
    with failing_allocations(parallel.device), torch.random.fork_rng(devices=[]):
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
            with parallel.together():
                if parallel.leads:
                    trainer.checkpoints.check_room(Path(str(stored.config.run.dir)))
            try_everything(trainer)
            for line in describe_plan(stored, data, trainer) if parallel.leads else ():
                print(printable(line), file=sys.stdout) if only_check else log.info("%s", line)
            if not only_check:
                _train(trainer, stored.config, folder)
        except RestartSmaller as restart:
            budgets = trainer.gradients.budgets
            write_json(folder / _LOWERED, asdict(budgets) | {"micro_tokens": restart.micro_tokens})
            raise


def _train(trainer: Trainer, config: Config, folder: RunFolder) -> None:
    parallel, state = trainer.parallel, trainer.state
    with writing(folder, parallel):
        if parallel.leads:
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
    tune_memory()
    with parallel.together():
        newest = folder.newest_checkpoint() if parallel.leads else None
    checkpoint = found[0] if (found := parallel.gather(newest)[0]) else None
    record = read_json(checkpoint / STATE) if checkpoint else {}

    replica = _replica(config, _task(config, data, checkpoint), parallel)
    optimizer = build.build_optimizer(config.optim, replica.task.model)
    checkpoints = Checkpoints(
        folder, replica.task.model, optimizer, parallel, config.train.keep_checkpoints
    )
    precision = precision_of(config.parallel, parallel.device)
    state = State(**record.get("state", {}))
    if precision != torch.float16 or not checkpoint:
        state.loss_scale = _FIRST_LOSS_SCALE if precision == torch.float16 else 1.0
    if checkpoint:
        checkpoints.load(checkpoint)
        log.info("resuming after update %d", state.update)

    budgets = _budgets(config, parallel, record, folder, replica.task.cpu_tokens)
    stop = StopRequest()
    return Trainer(
        _settings(config, scales_loss=precision == torch.float16),
        data.plan,
        Gradients(replica, data.train, parallel, budgets, precision),
        optimizer,
        Evaluator(parallel, budgets, precision, stop.check),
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
    sharded = config.parallel.kind == "fsdp" and parallel.size > 1
    replica = Shards(task, parallel) if sharded else Copies(task, parallel)
    if config.parallel.compile:
        for block in blocks(task.model):
            block.forward = torch.compile(block.forward, dynamic=True)
    if config.parallel.activation_checkpointing:
        recompute_activations(task.model)
    return replica


def _budgets(
    config: Config, parallel: Parallel, record: dict[str, Any], folder: RunFolder, cpu_tokens: int
) -> Budgets:
    """Sizes that were found for this very set-up stay, so that a resume is bit-identical."""
    batch, options = config.batch, config.parallel
    hardware = (
        f"{parallel.size} {parallel.device.type} {options.kind} {options.precision} "
        f"{options.activation_checkpointing} {batch.micro_tokens} {batch.valid_tokens}"
    )
    known = [record.get("budgets"), (folder / _LOWERED).exists() and read_json(folder / _LOWERED)]
    fitting = [Budgets(**found) for found in known if found and found["hardware"] == hardware]
    fresh = Budgets(
        pass_tokens(batch.micro_tokens, parallel.device, cpu_tokens),
        pass_tokens(batch.valid_tokens, parallel.device, cpu_tokens),
        hardware,
    )
    return parallel.gather(min(fitting or [fresh], key=lambda budgets: budgets.micro_tokens))[0]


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
