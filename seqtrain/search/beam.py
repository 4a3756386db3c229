"""Batched beam search that stops for a sentence only when no live hypothesis can win."""

import torch

from seqtrain.search.rules import NEVER, Found, Rules
from seqtrain.search.stepper import Stepper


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
        # A hypothesis has one way to end, so its best beam_size + 1 tokens can fill the beam.
        best, choices = log_probs.topk(min(beam_size + 1, log_probs.shape[2]))
        totals = (scores[:, :, None] + best).flatten(1)
        totals, places = totals.topk(min(2 * beam_size, totals.shape[1]))
        parents, tokens = places // best.shape[2], choices.flatten(1).gather(1, places)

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
