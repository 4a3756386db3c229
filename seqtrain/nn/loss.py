"""The output projection and cross-entropy in chunks, so `[tokens, vocabulary]` never exists."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from seqtrain.nn.linear import linear, outer_sum

_CHUNK_ELEMENTS = {"cpu": 1 << 21, "cuda": 1 << 27}


def _chunks(states: Tensor, weight: Tensor) -> Iterator[slice]:
    rows = max(64, _CHUNK_ELEMENTS[states.device.type] // len(weight))
    return (slice(start, start + rows) for start in range(0, len(states), rows))


class _CrossEntropy(torch.autograd.Function):
    """Computes the gradients along with the loss, while each chunk's logits are at hand."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, weight: Tensor, labels: Tensor, smoothing: float
    ) -> Tensor:
        device = states.device.type
        half = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if half else weight.dtype
        states_grad, weight_grad = torch.empty_like(states), torch.zeros_like(weight)
        with torch.autocast(device, enabled=False):
            # Smoothing is linear in the logits, so the labels' side needs no logits at all.
            wanted = torch.lerp(weight[labels], weight.mean(0), smoothing)  # [tokens, dim]
            loss = -(states * wanted).sum()
            h, w = states.to(dtype), weight.to(dtype)
            for rows in _chunks(states, weight):
                logits = linear(h[rows], w).to(weight.dtype)
                top = logits.amax(1, keepdim=True)
                odds = logits.sub_(top).exp_()  # probabilities, but for a factor a row
                total = odds.sum(1, keepdim=True)
                loss += (top + total.log()).sum()
                if half:
                    probs = odds.div_(total).to(dtype)
                    states_grad[rows] = probs @ w
                    weight_grad += probs.T @ h[rows]
                else:  # dividing the narrow matrices spares a pass over the wide one
                    states_grad[rows] = linear(odds, w.T) / total
                    weight_grad += outer_sum(odds, h[rows] / total)
            states_grad -= wanted
            weight_grad.index_add_(0, labels, states.to(weight.dtype), alpha=smoothing - 1)
            weight_grad -= smoothing / len(weight) * states.sum(0)
        ctx.save_for_backward(states_grad, weight_grad)
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, Tensor, None, None]:
        states_grad, weight_grad = ctx.saved_tensors
        return states_grad * scale, weight_grad * scale, None, None


def linear_cross_entropy(
    states: Tensor, weight: Tensor, labels: Tensor, smoothing: float
) -> Tensor:
    """The summed, label-smoothed cross-entropy of the logits `states @ weight.T`."""
    return _CrossEntropy.apply(states, weight, labels, smoothing)


def label_scores(chunks: Iterable[Tensor], labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return each label's log-probability, and whether it is the likeliest token."""
    gold, best = [], []
    for log_probs in chunks:
        gold.append(log_probs.gather(1, labels[: len(log_probs), None])[:, 0])
        best.append(log_probs.amax(1))
        labels = labels[len(log_probs) :]
    return torch.cat(gold), torch.cat(gold) == torch.cat(best)


def log_probs_of(states: Tensor, weight: Tensor) -> Tensor:
    """In float32. Where it can, it overwrites the logits, which halves its time on a CPU."""
    logits = linear(states, weight).float()
    return torch.log_softmax(logits, -1, out=None if logits.requires_grad else logits)


def log_prob_chunks(states: Tensor, weight: Tensor) -> Iterator[Tensor]:
    return (log_probs_of(states[rows], weight) for rows in _chunks(states, weight))
