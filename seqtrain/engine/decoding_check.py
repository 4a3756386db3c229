"""Check that a search gives the scores that training does."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from seqtrain.engine.evaluation import in_batches
from seqtrain.engine.precision import Precision, evaluating
from seqtrain.engine.train_step import too_large
from seqtrain.engine.trainer import Trainer
from seqtrain.errors import UserError
from seqtrain.nn.weights import unwrapped
from seqtrain.tasks.task import Task

# By rounding alone, the scores of a search differ from those of training by less than this.
MOST_DECODING_GAP = {torch.float32: 0.005, torch.bfloat16: 0.25, torch.float16: 0.25}


def check_decoding(trainer: Trainer, task: Task) -> None:
    """float32 shows small faults in the model's code, and the run's precision those of kernels."""
    own = trainer.step.precision
    for precision in [own] if own.dtype == torch.float32 else [Precision(), own]:
        gap = precision.run(partial(decoding_gap, trainer, task, precision), math.isfinite)
        if gap <= MOST_DECODING_GAP[precision.dtype]:
            continue
        problem = (
            f"{type(unwrapped(task.model)).__name__} gives other scores when it decodes step by "
            f"step than in training: in {precision}, they are off by {gap:.1%} of their spread."
        )
        if precision.dtype != torch.float32:
            raise UserError(f"{problem} Set parallel.precision=float32.")
        raise UserError(
            f"{problem} Either `forward` lets a token see later ones or a source's padding, and "
            "needs a causal mask or the source's. Or the stepper from `start` does not do what "
            "`forward` does; a class of yours whose source is a Packed can decode by `forward`: "
            "`start = seqtrain.EncoderDecoder.start`."
        )


def decoding_gap(trainer: Trainer, task: Task, precision: Precision) -> float:
    """The largest on any rank, for some examples whose lengths differ, so that there is padding."""
    corpus = next(iter(trainer.valid.values()))
    parallel = trainer.parallel
    by_size = np.argsort(-corpus.sizes, kind="stable")
    places = np.unique(np.linspace(len(corpus) // 4, len(corpus) - 1, 3, dtype=int))
    with parallel.sync_errors(), evaluating(parallel.device, precision.dtype):
        batches = in_batches(
            task.eval().decoding_gap,
            corpus.examples(by_size[places]),
            lambda example: task.cost(example) * task.hypotheses,
            replace(trainer.evaluator.token_limits),
            lambda example: too_large(corpus, example, "decode.max_input_length"),
        )
        gaps = [gap for _, gap in batches]
    return float(np.max(parallel.gather(np.max(gaps))))
