"""Before update 1, try everything that could otherwise fail late."""

from collections.abc import Iterator, Mapping

import numpy as np

from seqtrain.data.corpus import Corpus
from seqtrain.data.plan import micro_batches
from seqtrain.data.ragged import Array
from seqtrain.engine.gradients import Work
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


def _costliest_work(trainer: Trainer) -> Iterator[Array]:
    """One micro-batch of the longest examples, and one of the longest among ordinary ones."""
    sizes, plan, padding = trainer.plan.sizes, trainer.plan, trainer.replica.task.padding
    ranks, budgets = trainer.parallel.size, trainer.gradients.budgets
    most = -(-plan.sentences // ranks) if plan.sentences else len(sizes)

    def limit() -> int:
        return (
            budgets.micro_tokens
            if plan.sentences
            else min(budgets.micro_tokens, -(-plan.tokens // ranks))
        )

    longest = _longest(sizes, min(most, limit()))
    yield _first_batch(longest, sizes, limit(), padding)
    if padding > 1:  # the padded block is largest where one long example joins short ones
        mixed = np.append(longest[0], plan.epoch(trainer.state.epoch).order[: len(longest) - 1])
        yield _first_batch(mixed, sizes, limit(), padding)


def try_everything(trainer: Trainer) -> None:
    """Run the costliest batches, which settles their sizes, and compute every metric once."""
    with Progress("trying the costliest batches"):
        for number, indices in enumerate(_costliest_work(trainer)):
            for_all_ranks = np.repeat(indices, trainer.parallel.size)
            trainer.gradients.compute(Work(for_all_ranks, (0, 0, number)), trainer.state.loss_scale)
        with trainer.replica.unsharded() as task:
            names = _try_evaluation(trainer, task, trainer.valid)
            if trainer.test and trainer.test.sizes.max() > max(
                c.sizes.max() for c in trainer.valid.values()
            ):
                _try_evaluation(trainer, task, {None: trainer.test})
    if trainer.settings.best_by not in names:
        raise UserError(
            f"train.best_by={trainer.settings.best_by} is not a metric of this run. "
            + suggestion(trainer.settings.best_by, names)
        )


def _try_evaluation(trainer: Trainer, task: Task, sets: Mapping[str | None, Corpus]) -> list[str]:
    names: list[str] = []
    for name, corpus in sets.items():
        limit = max(1, trainer.evaluator.budgets.valid_tokens // task.hypotheses)
        indices = _first_batch(_longest(corpus.sizes, limit), corpus.sizes, limit, 1)
        indices = _longest(corpus.sizes, len(indices) * trainer.parallel.size)
        metrics = trainer.evaluator(task, corpus, "trying a validation batch", indices).metrics
        keys = [
            key
            for key, value in metrics.items()
            if not isinstance(value, str) and key != "examples"
        ]
        names += (keys if not names else []) + [f"{name}/{key}" for key in keys if name]
    return names
