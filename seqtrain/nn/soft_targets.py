"""Losses that compare whole distributions, in chunks as `loss.py` does with the labels alone.

R-Drop (Liang et al. 2021) runs an example twice, under different dropout masks, and pulls the two
distributions together. Distillation (Hinton et al. 2015) pulls them towards a teacher's. With p for
the softmax of some logits, the gradients with respect to those logits are:

    cross-entropy with a target distribution t:  p - t
    KL(p || r) + KL(r || p):                     p * (log p - log r - KL(p || r)) + p - r
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from seqtrain.nn.linear import linear, outer_sum
from seqtrain.nn.loss import chunks


@dataclass(frozen=True, kw_only=True)
class SoftTargets:
    labels: Tensor  # [tokens]
    smoothing: float
    consistency: float = 0.0  # the weight of the mean of the two KL divergences
    teacher: Iterable[Tensor] = ()  # its log-probabilities, some rows at a time
    teacher_weight: float = 0.0  # the labels have the rest


def _rechunked(parts: Iterable[Tensor], sizes: Iterable[int]) -> Iterator[Tensor]:
    supply = iter(parts)
    held = list[Tensor]()
    for size in sizes:
        while sum(map(len, held)) < size:
            held.append(next(supply))
        rows = torch.cat(held) if len(held) > 1 else held[0]
        held = [rows[size:]] if len(rows) > size else []
        yield rows[:size]


def _of_chunk(
    log_probs: Sequence[Tensor], labels: Tensor, teacher: Tensor | None, targets: SoftTargets
) -> tuple[Tensor, list[Tensor]]:
    """Return the three terms, and the gradient of their sum for each pass's logits."""
    share = 1 / len(log_probs)
    smoothing = targets.smoothing
    of_labels = share * (1 - targets.teacher_weight)
    of_teacher = share * targets.teacher_weight
    terms = log_probs[0].new_zeros(3)
    errors = [own.exp() for own in log_probs]
    for own in log_probs:
        gold = own.gather(1, labels[:, None]).sum()
        terms[0] -= of_labels * ((1 - smoothing) * gold + smoothing * own.mean(1).sum())
    if targets.consistency:
        gap = log_probs[0] - log_probs[1]
        weight = targets.consistency / 2
        pull = (errors[0] - errors[1]).mul_(weight)
        for error, sign in zip(errors, (1, -1), strict=True):
            weighted = error * gap
            divergence = sign * weighted.sum(1, keepdim=True)
            terms[1] += weight * divergence.sum()
            error.mul_(share - weight * divergence).add_(weighted, alpha=sign * weight)
            error.add_(pull, alpha=sign)
    taught = None if teacher is None else teacher.exp()
    at_labels = labels[:, None], terms.new_full((len(labels), 1), of_labels * (smoothing - 1))
    for own, error in zip(log_probs, errors, strict=True):
        error.sub_(of_labels * smoothing / own.shape[1]).scatter_add_(1, *at_labels)
        if teacher is not None and taught is not None:
            terms[2] += of_teacher * (teacher - own).mul_(taught).sum()
            error.sub_(taught, alpha=of_teacher)
    return terms, errors


class _SoftLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, targets: SoftTargets, weight: Tensor, *passes: Tensor
    ) -> tuple[Tensor, Tensor]:
        terms = weight.new_zeros(3)
        weight_grad = torch.zeros_like(weight)
        gradients, slices = list(map(torch.empty_like, passes)), list(chunks(passes[0], weight))
        teacher = _rechunked(targets.teacher, (len(targets.labels[rows]) for rows in slices))
        for rows in slices:
            logits = (linear(states[rows], weight) for states in passes)
            log_probs = [own.log_softmax(1, dtype=torch.float32) for own in logits]
            taught = next(teacher) if targets.teacher_weight else None
            found, errors = _of_chunk(log_probs, targets.labels[rows], taught, targets)
            terms += found
            for states, gradient, error in zip(passes, gradients, errors, strict=True):
                gradient[rows] = linear(error, weight.T)
                weight_grad += outer_sum(error, states[rows])
        ctx.save_for_backward(weight_grad, *gradients)
        ctx.mark_non_differentiable(terms)
        return terms.sum(), terms

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(gradient * scale for gradient in ctx.saved_tensors)


class _OfLogits(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, targets: SoftTargets, *passes: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = [logits.log_softmax(1, dtype=torch.float32) for logits in passes]
        teacher = torch.cat(list(targets.teacher)) if targets.teacher_weight else None
        terms, errors = _of_chunk(log_probs, targets.labels, teacher, targets)
        ctx.save_for_backward(*errors)
        ctx.mark_non_differentiable(terms)
        return terms.sum(), terms

    backward = _SoftLoss.backward


def soft_loss(passes: Sequence[Tensor], weight: Tensor, targets: SoftTargets) -> dict[str, Tensor]:
    """Return the weighted terms, summed over tokens. The first carries the gradient of them all.

    Args:
        passes: `[tokens, dim]` of one forward pass, or of two for `consistency`.
        weight: `[vocabulary, dim]`, which turns those into logits.
        targets: What they are compared with.
    """
    return _named(*_SoftLoss.apply(targets, weight, *passes))


def soft_loss_of_logits(passes: Sequence[Tensor], targets: SoftTargets) -> dict[str, Tensor]:
    """The same for a model that gives `[tokens, vocabulary]`."""
    return _named(*_OfLogits.apply(targets, *passes))


def _named(total: Tensor, terms: Tensor) -> dict[str, Tensor]:
    _, consistency, teacher = terms
    rest = total - consistency - teacher
    return {"cross_entropy": rest, "consistency": consistency, "teacher": teacher}
