"""Before update 1, try everything that could otherwise fail late."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from seqtrain.data.corpus import Corpus
from seqtrain.data.plan import micro_batches
from seqtrain.data.ragged import Array
from seqtrain.engine.decoding_check import check_decoding
from seqtrain.engine.feeder import UpdateSpec
from seqtrain.engine.proof import prove, sample_update
from seqtrain.engine.throughput import matrix_seconds_per_token
from seqtrain.engine.trainer import Trainer
from seqtrain.errors import UserError, suggestion
from seqtrain.progress import Progress
from seqtrain.tasks.task import Task


def _longest(sizes: Array, number: int) -> Array:
    """The indices of the longest examples, longest first."""
    number = min(number, len(sizes))
    threshold = np.partition(sizes, -number)[-number]
    above = np.flatnonzero(sizes > threshold)
    indices = np.append(above, np.flatnonzero(sizes == threshold)[: number - len(above)])
    return indices[np.argsort(-sizes[indices], kind="stable")]


def _first_batch(indices: Array, sizes: Array, limit: int, padding: float) -> Array:
    return indices[micro_batches(sizes[indices].tolist(), limit, padding)[0]]


def costliest_batches(sizes: Array, limit: int, padding: float, most: int) -> Iterator[Array]:
    """The micro-batches of `most` examples or fewer with the largest block and the most tokens."""
    longest = _longest(sizes, min(most, limit))
    number = min(len(longest), max(1, int(padding * limit) // int(sizes.max())))
    shortest = _longest(-sizes, number)
    # The block has room for `number` examples, and as many of them are long as the limit allows.
    totals = sizes[longest[:number]].cumsum() + np.append(0, sizes[shortest].cumsum())[-2::-1]
    long = max(1, int((totals <= limit).sum()))
    mixed = np.append(longest[:long], shortest[: number - long])
    mixed = _first_batch(mixed, sizes, limit, padding)
    yield mixed
    cuts = micro_batches(sizes[longest].tolist(), limit, padding)
    fullest = max((longest[cut] for cut in cuts), key=lambda batch: sizes[batch].sum())
    if sizes[fullest].sum() > 1.1 * sizes[mixed].sum():  # an outlier has left little room
        yield fullest


def most_sequences(sizes: Array, limit: int, padding: float, most: int) -> Array:
    """The micro-batch of the shortest examples.

    Flash attention's backward pass pads every sequence by 128 tokens, so this is its worst.
    """
    return _first_batch(_longest(-sizes, min(most, limit)), sizes, limit, padding)


def _costliest_updates(trainer: Trainer) -> list[Array]:
    """In each, every rank gets the whole of one such batch."""
    plan = trainer.plan
    step = trainer.step
    ranks = trainer.parallel.world_size
    limit = step.token_limits.micro_tokens
    most = len(plan.sizes)
    if plan.sentences:
        most = math.ceil(plan.sentences / ranks)
    else:
        limit = min(limit, math.ceil(plan.tokens / ranks))
    padding = trainer.replica.task.padding
    batches = list(costliest_batches(plan.sizes, limit, padding, most))
    if trainer.parallel.device.type == "cuda":
        batches.append(most_sequences(plan.sizes, limit, padding, most))
    return [np.repeat(indices, ranks) for indices in batches]


def _try_training(trainer: Trainer) -> None:
    for indices in _costliest_updates(trainer):
        _try_batch(trainer, indices)
    trainer.optimizer.rehearse()
    trainer.step.release()
    trainer.replica.tune()


def _try_batch(trainer: Trainer, indices: Array) -> None:
    step = trainer.step
    spec = UpdateSpec(indices, (0, 0, 0))
    result = step.precision.run(lambda: step.compute(spec), lambda found: found.loss_is_finite)
    if not (result.loss_is_finite or trainer.state.update):
        first = step.corpus.origin(int(indices[0]))
        raise step.precision.not_finite(f"the loss of the batch that starts with {first}")


def try_everything(trainer: Trainer, run_dir: Path) -> None:
    """Run the costliest batches, which settles their sizes, compute every metric, and save.

    A run that has had updates is never refused for what its weights compute, or it could not go on.
    """
    with Progress("trying the costliest batches"):
        _try_training(trainer)
        tried_in = trainer.step.precision.dtype
        with trainer.replica.unsharded() as task:
            names = _try_evaluation(trainer, task, trainer.valid)
            longest = max(corpus.sizes.max() for corpus in trainer.valid.values())
            if trainer.test and trainer.test.sizes.max() > longest:
                _try_evaluation(trainer, task, {None: trainer.test})
            _check_best_by(trainer, names)
        if not trainer.state.update:
            with trainer.replica.unsharded() as task:  # anew, since the check changes some weights
                check_decoding(trainer, task)
        if trainer.step.precision.dtype != tried_in:  # float32 takes more memory
            _try_training(trainer)
    with Progress("trying a checkpoint"):
        trainer.checkpoints.rehearse(run_dir, trainer.state, trainer.step.token_limits)
    trainer.settings.schedule.rate(trainer.settings.peak_lr, 1, 0.0, 0.0)
    if trainer.parallel.device.type == "cuda":
        trainer.ideal_seconds = matrix_seconds_per_token(trainer.step, sample_update(trainer))
    if trainer.fast_paths:
        prove(trainer, _costliest_updates(trainer))
    if any(path.is_on for path in trainer.fast_paths):  # their gradients arrive in another order
        trainer.step.release()
        trainer.replica.tune()
    trainer.callbacks.freeze()  # only now, so that the sizes fit whatever they unfreeze


def _check_best_by(trainer: Trainer, names: list[str]) -> None:
    if trainer.selector.best_by not in names:
        raise UserError(
            f"train.best_by={trainer.selector.best_by} is not a metric of this run. "
            + suggestion(trainer.selector.best_by, names)
        )
    if trainer.replica.task.direction_of(trainer.selector.best_by.rpartition("/")[2]) is None:
        raise UserError(
            f"train.best_by={trainer.selector.best_by} has no declared direction. Name it in the "
            "task's higher_is_better or lower_is_better."
        )


def _try_evaluation(trainer: Trainer, task: Task, sets: Mapping[str | None, Corpus]) -> list[str]:
    names: list[str] = []
    for name, corpus in sets.items():
        limit = max(1, trainer.evaluator.token_limits.valid_tokens // task.hypotheses)
        costs = corpus.sizes.clip(min=task.least_size)
        indices = _first_batch(_longest(corpus.sizes, limit), costs, limit, 1)
        indices = _longest(corpus.sizes, len(indices) * trainer.parallel.world_size)
        evaluation = trainer.evaluator(task, corpus, "trying a validation batch", indices)
        if not (evaluation.is_finite or trainer.state.update):
            first = corpus.origin(int(indices[0]))
            raise trainer.step.precision.not_finite(
                f"a score in the batch that starts with {first}"
            )
        metrics = evaluation.metrics
        keys = [k for k, value in metrics.items() if not isinstance(value, str) and k != "examples"]
        if not names:  # the first set's go by their plain names too
            names += keys
        if name:
            names += [f"{name}/{key}" for key in keys]
    return names
