"""What an output may and must contain, whichever way it is searched for."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from seqtrain.data.ragged import Array
from seqtrain.nn.transfer import to_device
from seqtrain.search.hypothesis import NOT_A_NUMBER
from seqtrain.vocab.spelling import Spelling

NEVER = -torch.inf
_RULED_OUT = -1e20  # for a forced token that the model rules out, since a search has to end


class Constraints:
    """They only strike tokens out, and never renormalise, so scores stay the model's own.

    A search keeps its hypotheses on the host. What to strike out is worked out there too, and only
    its places go to the device, so that the host never waits for an answer.
    """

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
        min_length: int = 0,
        spelling: Spelling | None = None,
    ) -> None:
        self.bos_id = bos_id
        self.eos_id = eos_id
        self.device = device
        self.no_repeat_ngram = no_repeat_ngram
        self._min_length = min_length
        self._spelling = spelling
        self._completions = [spelling.completions(p) if spelling else {} for p in prefixes]
        banned_ids = [*banned_ids, *(spelling.banned if spelling else ())]
        self._banned = self.upload(np.array([id for id in banned_ids if id != eos_id], np.int64))
        self._invisible = None if invisible_ids is None else np.array(invisible_ids, np.int64)
        longest = max(map(len, prefixes), default=0)
        self._prefixes = np.full((len(max_lengths), longest), -1)
        for row, prefix in zip(self._prefixes, prefixes, strict=False):
            row[: len(prefix)] = prefix
        self.max_lengths = np.maximum(max_lengths, (self._prefixes >= 0).sum(1))

    def upload(self, values: Array) -> Tensor:
        return to_device(torch.from_numpy(np.ascontiguousarray(values)), self.device)

    def apply(self, log_probs: Tensor, history: Array, sentences: Array) -> Tensor:
        """Constrain `[sentences, width, vocabulary]`, given `[sentences, width, length]`."""
        shape = log_probs.shape
        _, width, length = history.shape
        log_probs = log_probs.flatten(0, 1).contiguous()  # [rows, vocabulary]
        history = history.reshape(len(log_probs), length)
        log_probs.nan_to_num_(nan=NOT_A_NUMBER, neginf=NEVER)

        steps_left = (self.max_lengths[sentences] - length).repeat(width)
        forced = self._forced(history, sentences.repeat(width), steps_left)
        if forced:
            places = [row * shape[2] + tokens for row, tokens in forced.items()]
            forced_places = self.upload(np.concatenate(places))
            forced_log_probs = log_probs.take(forced_places).nan_to_num_(neginf=_RULED_OUT)

        log_probs.index_fill_(1, self._banned, NEVER)
        if self._spelling:
            self._leave_room(log_probs, steps_left, self._spelling)
        eos = log_probs[:, self.eos_id]
        blocks_repeats = 0 < self.no_repeat_ngram <= length
        eos_before = eos.clone() if blocks_repeats else eos
        if length < self._min_length:
            eos.fill_(NEVER)
        if self._invisible is not None:
            self._require_visible(log_probs, history, steps_left, self._invisible)
        if blocks_repeats:
            self._block_repeats(log_probs, history)
            is_stuck = log_probs.amax(1) == NEVER
            eos.copy_(torch.where(is_stuck, eos_before, eos))

        if forced:
            log_probs.index_fill_(0, self.upload(np.array(list(forced))), NEVER)
            log_probs.view(-1).index_copy_(0, forced_places, forced_log_probs)
        return log_probs.view(shape)

    def _forced(self, history: Array, sentences: Array, steps_left: Array) -> dict[int, Array]:
        """The rows that have to go on with one of a few tokens, whatever else is ruled out."""
        forced = {}
        length = history.shape[1]
        if self._spelling and length:
            for row in np.flatnonzero(self._spelling.may_be_open(history[:, -1])).tolist():
                tokens = self._spelling.continuations(history[row].tolist(), int(steps_left[row]))
                if tokens is not None:
                    forced[row] = tokens
        if length < self._prefixes.shape[1]:
            prefixes = self._prefixes[sentences]
            # A row that has left its prefix has done so with a token that holds all the rest.
            follows = (history == prefixes[:, :length]).all(1) & (prefixes[:, length] >= 0)
            for row in np.flatnonzero(follows).tolist():
                longer = self._completions[sentences[row]].get(length, [])
                forced[row] = np.array([prefixes[row, length], *longer])
        ending = np.flatnonzero(steps_left == 0).tolist()
        return forced | dict.fromkeys(ending, np.array([self.eos_id]))

    def _leave_room(self, log_probs: Tensor, steps_left: Array, spelling: Spelling) -> None:
        """The length cap may not fall inside a character."""
        for steps in (1, 2, 3):
            rows = np.flatnonzero(steps_left == steps)
            self._strike(log_probs, rows[:, None], spelling.too_long(steps))

    def _strike(self, log_probs: Tensor, rows: Array, tokens: Array | int) -> None:
        places = (rows * log_probs.shape[1] + tokens).ravel()
        if len(places):
            log_probs.view(-1).index_fill_(0, self.upload(places), NEVER)

    def _require_visible(
        self, log_probs: Tensor, history: Array, steps_left: Array, invisible: Array
    ) -> None:
        """An output that is still blank may not end, and its last token has to be visible."""
        blank = np.flatnonzero(np.isin(history[:, :1], invisible).all(1))
        blank = blank[np.isin(history[blank], invisible).all(1)]
        self._strike(log_probs, blank, self.eos_id)
        self._strike(log_probs, blank[steps_left[blank] == 1, None], invisible)

    def _block_repeats(self, log_probs: Tensor, history: Array) -> None:
        size = self.no_repeat_ngram
        grams = np.lib.stride_tricks.sliding_window_view(history, size, 1)  # [rows, grams, size]
        latest = history[:, None, history.shape[1] - size + 1 :]
        rows, starts = np.nonzero((grams[..., :-1] == latest).all(2))
        self._strike(log_probs, rows, grams[rows, starts, -1])


def download(scores: Tensor, *indices: Tensor) -> list[Array]:
    """Bring float32 scores and integers of one shape to the host, in a step's one wait for it."""
    bits = scores.float().view(torch.int32)
    found = torch.stack([bits, *(tensor.int() for tensor in indices)]).cpu().numpy()
    return [found[0].view(np.float32), *found[1:].astype(np.int64)]
