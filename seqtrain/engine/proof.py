"""Before update 1, compare each fast path with the plain one on the run's own devices.

A path is tried on top of those before it. It is built on one batch and compared on another, so
that a replay of stale inputs shows. All ranks reach the same verdict.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from seqtrain.data.ragged import Array
from seqtrain.distributed.replicas import trainable
from seqtrain.distributed.shards import local
from seqtrain.engine.decoding_check import MOST_DECODING_GAP, decoding_gap
from seqtrain.engine.fast_path import FastPath
from seqtrain.engine.feeder import UpdateSpec
from seqtrain.engine.memory import release_memory
from seqtrain.engine.trainer import Trainer
from seqtrain.progress import Progress, log

LEAST_SECONDS = 600  # of training. Saving a fifth of them repays two minutes of compiling
_TIMINGS = 3
_UNUSED = "unused"  # such as the loss, in a model that has its own
_SAMPLE = 4096  # values of each gradient, as a second copy of all might not fit
_SEARCHED = 32  # examples
# Relative, in the loss and in a gradient. Other dropout masks change a gradient by far more.
_FULL_TOLERANCES = 1e-4, 1e-2
_HALF_TOLERANCES = 1e-2, 0.15


class _Failed(Exception):
    """Raised on all ranks. Those that have not failed themselves have no message."""


def prove(trainer: Trainer, costliest: Sequence[Array] = ()) -> None:
    """Switch on the paths that are right, and that pay or were asked for.

    They also have to get through the `costliest` batches, at the sizes that fit without them.
    """
    paths = trainer.fast_paths
    if any(path.is_automatic for path in paths) and not _is_long(trainer):
        paths = [path for path in paths if not path.is_automatic]
    for path in paths:
        with Progress(f"trying {path.name}"):
            try:
                problem = _problem(trainer, path, costliest)
            except _Failed as failure:
                cause = next(filter(None, trainer.parallel.gather(str(failure))))
                problem = path.failure or f"it fails ({cause})"
                release_memory(cause)
        path.is_on = path.is_proven = not problem
        path.is_comparing = False
        if problem and problem != _UNUSED:
            say = log.info if path.is_automatic else log.warning
            say("the run goes on without %s: %s", path.name, problem)


def _problem(trainer: Trainer, path: FastPath, costliest: Sequence[Array]) -> str | None:
    parallel = trainer.parallel
    is_search = path.stage == "search"
    work = partial(_search if is_search else _train, trainer)
    path.is_on = path.is_comparing = True
    work()
    path.is_comparing = False
    if not any(parallel.gather(path.was_used)):
        return _UNUSED
    disagreement = _compare_search(trainer) if is_search else _compare_training(trainer, path)
    if problem := next(filter(None, parallel.gather(path.failure or disagreement)), None):
        return problem
    path.speedup = min(parallel.gather(_speedup(path, work)))
    if path.is_automatic and path.speedup <= 1:
        return f"it is no faster ({path.speedup:.2f} times the speed)"
    path.is_on = True
    for number, indices in enumerate(() if is_search else costliest):
        if not math.isfinite(_train(trainer, UpdateSpec(indices, (0, 1, number)))):
            return "the loss of the costliest batch is not finite"
    return next(filter(None, parallel.gather(path.failure)), None)


def sample_update(trainer: Trainer, number: int = 0) -> UpdateSpec:
    """A real update, or as much of it as one micro-batch on each rank holds."""
    plan = trainer.plan
    epoch = plan.epoch(trainer.state.epoch)
    indices = epoch[number % len(epoch)]
    room = trainer.step.token_limits.micro_tokens * trainer.parallel.world_size
    fitting = np.searchsorted(plan.sizes[indices].cumsum(), room, "right")
    return UpdateSpec(indices[: max(1, fitting)], (0, 2, number))  # no real epoch is 0


def _train(trainer: Trainer, spec: UpdateSpec | None = None, loss_scale: float = 1.0) -> float:
    """Return the loss."""
    result = trainer.step.try_once(spec or sample_update(trainer), loss_scale)
    if isinstance(result, str):
        raise _Failed(result)
    return sum(result.sums.values())


def _sampled_gradients(trainer: Trainer) -> list[Tensor]:
    held = (local(p.grad) for p in trainable(trainer.replica.task) if p.grad is not None)
    # An odd step meets all columns of a matrix.
    return [each.flatten()[:: each.numel() // _SAMPLE | 1].clone() for each in held]


def _compare_training(trainer: Trainer, path: FastPath) -> str | None:
    _train(trainer)  # a CUDA graph is recorded at the second call, and replayed from the third
    spec = sample_update(trainer, 1)
    path.is_on = False
    plain, scale = trainer.step.compute_in_range(spec, trainer.state.loss_scale, None)
    expected = _sampled_gradients(trainer)
    path.is_on = True
    loss = _train(trainer, spec, scale)
    is_full = trainer.step.precision.dtype == torch.float32
    for_loss, for_gradient = _FULL_TOLERANCES if is_full else _HALF_TOLERANCES
    if not math.isclose(loss, plain_loss := sum(plain.sums.values()), rel_tol=for_loss):
        return f"its loss is {loss:.6g} where the plain one is {plain_loss:.6g}"
    norms = torch.stack([gradient.norm() for gradient in expected])
    pairs = zip(_sampled_gradients(trainer), expected, strict=True)
    errors = torch.stack([(ours - theirs).norm() for ours, theirs in pairs])
    # A gradient far below the others is mostly rounding.
    worst = float((errors / norms.clamp(min=0.1 * float(norms.mean()) + 1e-30)).max())
    return None if worst <= for_gradient else f"a gradient is off by {worst:.0%}"


def _search(trainer: Trainer) -> None:
    corpus = next(iter(trainer.valid.values()))
    number = min(len(corpus), _SEARCHED * trainer.parallel.world_size)
    trainer.evaluator(trainer.replica.task, corpus, "timing a search", np.arange(number))


def _compare_search(trainer: Trainer) -> str | None:
    precision = trainer.step.precision
    gap = decoding_gap(trainer, trainer.replica.task, precision)
    is_right = gap <= MOST_DECODING_GAP[precision.dtype]
    return None if is_right else f"its scores are off by {gap:.0%} of their spread"


def _seconds(work: Callable[[], object]) -> float:
    """The work ends by reading a result, so the device has finished too."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _speedup(path: FastPath, work: Callable[[], object]) -> float:
    best = {False: math.inf, True: math.inf}
    for is_on in (False, True) * _TIMINGS:
        path.is_on = is_on
        best[is_on] = min(best[is_on], _seconds(work))
    return best[False] / best[True]


def _is_long(trainer: Trainer) -> bool:
    """Whether the rest of the run takes long enough, by rank 0's clock."""
    limits = trainer.settings.limits
    state = trainer.state
    epoch = trainer.plan.epoch(state.epoch)
    sampled = len(sample_update(trainer).indices) / len(epoch[0])
    spec = sample_update(trainer)
    work = partial(trainer.step.compute, spec, upcoming=spec)
    an_update = min(_seconds(work) for _ in range(2)) / sampled
    rests = [math.inf]
    if limits.updates:
        rests.append((limits.updates - state.update) * an_update)
    if limits.epochs:
        rests.append(((limits.epochs - state.epoch + 1) * len(epoch) - state.step) * an_update)
    if limits.minutes:
        rests.append(60 * limits.minutes - state.elapsed)
    return trainer.parallel.of_main(min(rests) >= LEAST_SECONDS)
