"""Networks from transformers behind seqtrain's interfaces, so that all searches work on them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqtrain.data.example import Example, thread_safe
from seqtrain.data.ragged import Array
from seqtrain.models.encoder_decoder import EncoderDecoder, joined
from seqtrain.models.pretrained import steppers
from seqtrain.nn.packed import Packed
from seqtrain.nn.padded_dropout import keyed_dropout
from seqtrain.nn.transfer import to_device
from seqtrain.progress import log
from seqtrain.search.stepper import Stepper
from seqtrain.vocab.pretrained import Pretrained


class Wrapper(nn.Module):
    """`prompt` goes before every source, and in a language model `separator` goes after it."""

    adapts_network = True
    auto_class: str  # that loads the network in transformers
    padding, cpu_tokens = 1.0, 768  # every layer computes on padding, so passes stay small

    def __init__(
        self,
        network: Any,
        source: Pretrained,
        target: Pretrained,
        prompt: str = "",
        separator: str = "",
    ) -> None:
        super().__init__()
        self.network = network
        self.target = target
        self.prompt = prompt
        self.separator = separator
        self.prefix_ids = np.array(source.prefix_ids + source.encode(prompt), np.int64)

    @thread_safe
    def read(self, examples: Sequence[Example], eos_id: int) -> Any:
        sources = [np.append(self.prefix_ids, joined(e.sources, eos_id)) for e in examples]
        return Packed.of(sources, [example.seed for example in examples])

    @property
    def base(self) -> Any:
        """The transformers network, which adapters may be wrapped around."""
        return self.network.model if _is_adapted(self.network) else self.network

    def run_network(self, seeds: Array | None, **inputs: Any) -> Any:
        """Call the network on a batch of examples with these seeds, for their dropout masks."""
        if not self.training or seeds is None:
            return self.network(**inputs)
        with keyed_dropout(seeds, next(self.parameters()).device):
            return self.network(**inputs)

    def encoder_inputs(self, source: Any) -> tuple[dict[str, Tensor], Array | None]:
        """Return the arguments of the encoder, and the examples' seeds."""
        inputs = {"input_ids": source.padded(), "attention_mask": source.layout.mask.long()}
        return inputs, source.layout.seeds


class PretrainedEncoder(Wrapper):
    auto_class = "AutoModel"

    @property
    def dim(self) -> int:
        return int(self.network.config.hidden_size)

    def encode(self, source: Packed) -> Tensor:
        inputs, seeds = self.encoder_inputs(source)
        return source.layout.unpad(self.run_network(seeds, **inputs).last_hidden_state)


class _WithLogits(Wrapper, EncoderDecoder):
    """`forward` gives logits, since each network has its own way from states to them."""

    def loss(self, source: Packed, target: Packed, labels: Tensor, smoothing: float) -> Tensor:
        logits = self(source, target).float()
        return F.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)

    def log_probs(self, source: Packed, target: Packed) -> Iterator[Tensor]:
        yield self(source, target).log_softmax(1, dtype=torch.float32)

    def next_log_probs(self, states: Tensor) -> Tensor:
        """A network may have more rows than its tokenizer has entries."""
        return states.log_softmax(1, dtype=torch.float32)[:, : len(self.target)]

    def generation_settings(self, published: dict[str, Any]) -> dict[str, Any]:
        """Return the published model's settings, with the special tokens of this training."""
        own = published.get("eos_token_id")
        end = self.target.eos_id
        ends = end if not isinstance(own, list) else list(dict.fromkeys([*own, end]))
        pad = getattr(self.target.config, "pad_token_id", None)
        settings = {"pad_token_id": end if pad is None else pad, **published, "eos_token_id": ends}
        if settings.get("forced_eos_token_id") is not None:
            settings["forced_eos_token_id"] = end
        return settings


