"""What an output may and must contain, whichever way it is searched for."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

NEVER = -torch.inf


@dataclass(frozen=True)
class Found:
    ids: list[int]  # without the end mark
    log_prob: float  # with the end mark
    capped: bool

    def score(self, length_penalty: float) -> float:
        return float(self.log_prob / (len(self.ids) + 1) ** length_penalty)


class Rules:
    """Rules only strike tokens out. They never renormalise, so scores stay the model's own."""

    def __init__(
        self,
        bos_id: int,
        eos_id: int,
        max_lengths: Sequence[int],
        device: torch.device,
        *,
        banned_ids: Sequence[int] = (),
        invisible_ids: Sequence[int] | None = None,
        prefixes: Sequence[Sequence[int]] = (),
        no_repeat_ngram: int = 0,
    ) -> None:
        def tensor(values: object) -> Tensor:
            return torch.tensor(values, dtype=torch.long, device=device)

        self.bos_id, self.eos_id, self.device = bos_id, eos_id, device
        self.no_repeat_ngram = no_repeat_ngram
        self._banned = tensor([id for id in banned_ids if id != eos_id])
        self._invisible = None if invisible_ids is None else tensor(invisible_ids)
        longest = max(map(len, prefixes), default=0)
        self._prefixes = tensor([[*p, *[-1] * (longest - len(p))] for p in prefixes or [[]]])
        self.max_lengths = torch.maximum(tensor(max_lengths), (self._prefixes >= 0).sum(1))

    def apply(self, log_probs: Tensor, history: Tensor, sentences: Tensor) -> Tensor:
        """Change `[sentences, width, vocabulary]` in place, given `[sentences, width, length]`."""
        length = history.shape[2]
        room = self.max_lengths[sentences] - length
        forced = torch.where(room == 0, self.eos_id, -1)
        if length < self._prefixes.shape[1]:
            forced = torch.maximum(forced, self._prefixes[sentences, length])
        (bound,) = torch.nonzero(forced >= 0, as_tuple=True)
        forced_log_probs = log_probs[bound, :, forced[bound]]

        log_probs.nan_to_num_(nan=-1e30, neginf=NEVER)  # a diverged model still ends its search
        end = log_probs[..., self.eos_id].clone()
        log_probs.index_fill_(2, self._banned, NEVER)
        if self._invisible is not None:
            self._require_visible(log_probs, history, room, self._invisible)
        if 0 < self.no_repeat_ngram <= length:
            self._block_repeats(log_probs, history)
            stuck = log_probs.amax(2) == NEVER
            log_probs[..., self.eos_id][stuck] = end[stuck]

        log_probs[bound] = NEVER
        log_probs[bound, :, forced[bound]] = forced_log_probs.nan_to_num(nan=-1e30)
        return log_probs

    def _require_visible(
        self, log_probs: Tensor, history: Tensor, room: Tensor, invisible: Tensor
    ) -> None:
        blank = torch.isin(history, invisible).all(2)
        log_probs[..., self.eos_id].masked_fill_(blank, NEVER)
        sentence, row = torch.nonzero(blank & (room == 1)[:, None], as_tuple=True)
        log_probs[sentence[:, None], row[:, None], invisible] = NEVER

    def _block_repeats(self, log_probs: Tensor, history: Tensor) -> None:
        grams = history.unfold(2, self.no_repeat_ngram, 1)  # [sentences, width, grams, n]
        latest = history[:, :, None, history.shape[2] - self.no_repeat_ngram + 1 :]
        sentence, row, gram = torch.nonzero((grams[..., :-1] == latest).all(3), as_tuple=True)
        log_probs[sentence, row, grams[sentence, row, gram, -1]] = NEVER
