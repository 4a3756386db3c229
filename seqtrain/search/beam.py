"""Batched beam search. Exact stopping waits until no live hypothesis can win.

Under a length penalty, a hypothesis that is behind now can still win by growing longer, so stopping
when the best one ends is not exact. But log-probabilities only fall. The most that a live
hypothesis can reach is therefore its present total, divided as if it had the greatest length that
is allowed. A sentence is done once that is no better than the hypotheses that have ended.

That bound loosens as the length cap grows. Early stopping does not look at the cap: a sentence is
done once no live hypothesis would win by ending at the next step.
"""

import numpy as np
import torch
from torch import Tensor

from seqtrain.search.constraints import NEVER, Constraints, download
from seqtrain.search.hypothesis import BeamHypothesis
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
    stepper: Stepper,
    constraints: Constraints,
    beam_size: int,
    length_penalty: float,
    n_best: int = 1,
    *,
    stops_early: bool = False,
) -> list[list[BeamHypothesis]]:
    """Search for the best outputs of a batch of sentences.

    Args:
        stepper: The decoder, with one empty hypothesis for each sentence.
        constraints: The length caps, and what an output may and must contain.
        beam_size: How many live hypotheses a sentence keeps.
        length_penalty: A score is the log-probability over the length to this power.
        n_best: How many of a sentence's hypotheses have to be final before it stops.
        stops_early: Whether to give up on hypotheses that could only win by growing longer.

    Returns:
        Each sentence's finished hypotheses, best first.
    """
    upload, max_lengths = constraints.upload, constraints.max_lengths
    sentences = np.arange(len(max_lengths))  # those still open
    finished: list[list[BeamHypothesis]] = [[] for _ in sentences]
    to_beat = np.full(len(sentences), NEVER)
    greatest_divisors = (max_lengths + 1.0) ** length_penalty
    tokens = np.full((len(sentences), 1), constraints.bos_id)  # [sentences, width]
    history = np.empty((len(sentences), 1, 0), np.int64)
    scores = np.zeros((len(sentences), 1), np.float32)

    while True:
        log_probs = constraints.apply(stepper.step(upload(tokens)), history, sentences)
        width, length = history.shape[1:]
        # A hypothesis has one way to end, so twice the beam leaves enough that go on.
        best = best_continuations(upload(scores), log_probs, 2 * beam_size)
        totals, parents, tokens = download(*best)

        ends = tokens == constraints.eos_id
        for row, place in np.argwhere((ends & (totals > NEVER))[:, :beam_size]).tolist():
            sentence = sentences[row]
            ids = history[row, parents[row, place]].tolist()
            capped = bool(max_lengths[sentence] == length)
            pool = finished[sentence]
            pool.append(BeamHypothesis(ids, float(totals[row, place]), capped))
            pool.sort(key=lambda hypothesis: -hypothesis.score(length_penalty))
            if len(pool) >= n_best:
                to_beat[sentence] = pool[n_best - 1].score(length_penalty)

        totals[ends] = NEVER
        places = np.argsort(-totals, axis=1, kind="stable")[:, :beam_size]
        scores = np.take_along_axis(totals, places, 1)
        divisors = (length + 2.0) ** length_penalty if stops_early else greatest_divisors[sentences]
        kept = np.flatnonzero(scores[:, 0] / divisors > to_beat[sentences])
        if len(kept) == 0:
            return finished
        chosen = kept[:, None], places[kept]
        parents = parents[chosen]
        tokens = tokens[chosen]
        history = np.concatenate([history[kept[:, None], parents], tokens[:, :, None]], 2)
        rows = (kept[:, None] * width + parents).ravel()
        stepper.reorder(upload(rows), upload(kept) if len(kept) < len(sentences) else None)
        sentences = sentences[kept]
        scores = scores[kept]
