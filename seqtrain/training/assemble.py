"""Build a trainer from a run's config and data, at its newest checkpoint."""

from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from seqtrain.components import factory_of
from seqtrain.config.schema import Config
from seqtrain.config.stored import Stored, with_stored_glossary
from seqtrain.config.tree import keys_of
from seqtrain.distributed.config import ParallelConfig
from seqtrain.distributed.data_parallel import DataParallel
from seqtrain.distributed.devices import pass_tokens
from seqtrain.distributed.failures import WeightsDoNotFit
from seqtrain.distributed.fsdp import FullySharded
from seqtrain.distributed.group import Parallel
from seqtrain.distributed.replicas import Replica
from seqtrain.distributed.signals import StopRequest
from seqtrain.engine.callbacks import Callback, Callbacks
from seqtrain.engine.checkpoints import Checkpoints
from seqtrain.engine.evaluation import Evaluator
from seqtrain.engine.fast_path import FastPath
from seqtrain.engine.frozen import Frozen
from seqtrain.engine.generators import seeded
from seqtrain.engine.optimizers import Groups, by_factor
from seqtrain.engine.optimizers_config import Setting
from seqtrain.engine.own_optimizer import OwnOptimizer
from seqtrain.engine.precision import choose_precision
from seqtrain.engine.schedule import Limits
from seqtrain.engine.selector import Selector
from seqtrain.engine.state import State, TokenLimits, read_state
from seqtrain.engine.train_step import TrainStep
from seqtrain.engine.trainer import LoopSettings, Trainer
from seqtrain.errors import UserError
from seqtrain.nn.outlines import weights_on_disk, weights_on_meta
from seqtrain.nn.recompute import recomputed
from seqtrain.nn.weights import blocks, wrap_in_training
from seqtrain.progress import log
from seqtrain.store.cache import cache_folder
from seqtrain.store.files import DamagedError, read_json, write_json
from seqtrain.store.kinds import find_model
from seqtrain.store.layout import FROZEN, WEIGHTS
from seqtrain.store.run_folder import RunFolder
from seqtrain.tasks.task import Task
from seqtrain.training import build
from seqtrain.training.calibration import fit_confidence
from seqtrain.training.corpora import Data
from seqtrain.training.distillation import add_teachers_term
from seqtrain.training.ending import hold_of
from seqtrain.training.fast_paths import attach_fast_paths
from seqtrain.training.memory_advice import out_of_memory_as

LOWERED = ".lowered.json"  # the sizes that a rank has left, when it could only restart
_LARGE = 1 << 18  # numbers in a weight
_FIRST_LOSS_SCALE = 2.0**16


def assemble(
    stored: Stored, data: Data, folder: RunFolder, parallel: Parallel, lowered: Path
) -> Trainer:
    """Build the trainer, at the newest whole checkpoint if there is one."""
    config = with_stored_glossary(stored.config, folder.path)
    precision = choose_precision(config.parallel.precision, parallel)
    with parallel.sync_errors():
        newest = folder.newest_checkpoint() if parallel.is_main else None
    checkpoint, record = parallel.of_main(newest) or (None, {})

    with out_of_memory_as(WeightsDoNotFit("the model's weights do not fit in the host's memory.")):
        if digest := record.get(FROZEN):
            built = _task_with_frozen_weights(config, data, folder, digest, parallel)
        else:
            built = _task(config, data, checkpoint, parallel)
    task = built.task
    state = read_state(checkpoint, record) if checkpoint else State(frozen=built.frozen_for_now)
    add_teachers_term(config, task, parallel.device)
    replica: Replica
    if _is_sharded(config, parallel):
        replica = FullySharded(task, parallel, precision.dtype)
    else:
        replica = DataParallel(task, parallel)
    fast_paths = _wrap_layers(task, config.parallel, parallel.device)
    setting = Setting(task.model, parallel, precision, config.seed)
    groups = by_factor(task, config.optim.factors)
    optimizer = Groups({f: config.optim.build(group, setting) for f, group in groups.items()})
    callbacks = Callbacks(_callbacks(config), replica, parallel, state, config.seed)
    own = {f"optim.{f:g}": o for f, o in optimizer.members.items() if isinstance(o, OwnOptimizer)}
    checkpoints = Checkpoints(
        folder,
        task,
        optimizer,
        parallel,
        keep=config.train.keep_checkpoints,
        plug_ins={**own, **callbacks.members},
        frozen=built.left_out,
    )
    state.validation_due |= (
        bool(config.train.init_from or config.model.is_trained) and not checkpoint
    )
    if state.overflows_float16 and precision.may_widen:
        precision.dtype = torch.float32
    if precision.dtype != torch.float16:
        state.loss_scale = 1.0
    elif state.loss_scale == 1:  # a new run, or one that has had another precision
        state.loss_scale = _FIRST_LOSS_SCALE
    if checkpoint:
        checkpoints.load(checkpoint)
        log.info("resuming after update %d", state.update)

    token_limits = _budgets(config, parallel, record, lowered, replica.task.cpu_tokens)
    stop = StopRequest()
    best_by = config.train.best_by
    maximizes = bool(task.direction_of(best_by.rpartition("/")[2]))
    return Trainer(
        settings=_settings(stored),
        plan=data.plan,
        step=TrainStep(replica, data.train, parallel, token_limits, precision),
        optimizer=optimizer,
        evaluator=Evaluator(parallel, token_limits, precision, stop.check),
        selector=Selector(state.validations, best_by, maximizes, config.train.patience),
        checkpoints=checkpoints,
        valid=data.valid,
        test=data.test,
        state=state,
        stop=stop,
        callbacks=callbacks,
        fit_confidence=partial(fit_confidence, config, task),
        fast_paths=fast_paths,
        notes=built.notes,
    )


