"""Run a network from transformers one token at a time. `model` is its wrapper."""

import inspect
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from seqtrain.errors import is_out_of_memory
from seqtrain.nn.packed import Packed
from seqtrain.nn.transfer import to_device
from seqtrain.search.stepper import Stepper

_MOST_GAP = 0.004  # of the scores' spread


class Seq2SeqStepper:
    def __init__(self, model: Any, encoder_inputs: dict[str, Tensor]) -> None:
        self.model = model
        self.mask = encoder_inputs.get("attention_mask")
        self.encoded = model.network.get_encoder()(**encoder_inputs)
        self.cache: Any = None

    def step(self, tokens: Tensor) -> Tensor:
        ids = tokens.reshape(-1, 1)
        outputs = self.model.network(
            encoder_outputs=self.encoded,
            attention_mask=self.mask,
            decoder_input_ids=self.model.with_prefix(ids) if self.cache is None else ids,
            cache=self.cache,
            use_cache=True,
        )
        self.cache = outputs.cache
        return self.model.next_log_probs(outputs.logits[:, -1]).unflatten(0, tokens.shape)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self.encoded = type(self.encoded)(last_hidden_state=self.encoded.last_hidden_state[rows])
        self.mask = None if self.mask is None else self.mask[rows]
        if self.cache is not None:
            self.cache.reorder_cache(rows)


class CachedStepper:
    """Contexts are padded on the left, so that all rows grow at the same end."""

    def __init__(self, model: Any, source: Packed) -> None:
        self.model = model
        mask = source.layout.mask.flip(1)
        self.contexts = torch.zeros_like(mask, dtype=torch.long).masked_scatter(mask, source.ids)
        self.mask = mask.long()
        self.cache: Any = None
        self.accepted = inspect.signature(model.base.forward).parameters

    def step(self, tokens: Tensor) -> Tensor:
        ids = self.contexts
        if self.cache is not None:
            ids = tokens.reshape(-1, 1)
            self.mask = F.pad(self.mask, (0, 1), value=1)
        places = (self.mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        optional = {"position_ids": places, "logits_to_keep": 1}
        outputs = self.model.network(
            input_ids=ids,
            attention_mask=self.mask,
            cache=self.cache,
            use_cache=True,
            **{name: value for name, value in optional.items() if name in self.accepted},
        )
        self.cache = outputs.cache
        return self.model.next_log_probs(outputs.logits[:, -1]).unflatten(0, tokens.shape)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self.contexts, self.mask = self.contexts[rows], self.mask[rows]
        if self.cache is not None:
            self.cache.reorder_cache(rows)


class RereadingStepper:
    """Each step reads the whole text, as training does. That is slow, and right for any network."""

    def __init__(self, model: Any, source: Packed) -> None:
        self.model = model
        self.ids = source.padded()  # [rows, longest], padded on the right
        self.lengths = source.layout.mask.sum(1, keepdim=True)
        self.has_begun = False  # the first token is BOS, for which the context stands

    def step(self, tokens: Tensor) -> Tensor:
        if self.has_begun:
            self.ids = F.pad(self.ids, (0, 1)).scatter(1, self.lengths, tokens.reshape(-1, 1))
            self.lengths = self.lengths + 1
        self.has_begun = True
        logits = self.model.logits(self.ids, None)
        last = logits.take_along_dim(self.lengths[:, :, None] - 1, 1)[:, 0]
        return self.model.next_log_probs(last).unflatten(0, tokens.shape)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self.ids, self.lengths = self.ids[rows], self.lengths[rows]


class WithOneEnd:
    """A chat model may end a tool call with another token than a reply. A search knows only EOS."""

    def __init__(self, stepper: Stepper, eos_id: int, other_ends: Tensor) -> None:
        self.stepper = stepper
        self.eos_id = eos_id
        self.other_ends = other_ends

    def step(self, tokens: Tensor) -> Tensor:
        log_probs = self.stepper.step(tokens)
        eos = log_probs[..., self.eos_id]
        eos.copy_(eos.logaddexp(log_probs[..., self.other_ends].logsumexp(2)))
        return log_probs.index_fill_(2, self.other_ends, -torch.inf)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self.stepper.reorder(rows, sentences)


def has_sound_cache(model: Any) -> bool:
    """Whether a search with the network's cache gives the scores that rereading does.

    Only trying tells. RWKV has no such cache, Mamba's gives other scores, and BART's decoder counts
    padding among its positions.
    """
    device = next(model.parameters()).device
    ids = np.random.default_rng(0).integers(len(model.target), size=6)
    source = to_device(Packed.of([ids[:4], ids[4:]]), device)
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        expected = _short_search(RereadingStepper(model, source), source.ids)
        try:
            found = _short_search(CachedStepper(model, source), source.ids)
        except Exception as error:  # each network fails in its own way
            if is_out_of_memory(error):
                raise
            return False
    return not bool((found - expected).std() > _MOST_GAP * expected.std())


def _short_search(stepper: Stepper, ids: Tensor) -> Tensor:
    """The scores of three steps for two sentences, whose hypotheses branch and change places."""
    scores = [stepper.step(ids[:2].view(2, 1))]
    for rows in ([0, 0, 1, 1], [1, 0, 3, 2]):
        stepper.reorder(to_device(torch.tensor(rows), ids.device), None)
        scores.append(stepper.step(ids[:4].view(2, 2)))
    return torch.cat(scores, 1)
