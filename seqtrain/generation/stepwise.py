"""Compare a model's scores in a search with those that it is trained on.

Training scores a whole target at once, and a search scores it one token at a time, mostly through
other code. They differ if that code has a fault, or if the whole pass lets a token see later ones.
Either way the loss looks good and the outputs are bad.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from seqtrain.data.example import Example
from seqtrain.data.ragged import Array
from seqtrain.generation.torch_generator import TorchGenerator
from seqtrain.nn.transfer import to_device

_MOST_TOKENS = 12
_LEAST_SPREAD = 0.05  # in nats. Where all tokens score alike, rounding is all that is left


def stepwise_gap(generator: TorchGenerator, examples: Sequence[Example]) -> float:
    """The difference between the two at the worst step, over the spread of the tokens' scores."""
    targets = _targets(generator, examples)
    with _without_zeros(generator.model):
        whole = torch.stack([_whole(generator, examples, ids) for ids in targets.swapaxes(0, 1)], 1)
        gaps = list(_gaps_of_steps(generator, examples, torch.from_numpy(targets), whole))
    return float(torch.stack([step.mean() for step in gaps]).max())


def _targets(generator: TorchGenerator, examples: Sequence[Example]) -> Array:
    """`[sentences, width, length]`: other tokens for each hypothesis, no longer than a real one."""
    tokenizer = generator.vocabulary["target"]
    ordinary = np.setdiff1d(np.arange(len(tokenizer)), tokenizer.control_ids)
    longest = max(len(example.ids["target"]) for example in examples)
    shape = len(examples), 2, min(_MOST_TOKENS, longest)
    return np.random.default_rng(0).choice(ordinary, shape)


@contextmanager
def _without_zeros(model: nn.Module) -> Iterator[None]:
    """Weights that start at zero would hide the layers behind them, so they get small values."""
    parameters = [p for p in model.parameters() if p.requires_grad and not p.any()]
    random = torch.Generator().manual_seed(0)
    for parameter in parameters:
        parameter.copy_(0.05 * torch.randn(parameter.shape, generator=random))
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.zero_()
        torch.clear_autocast_cache()


def _whole(generator: TorchGenerator, examples: Sequence[Example], targets: Array) -> Tensor:
    """`[sentences, labels, vocabulary]`, on the host. A chat's earlier replies are left out."""
    pairs = [
        replace(example, ids={**example.ids, "target": ids})
        for example, ids in zip(examples, targets, strict=True)
    ]
    batch = generator.batch_of(pairs)
    chunks = generator.model.log_probs(batch.source, batch.target)
    log_probs = torch.cat([chunk.to("cpu", torch.float32, copy=True) for chunk in chunks])
    log_probs[:, generator.vocabulary["target"].eos_id] = -torch.inf  # a search may add other ends
    parts = log_probs.split(list(map(generator.batcher.scored_tokens, pairs)))
    labels = len(generator.batcher.labels(pairs[0]))
    return torch.stack([part[-labels:] for part in parts])


def _gaps_of_steps(
    generator: TorchGenerator, examples: Sequence[Example], targets: Tensor, whole: Tensor
) -> Iterator[Tensor]:
    """Do all that a beam search does: branch, swap hypotheses, and let a sentence end early."""
    moved = partial(to_device, device=generator.device)
    stepper = generator.model.start(moved(generator.batcher.sources(examples)))
    first = torch.full((len(examples), 1), generator.vocabulary["target"].bos_id)
    yield _gaps(stepper.step(moved(first)), whole[:, :1, 0])

    width = targets.shape[1]
    stepper.reorder(moved(torch.arange(len(examples)).repeat_interleave(width)), None)
    for position in range(1, whole.shape[2]):
        tokens = targets[:, :, position - 1].contiguous()
        yield _gaps(stepper.step(moved(tokens)), whole[:, :, position])
        ended = 1 if position == 2 and len(targets) > 1 else 0
        rows = torch.arange(tokens.numel()).view_as(tokens)
        rows, targets, whole = (tensor[ended:].flip(1) for tensor in (rows, targets, whole))
        remaining = moved(torch.arange(1, len(tokens))) if ended else None
        stepper.reorder(moved(rows.flatten()), remaining)


def _gaps(stepwise: Tensor, whole: Tensor) -> Tensor:
    """One for each hypothesis. Both are `[sentences, width, vocabulary]`."""
    stepwise = stepwise.to("cpu", torch.float32)
    whole = whole[..., : stepwise.shape[2]]  # a network may have more rows than its tokenizer
    compared = ~(whole.isneginf() | stepwise.isneginf())  # either may rule tokens out

    def mean(values: Tensor) -> Tensor:
        return values.where(compared, 0).sum(2, keepdim=True) / compared.sum(2, keepdim=True)

    distances = mean((stepwise - whole).square()).sqrt()
    spreads = mean((whole - mean(whole)).square()).sqrt().clamp(min=_LEAST_SPREAD)
    return (distances / spreads).flatten()
