"""Batched beam search that stops for a sentence only when no live hypothesis can win."""

import torch
from torch import Tensor

from seqtrain.search.rules import NEVER, Found, Rules
from seqtrain.search.stepper import Stepper

_BLOCK = 128


def best_continuations(
    scores: Tensor, log_probs: Tensor, number: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each sentence's highest totals, with the hypothesis and the token of each.

    A maximum is far cheaper than `topk`, so only the blocks with the highest maxima are searched.
    """
    vocabulary = log_probs.shape[2]
    block = min(_BLOCK, vocabulary)
    whole = vocabulary // block * block
    maxima = log_probs[..., :whole].unflatten(2, (-1, block)).amax(3)
    if whole < vocabulary:
        maxima = torch.cat([maxima, log_probs[..., whole:].amax(2, keepdim=True)], 2)
    bounds = (scores[:, :, None] + maxima).flatten(1)
    blocks = bounds.topk(min(number, bounds.shape[1])).indices[:, :, None]

    parents = blocks // maxima.shape[2]  # [sentences, blocks, 1]
    places = blocks % maxima.shape[2] * block + torch.arange(block, device=blocks.device)
    tokens = places.clamp(max=vocabulary - 1)  # [sentences, blocks, block]
    found = log_probs.flatten(1).gather(1, (parents * vocabulary + tokens).flatten(1))
    totals = scores.gather(1, parents[:, :, 0])[:, :, None] + found.view_as(tokens)
    totals = totals.masked_fill_(places != tokens, NEVER).flatten(1)
    totals, best = totals.topk(min(number, totals.shape[1]))
    return totals, parents[:, :, 0].gather(1, best // block), tokens.flatten(1).gather(1, best)


def beam_search(
    stepper: Stepper, rules: Rules, beam_size: int, length_penalty: float, n_best: int = 1
) -> list[list[Found]]:
    """Return each sentence's finished hypotheses, best first."""
    sentences = torch.arange(len(rules.max_lengths), device=rules.device)  # those still open
    finished: list[list[Found]] = [[] for _ in sentences]
    to_beat = torch.full((len(sentences),), NEVER, device=rules.device)
    tokens = torch.full_like(sentences, rules.bos_id)[:, None]  # [sentences, width]
    history = tokens.new_empty(len(sentences), 1, 0)
    scores = torch.zeros(len(sentences), 1, device=rules.device)

    while True:
        log_probs = rules.apply(stepper.step(tokens), history, sentences)
        width, length = history.shape[1:]
        # A hypothesis has one way to end, so twice the beam leaves enough that go on.
        totals, parents, tokens = best_continuations(scores, log_probs, 2 * beam_size)

        ends = tokens == rules.eos_id
        row, place = torch.nonzero((ends & (totals > NEVER))[:, :beam_size], as_tuple=True)
        ended = history[row, parents[row, place]], totals[row, place]
        capped = rules.max_lengths[sentences[row]] == length
        for sentence, *found in zip(
            *(t.tolist() for t in (sentences[row], *ended, capped)), strict=True
        ):
            pool = finished[sentence]
            pool.append(Found(*found))
            pool.sort(key=lambda hypothesis: -hypothesis.score(length_penalty))
            if len(pool) >= n_best:
                to_beat[sentence] = pool[n_best - 1].score(length_penalty)

        scores, places = totals.masked_fill(ends, NEVER).topk(min(beam_size, totals.shape[1]))
        # Log-probabilities only fall, so the most that a hypothesis can gain is the longest length.
        reach = scores[:, 0] / (rules.max_lengths[sentences] + 1) ** length_penalty
        (kept,) = torch.nonzero(reach > to_beat[sentences], as_tuple=True)
        if len(kept) == 0:
            return finished
        parents, tokens = parents.gather(1, places)[kept], tokens.gather(1, places)[kept]
        history = torch.cat([history[kept[:, None], parents], tokens[:, :, None]], 2)
        rows = (kept[:, None] * width + parents).flatten()
        stepper.reorder(rows, kept if len(kept) < len(sentences) else None)
        sentences, scores = sentences[kept], scores[kept]
