"""Choose one token at a time: the likeliest, or a seeded draw that no batching can change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from seqtrain.search.rules import NEVER, Found, Rules
from seqtrain.search.stepper import Stepper

# Log-probabilities [sentences, width, vocabulary] and those sentences' numbers, to tokens.
Chooser = Callable[[Tensor, Tensor], Tensor]


def likeliest(log_probs: Tensor, sentences: Tensor) -> Tensor:
    return log_probs.max(2).indices


@dataclass(frozen=True)
class Sampler:
    generators: Sequence[np.random.Generator]  # one a sentence
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0

    def __call__(self, log_probs: Tensor, sentences: Tensor) -> Tensor:
        logits = (log_probs - log_probs.amax(2, keepdim=True)) / self.temperature
        if self.top_k:
            least = logits.topk(min(self.top_k, logits.shape[2])).values[..., -1:]
            logits = logits.masked_fill(logits < least, NEVER)
        if self.top_p < 1:
            ordered = logits.sort(descending=True).values
            needed = (ordered.softmax(2).cumsum(2) < self.top_p).sum(2, keepdim=True)
            least = ordered.gather(2, needed.clamp(max=logits.shape[2] - 1))
            logits = logits.masked_fill(logits < least, NEVER)
        # A race of exponential clocks: rounding can change the winner only in a near tie, where
        # inverting the cumulative sum would have a border for every token.
        clocks = [
            self.generators[sentence].standard_exponential(logits.shape[1:], np.float32)
            for sentence in sentences.tolist()
        ]
        times = torch.from_numpy(np.stack(clocks)).to(logits.device).clamp_(min=1e-30)
        return (logits - times.log_()).max(2).indices


def choose_tokens(
    stepper: Stepper, rules: Rules, choose: Chooser, width: int = 1
) -> list[list[Found]]:
    """Return `width` independent hypotheses for each sentence."""
    sentences = torch.arange(len(rules.max_lengths), device=rules.device)  # those still open
    finished: list[list[Found]] = [[] for _ in sentences]
    if width > 1:
        stepper.reorder(sentences.repeat_interleave(width), None)
    tokens = sentences.new_full((len(sentences), width), rules.bos_id)
    history = tokens.new_empty(len(sentences), width, 0)
    scores = torch.zeros(tokens.shape, device=rules.device)
    live = torch.ones_like(tokens, dtype=torch.bool)

    while True:
        log_probs = rules.apply(stepper.step(tokens), history, sentences)
        tokens = choose(log_probs, sentences)
        scores += log_probs.gather(2, tokens[:, :, None])[:, :, 0]
        ends = live & (tokens == rules.eos_id)
        owners = sentences[torch.nonzero(ends)[:, 0]]
        capped = rules.max_lengths[owners] == history.shape[2]
        ended = (t.tolist() for t in (owners, history[ends], scores[ends], capped))
        for sentence, *found in zip(*ended, strict=True):
            finished[sentence].append(Found(*found))
        live &= ~ends
        history = torch.cat([history, tokens[:, :, None]], 2)

        (kept,) = torch.nonzero(live.any(1), as_tuple=True)
        if len(kept) == 0:
            return finished
        if len(kept) < len(sentences):
            rows = kept[:, None] * width + torch.arange(width, device=rules.device)
            stepper.reorder(rows.flatten(), kept)
            sentences, tokens, history, scores, live = (
                state[kept] for state in (sentences, tokens, history, scores, live)
            )