class PretrainedSeq2Seq(_WithLogits):
    auto_class = "AutoModelForSeq2SeqLM"

    @property
    def decoder_prefix_ids(self) -> list[int]:
        return self.target.decoder_prefix_ids

    def generation_settings(self, published: dict[str, Any]) -> dict[str, Any]:
        start, *forced = self.decoder_prefix_ids
        settings = super().generation_settings(published) | {"decoder_start_token_id": start}
        return settings | ({"forced_bos_token_id": forced[0]} if forced else {})

    def with_prefix(self, ids: Tensor) -> Tensor:
        """Put the special tokens before `[rows, length]` that precede BOS, as BART has one."""
        special = torch.tensor(self.decoder_prefix_ids[:-1], dtype=torch.long)
        special = to_device(special, ids.device)
        return torch.cat([special.expand(len(ids), -1), ids], 1)

    def forward(self, source: Any, target: Packed) -> Tensor:
        inputs = self.with_prefix(target.padded())
        for_encoder, seeds = self.encoder_inputs(source)
        logits = self.run_network(
            seeds,
            **for_encoder,
            decoder_input_ids=inputs,
            decoder_attention_mask=torch.ones_like(inputs),  # the causal mask hides padding
            use_cache=False,
        ).logits
        return target.layout.unpad(logits[:, -target.layout.longest :])

    def start(self, source: Packed) -> Stepper:
        inputs, _ = self.encoder_inputs(source)
        return steppers.Seq2SeqStepper(self, inputs)


class CausalLM(_WithLogits):
    """The target goes on where the sources end, each followed by `separator`."""

    auto_class = "AutoModelForCausalLM"

    def __init__(
        self, network: Any, source: Pretrained, target: Pretrained, prompt: str, separator: str
    ) -> None:
        super().__init__(network, source, target, prompt, separator)
        self.separator_ids = np.array(source.encode(separator), np.int64)

    @thread_safe
    def read(self, examples: Sequence[Example], eos_id: int) -> Packed:
        contexts = [
            np.concatenate(
                [self.prefix_ids, *(p for ids in e.sources for p in (ids, self.separator_ids))]
            )
            for e in examples
        ]
        filled = [ids if len(ids) else [self.target.bos_id] for ids in contexts]
        return Packed.of(filled, [example.seed for example in examples])

    def forward(self, source: Packed, target: Packed) -> Tensor:
        # The last token of the context takes the place of the BOS.
        layout = target.layout
        contexts = source.layout.lengths
        rows = layout.slots // layout.longest
        columns = contexts[rows] - 1 + layout.positions
        ids = F.pad(source.padded(), (0, int(columns.max()) + 1 - source.layout.longest))
        ids[rows, columns] = torch.where(layout.positions > 0, target.ids, ids[rows, columns])
        return self.logits(ids, source.layout.seeds)[rows, columns]

    def logits(self, ids: Tensor, seeds: Array | None) -> Tensor:
        mask = torch.ones_like(ids)  # the causal mask hides padding
        return self.run_network(seeds, input_ids=ids, attention_mask=mask, use_cache=False).logits

    def start(self, source: Packed) -> Stepper:
        stepper = steppers.CachedStepper if self._has_sound_cache else steppers.RereadingStepper
        return stepper(self, source)

    @cached_property
    def _has_sound_cache(self) -> bool:
        is_sound = steppers.has_sound_cache(self)
        if not is_sound:
            log.info("this model has no cache that a search can use, so long outputs are slow")
        return is_sound


class PlainTextLM(CausalLM):
    """It has learnt from running text, so nothing stands between a source and what follows."""

    def __init__(
        self, network: Any, source: Pretrained, target: Pretrained, prompt: str, _: str
    ) -> None:
        super().__init__(network, source, target, prompt, separator="")


class ChatLM(CausalLM):
    """The source is a whole conversation, and the target holds the places to give logits for."""

    def __init__(self, network: Any, source: Pretrained, target: Pretrained, *_: str) -> None:
        super().__init__(network, source, target, prompt="", separator="")  # the template has both

    def forward(self, source: Packed, target: Packed) -> Tensor:
        rows = target.layout.slots // target.layout.longest
        return self.logits(source.padded(), source.layout.seeds)[rows, target.ids]


BY_ROLE = {"write": CausalLM, "reply": ChatLM, "continue": PlainTextLM, "encode": PretrainedEncoder}


def _is_adapted(network: Any) -> bool:
    return hasattr(network, "merge_and_unload")


def merged(network: Any) -> Any:
    """The plain transformers network, with any adapters added into its weights."""
    return network.merge_and_unload() if _is_adapted(network) else network
