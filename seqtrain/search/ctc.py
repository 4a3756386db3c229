"""Mix a decoder's scores with CTC prefix scores (Watanabe et al. 2017)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from seqtrain.search.stepper import Stepper

_IMPOSSIBLE = -1e4  # finite, so that differences exist and every search can end


class WithCTC:
    """A token's CTC score is how much less likely the prefix becomes by it.

    For each hypothesis, `spoken[t]` and `silent[t]` are the log-probabilities that the first t
    frames spell it and end in a token or in a blank. Both are `[sentences, width, frames + 1]`.
    """

    def __init__(
        self, decoder: Stepper, log_probs: Tensor, mask: Tensor, blank: int, end: int
    ) -> None:
        self.decoder = decoder
        self.blank = blank
        self.end = end
        self.weight = 0.0  # CTC's share of the score, which the search sets
        self.frames = log_probs.double().masked_fill(~mask[:, :, None], _IMPOSSIBLE)
        self.frames[:, :, blank].masked_fill_(~mask, 0)  # padding is a certain blank
        self.probs = self.frames.exp()
        self.silent = F.pad(self.frames[:, None, :, blank].cumsum(2), (1, 0))
        self.spoken = torch.full_like(self.silent, -torch.inf)
        self.last = torch.full((len(mask), 1), blank, device=mask.device)
        self.prefixes: Tensor | None = None  # [sentences, width, vocabulary], of the step before

    def _of(self, tokens: Tensor) -> Tensor:
        """`[sentences, width, frames]`: each frame's log-probability of these tokens."""
        return self.frames.mT.gather(1, tokens[:, :, None].expand(-1, -1, self.frames.shape[1]))

    def _append(self, tokens: Tensor) -> None:
        either = torch.logaddexp(self.spoken, self.silent)
        before = torch.where((tokens == self.last)[:, :, None], self.silent, either)
        self.spoken = _run(before, self._of(tokens))
        self.silent = _run(self.spoken, self.frames[:, None, :, self.blank])
        self.last = tokens

    def step(self, tokens: Tensor) -> Tensor:
        if not self.weight:
            return self.decoder.step(tokens)
        so_far: Tensor | float = 0.0
        if self.prefixes is None:
            self.last = torch.full_like(tokens, self.blank)
        else:
            so_far = self.prefixes.gather(2, tokens[:, :, None])
            self._append(tokens)
        either = torch.logaddexp(self.spoken, self.silent)
        top = either.amax(2, keepdim=True).clamp(min=-1e30)
        prefixes = ((either[:, :, :-1] - top).exp() @ self.probs).log() + top
        repeated = (self.silent[:, :, :-1] + self._of(self.last)).logsumexp(2, keepdim=True)
        prefixes.scatter_(2, self.last[:, :, None], repeated)
        prefixes[:, :, self.end] = either[:, :, -1]
        self.prefixes = prefixes
        gain = (prefixes - so_far).nan_to_num(nan=_IMPOSSIBLE).clamp(_IMPOSSIBLE, 0)
        return torch.lerp(self.decoder.step(tokens), gain.float(), self.weight)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self.decoder.reorder(rows, sentences)
        if sentences is not None:
            self.frames, self.probs = self.frames[sentences], self.probs[sentences]

        def select(state: Tensor) -> Tensor:
            return state.flatten(0, 1)[rows].unflatten(0, (len(self.frames), -1))

        self.spoken, self.silent, self.last = map(select, (self.spoken, self.silent, self.last))
        self.prefixes = None if self.prefixes is None else select(self.prefixes)


def _run(entering: Tensor, staying: Tensor) -> Tensor:
    """Solve `x[t + 1] = (x[t] + entering[t]) * staying[t]` from `x[0] = 0`, in logarithms."""
    totals = F.pad(staying.cumsum(2), (1, 0))
    solved = totals[:, :, 1:] + (entering - totals)[:, :, :-1].logcumsumexp(2)
    return F.pad(solved, (1, 0), value=-torch.inf)
