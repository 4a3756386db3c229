"""Choose one token at a time: the likeliest, or a seeded draw that no batching can change."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from seqtrain.data.ragged import Array
from seqtrain.nn.packed import mix, signed
from seqtrain.nn.transfer import to_device
from seqtrain.search.constraints import NEVER, Constraints, download
from seqtrain.search.hypothesis import BeamHypothesis
from seqtrain.search.stepper import Stepper

# Log-probabilities [sentences, width, vocabulary], the sentences' numbers and the step, to tokens.
Chooser = Callable[[Tensor, Array, int], Tensor]


def likeliest(log_probs: Tensor, sentences: Array, step: int) -> Tensor:
    return log_probs.max(2).indices


class Sampler:
    """Gumbel-max sampling: add noise to the logits, and take the highest.

    Rounding can change that choice only in a near tie, where inverting the cumulative sum would
    have a border for every token. The noise is a hash of (seed, line, hypothesis, step, token) in
    integer arithmetic, so it is the same in any batch and on any device.
    """

    def __init__(
        self,
        seed: int,
        lines: Sequence[int],
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
    ) -> None:
        first = np.random.SeedSequence(seed).generate_state(1, np.uint64)
        self._line_hashes = mix(signed(first) + np.array(lines, np.int64))
        self._token_words: Tensor | None = None
        self.temperature = temperature
        self.top_k = top_k
        self.top_p = top_p

    def __call__(self, log_probs: Tensor, sentences: Array, step: int) -> Tensor:
        logits = (log_probs - log_probs.amax(2, keepdim=True)).div_(max(self.temperature, 1e-30))
        if self.top_k:
            least = logits.topk(min(self.top_k, logits.shape[2])).values[..., -1:]
            logits.masked_fill_(logits < least, NEVER)
        if self.top_p < 1:
            ordered = logits.sort(descending=True).values
            needed = (ordered.softmax(2).cumsum(2) < self.top_p).sum(2, keepdim=True)
            least = ordered.gather(2, needed.clamp(max=logits.shape[2] - 1))
            logits.masked_fill_(logits < least, NEVER)
        uniform = self._uniform(logits, sentences, step)
        return logits.sub_(uniform.neg_().log1p_().neg_().log_()).max(2).indices

    def _uniform(self, like: Tensor, sentences: Array, step: int) -> Tensor:
        """Numbers between 0 and 1. They are finest near 0, where the rare winners are."""
        _, width, vocabulary = like.shape
        if self._token_words is None:
            self._token_words = _words(np.arange(vocabulary), like.device)
        rows = mix(self._line_hashes[sentences, None] + np.arange(width))
        bits = _words(rows + step, like.device)[:, :, None] ^ self._token_words
        bits *= 0x21F0AAAD  # int32 wraps around
        bits ^= bits >> 15
        bits *= 0x735A2D97
        return bits.bitwise_and_(0x7FFFFFFF).float().mul_(2.0**-31).clamp_(2.0**-32, 1 - 2.0**-24)


def _words(values: Array, device: torch.device) -> Tensor:
    """A 32-bit hash of each value."""
    return to_device(torch.from_numpy(mix(values).astype(np.int32)), device)


def choose_tokens(
    stepper: Stepper, constraints: Constraints, choose: Chooser, width: int = 1
) -> list[list[BeamHypothesis]]:
    """Return `width` independent hypotheses for each sentence, in the order of their ending."""
    upload = constraints.upload
    sentences = np.arange(len(constraints.max_lengths))  # those still open
    finished: list[list[BeamHypothesis]] = [[] for _ in sentences]
    if width > 1:
        stepper.reorder(upload(sentences.repeat(width)), None)
    tokens = np.full((len(sentences), width), constraints.bos_id)
    history = np.empty((len(sentences), width, 0), np.int64)
    scores = np.zeros(tokens.shape, np.float32)
    live = np.ones(tokens.shape, bool)

    while True:
        length = history.shape[2]
        log_probs = constraints.apply(stepper.step(upload(tokens)), history, sentences)
        chosen = choose(log_probs, sentences, length)
        gains, tokens = download(log_probs.gather(2, chosen[:, :, None])[:, :, 0], chosen)
        scores += gains
        ends = live & (tokens == constraints.eos_id)
        for row, place in np.argwhere(ends):
            sentence = sentences[row]
            ids = history[row, place].tolist()
            capped = bool(constraints.max_lengths[sentence] == length)
            finished[sentence].append(BeamHypothesis(ids, float(scores[row, place]), capped))
        live &= ~ends
        history = np.concatenate([history, tokens[:, :, None]], 2)

        kept = np.flatnonzero(live.any(1))
        if len(kept) == 0:
            return finished
        if len(kept) < len(sentences):
            rows = kept[:, None] * width + np.arange(width)
            stepper.reorder(upload(rows.ravel()), upload(kept))
            sentences = sentences[kept]
            tokens = tokens[kept]
            history = history[kept]
            scores = scores[kept]
            live = live[kept]
