"""The output projection and cross-entropy in chunks, so `[tokens, vocabulary]` never exists.

The logits are by far the largest tensor of a small model, and autograd would keep them and their
softmax until the backward pass. But the gradient of the loss with respect to a token's logits is
simply its softmax minus its smoothed label. So the forward pass takes a few hundred tokens at a
time, forms that difference, multiplies it into the gradients of the states and the weights, and
lets the logits go. The backward pass only scales the two gradients.
"""

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from seqtrain.nn.linear import linear, outer_sum

_FEWEST_ROWS = 64
_CHUNK_ELEMENTS = {"cpu": 1 << 21, "cuda": 1 << 27}


def chunks(states: Tensor, weight: Tensor) -> Iterator[slice]:
    """Each reads all weights, so a wide model takes more rows."""
    rows = max(
        _FEWEST_ROWS, weight.shape[1] // 4, _CHUNK_ELEMENTS[states.device.type] // len(weight)
    )
    return (slice(start, start + rows) for start in range(0, len(states), rows))


def _in_full_precision(
    states: Tensor, weight: Tensor, labels: Tensor, smoothing: float, weight_grad: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the loss and the gradient of the states. Add to the weights', unless it is frozen."""
    states_grad = torch.empty_like(states)
    # Smoothing is linear in the logits, so the labels' side needs no logits at all.
    wanted = weight[labels]  # [tokens, dim]
    if smoothing:
        wanted = torch.lerp(wanted, weight.mean(0), smoothing)
    loss = -(states * wanted).sum()
    for rows in chunks(states, weight):
        logits = linear(states[rows], weight)
        top = logits.amax(1, keepdim=True)
        odds = logits.sub_(top).exp_()  # probabilities, but for a factor a row
        total = odds.sum(1, keepdim=True)
        loss += (top + total.log()).sum()
        # Dividing the narrow matrices spares a pass over the wide one.
        states_grad[rows] = linear(odds, weight.T) / total
        if weight_grad is not None:
            weight_grad += outer_sum(odds, states[rows] / total)
    states_grad -= wanted
    if weight_grad is not None:
        weight_grad.index_add_(0, labels, states, alpha=smoothing - 1)
        weight_grad -= smoothing / len(weight) * states.sum(0)
    return loss, states_grad


def loss_and_errors(logits: Tensor, labels: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """Return the loss, and the gradient of the logits in their own type.

    Late in training a label's probability is nearly 1, and all that matters is how far it falls
    short. So the label is subtracted in float32, before anything is rounded.
    """
    spread = smoothing / logits.shape[1]
    log_probs = logits.log_softmax(1, dtype=torch.float32)
    gold = log_probs.gather(1, labels[:, None])
    loss = (smoothing - 1) * gold.sum()
    if smoothing:
        loss -= spread * log_probs.sum()
    errors = log_probs.exp_().scatter_(1, labels[:, None], gold.expm1() + smoothing)
    return loss, torch.sub(errors, spread, out=torch.empty_like(logits))


def fusable_loss_and_errors(
    logits: Tensor, labels: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The same, as the compiler can make one kernel of it. That returns each token's loss."""
    spread = smoothing / logits.shape[1]
    log_probs = logits.float().log_softmax(1)
    is_label = torch.arange(logits.shape[1], device=logits.device) == labels[:, None]
    losses = -(log_probs * (is_label * (1 - smoothing) + spread)).sum(1)
    errors = torch.where(is_label, log_probs.expm1() + smoothing, log_probs.exp()) - spread
    return losses, errors.to(logits.dtype)


loss_kernel = ContextVar("loss kernel", default=loss_and_errors)


def _in_half_precision(
    states: Tensor, weight: Tensor, labels: Tensor, smoothing: float, weight_grad: Tensor | None
) -> tuple[Tensor, Tensor]:
    """As in full precision, with products in the type of `weight`."""
    states_grad = torch.empty_like(states)
    losses = []
    half_states = states.to(weight.dtype)
    for rows in chunks(states, weight):
        loss, errors = loss_kernel.get()(half_states[rows] @ weight.T, labels[rows], smoothing)
        losses.append(loss.flatten())
        states_grad[rows] = errors @ weight
        if weight_grad is not None:
            weight_grad += errors.T @ half_states[rows]
    return torch.cat(losses).sum(), states_grad


def in_computing_type(weight: Tensor) -> Tensor:
    """A frozen weight may be stored in bfloat16, whatever the precision of the run."""
    device = weight.device.type
    if torch.is_autocast_enabled(device):
        return weight.to(torch.get_autocast_dtype(device))
    return weight.float() if weight.dtype == torch.bfloat16 else weight


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, states: Tensor, weight: Tensor, labels: Tensor, smoothing: float
    ) -> Tensor:
        device = states.device.type
        compute = _in_half_precision if torch.is_autocast_enabled(device) else _in_full_precision
        weight_grad = torch.zeros_like(weight) if ctx.needs_input_grad[1] else None
        weight = in_computing_type(weight)
        with torch.autocast(device, enabled=False):
            loss, states_grad = compute(states, weight, labels, smoothing, weight_grad)
        ctx.save_for_backward(states_grad, weight_grad)
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        states_grad, weight_grad = ctx.saved_tensors
        return states_grad * scale, None if weight_grad is None else weight_grad * scale, None, None


def linear_cross_entropy(
    states: Tensor, weight: Tensor, labels: Tensor, smoothing: float
) -> Tensor:
    """The summed, label-smoothed cross-entropy of the logits `states @ weight.T`."""
    return _CrossEntropy.apply(states, weight, labels, smoothing)


def label_scores(parts: Iterable[Tensor], labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return each label's log-probability, and whether it is the likeliest token."""
    gold = []
    best = []
    for log_probs in parts:
        gold.append(log_probs.gather(1, labels[: len(log_probs), None])[:, 0])
        best.append(log_probs.amax(1))
        labels = labels[len(log_probs) :]
    return torch.cat(gold), torch.cat(gold) == torch.cat(best)


def scored_sums(parts: Iterable[Tensor], labels: Tensor) -> dict[str, Tensor]:
    """What validation adds up, from the log-probabilities of some tokens at a time."""
    gold, correct = label_scores(parts, labels)
    return {
        "cross_entropy": -gold.double().sum(),
        "log_prob": gold.double().sum(),  # for the perplexity, however the loss is weighted
        "correct": correct.sum(),
        "tokens": torch.tensor(len(gold)),
    }


def log_probs_of(states: Tensor, weight: Tensor) -> Tensor:
    """In float32. Where it can, it overwrites the logits, which halves its time on a CPU."""
    logits = linear(states, weight).float()
    return torch.log_softmax(logits, -1, out=None if logits.requires_grad else logits)


def write_log_probs(states: Tensor, weight: Tensor, out: Tensor) -> Tensor:
    """Fill `out` some rows at a time. A search reuses it, which spares fresh pages at each step."""
    for rows in chunks(states, weight):
        torch.log_softmax(linear(states[rows], weight).float(), -1, out=out[rows])
    return out


def log_prob_chunks(states: Tensor, weight: Tensor) -> Iterator[Tensor]:
    weight = in_computing_type(weight)
    return (log_probs_of(states[rows], weight) for rows in chunks(states, weight))