def _callbacks(config: Config) -> dict[str, Callback]:
    callbacks = {}
    for name, keys in config.train.callbacks.items():
        place = f"train.callbacks.{name}"
        with seeded(config.seed + 2):
            callbacks[place] = factory_of(keys, place)()
        if not isinstance(callbacks[place], Callback):
            raise UserError(f"{place}._target_: {keys['_target_']} is no seqtrain.Callback.")
    return callbacks


@dataclass(frozen=True)
class _Built:
    task: Task
    left_out: Frozen | None  # of checkpoints
    frozen_for_now: list[str]
    notes: list[str]


def _task(config: Config, data: Data, resumed: Path | None, parallel: Parallel) -> _Built:
    """`resumed` is a folder with all weights of this run, if it has begun."""
    origin = resumed
    if origin is None and config.train.init_from:
        origin = find_model(Path(config.train.init_from), "train.init_from")
    with _sparing_memory(config, parallel):
        model = build.outline_model(config, data.vocabulary, origin / WEIGHTS if origin else None)
    task = build.build_task(config, model, data.vocabulary)
    fixed = [name for name, parameter in model.named_parameters() if not parameter.requires_grad]
    leaves_out = config.model.frozen_weights_can_be_fetched
    notes = []
    if origin is None:
        task.calibrate(data.train.spread(config.model.examples_to_measure))
    elif resumed is None:
        may_grow = config.vocab.extend is not None or config.model.brings_vocabulary
        notes = build.initialize_from(task, origin / WEIGHTS, may_grow)
    elif leaves_out:
        build.initialize_from(task, origin / WEIGHTS, may_grow=False)
    frozen = build.frozen_by(task, config.train.freeze)
    for parameter in frozen.values():
        parameter.requires_grad_(bool(config.train.callbacks))  # which may unfreeze it
    for_now = list(frozen) if config.train.callbacks else []
    return _Built(task, Frozen.of(model, fixed, parallel) if leaves_out else None, for_now, notes)


def _is_sharded(config: Config, parallel: Parallel) -> bool:
    return config.parallel.kind == "fsdp" and parallel.world_size > 1


def _sparing_memory(config: Config, parallel: Parallel) -> AbstractContextManager[None]:
    """Rank 0 draws the weights that one device would. A published model's are on disk already."""
    if not _is_sharded(config, parallel) or config.model.brings_vocabulary:
        return nullcontext()
    return weights_on_disk(cache_folder(), _LARGE) if parallel.is_main else weights_on_meta(_LARGE)


def _task_with_frozen_weights(
    config: Config, data: Data, folder: RunFolder, digest: str, parallel: Parallel
) -> _Built:
    """What a checkpoint has left out comes from `model/`, or else from where the run began."""
    with suppress(DamagedError):
        built = _task(config, data, folder / "model", parallel)
        if built.left_out and built.left_out.digest == digest:
            return built
    problem = f"{folder / 'model' / WEIGHTS} is missing or damaged, and the frozen weights"
    try:
        built = _task(config, data, None, parallel)
    except UserError as error:
        raise UserError(f"{problem} cannot be fetched again. {error}") from None
    if not built.left_out or built.left_out.digest != digest:
        raise UserError(
            f"{problem} of the base model are no longer those that the run began with. Restore "
            "either of them."
        )
    return built


def _wrap_layers(task: Task, options: ParallelConfig, device: torch.device) -> list[FastPath]:
    """Recomputation goes around the compiled code."""
    layers = list(blocks(task.model))
    for name in ("compile", "activation_checkpointing"):
        if getattr(options, name) is True and not layers:
            log.warning(
                "parallel.%s has no effect: the model has no nn.ModuleList of layers.", name
            )
    paths = attach_fast_paths(task, options, device)
    if options.activation_checkpointing:
        for layer in layers:
            wrap_in_training(layer, recomputed)
    return paths


def remember_lowered(lowered: Path, limits: TokenLimits, micro_tokens: int) -> None:
    """Leave the size of a micro-batch for the ranks to restart with."""
    write_json(lowered, asdict(replace(limits, micro_tokens=micro_tokens)))


def _budgets(
    config: Config, parallel: Parallel, record: dict[str, Any], lowered: Path, cpu_tokens: int
) -> TokenLimits:
    """Sizes that were found for this very set-up stay, so that a resume is bit-identical."""
    batch, options = config.batch, config.parallel
    hardware = (
        f"{parallel.world_size} {parallel.device.type} {options.kind} {options.precision} "
        f"{options.activation_checkpointing} {batch.micro_tokens} {batch.valid_tokens}"
    )
    known = [record["budgets"]] if "budgets" in record else []
    if lowered.exists():
        known.append(read_json(lowered))
    fitting = [TokenLimits(**found) for found in known if found["hardware"] == hardware]
    fresh = TokenLimits(
        pass_tokens(batch.micro_tokens, parallel.device, cpu_tokens),
        pass_tokens(batch.valid_tokens, parallel.device, cpu_tokens),
        hardware,
    )
    return parallel.of_main(min(fitting or [fresh], key=lambda limits: limits.micro_tokens))


def _settings(stored: Stored) -> LoopSettings:
    config = stored.config
    train = config.train
    assert train.max_epochs != "auto" and train.valid_every != "auto"
    return LoopSettings(
        limits=Limits(train.max_updates, train.max_epochs, config.own_minutes),
        hold=hold_of(config),
        schedule=config.schedule,
        peak_lr=float(config.optim.lr),
        clip_norm=config.optim.clip_norm,
        log_every=train.log_every,
        valid_every=train.valid_every,
        save_every=train.save_every,
        save_every_minutes=train.save_every_minutes,
        test_data=stored.record.test_data(keys_of(config)),
    )
