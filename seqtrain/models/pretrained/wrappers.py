"""Networks from transformers behind seqtrain's interfaces, so that all searches work on them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqtrain.data.example import Example, thread_safe
from seqtrain.data.ragged import Array
from seqtrain.models.encoder_decoder import EncoderDecoder, joined
from seqtrain.models.pretrained import steppers
from seqtrain.models.pretrained.adapters import is_adapted
from seqtrain.models.pretrained.head import Head, Run
from seqtrain.models.pretrained.packing import enable_packing, packed_inputs
from seqtrain.nn.packed import Layout, Packed
from seqtrain.nn.padded_dropout import keyed_dropout
from seqtrain.nn.predictions import Logits, States
from seqtrain.nn.transfer import to_device
from seqtrain.progress import log
from seqtrain.search.stepper import Stepper
from seqtrain.vocab.pretrained import Pretrained


class Wrapper(nn.Module):
    """`prompt` goes before every source, and in a language model `separator` goes after it."""

    adapts_network = True
    auto_class: str  # that loads the network in transformers
    padding = 1.0  # every layer computes on it, so passes stay small
    cpu_tokens = 768
    weight_dtypes: dict[str, torch.dtype]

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
        return self.network.model if is_adapted(self.network) else self.network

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
    """A subclass says how to run its network on a batch, and which states have a loss."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._head = Head(self.base.get_output_embeddings())

    def prepare(self, source: Any, target: Packed) -> tuple[Run, Tensor]:
        """Return the call, and for each target token its row in the flattened states."""
        raise NotImplementedError

    def forward(self, source: Any, target: Packed) -> Tensor:
        return self._head.logits(*self.prepare(source, target))

    def predictions(self, source: Any, target: Packed) -> States | Logits:
        return self._head.predictions(*self.prepare(source, target))

    def next_log_probs(self, states: Tensor) -> Tensor:
        """A network may have more rows than its tokenizer has entries."""
        return states.log_softmax(1, dtype=torch.float32)[:, : len(self.target)]

    def generation_settings(self, published: dict[str, Any]) -> dict[str, Any]:
        """Return the published model's settings, with the special tokens of this training."""
        own = published.get("eos_token_id")
        end = self.target.eos_id
        others = sorted(self.target.chat.other_end_ids) if self.target.role == "chat" else []
        others = [*(own if isinstance(own, list) else []), *others]
        ends = list(dict.fromkeys([*others, end])) if others else end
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

    def prepare(self, source: Any, target: Packed) -> tuple[Run, Tensor]:
        ids = self.with_prefix(target.padded())
        inputs, seeds = self.encoder_inputs(source)
        # The causal mask hides padding.
        inputs |= {"decoder_input_ids": ids, "decoder_attention_mask": torch.ones_like(ids)}
        layout = target.layout
        special = ids.shape[1] - layout.longest
        rows = layout.slots + special * (layout.slots // layout.longest + 1)
        return lambda: self.run_network(seeds, **inputs, use_cache=False).logits, rows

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
        self._longest_packed = enable_packing(self.base)
        if self._longest_packed:
            self.padding = EncoderDecoder.padding

    @property
    def further_blocks(self) -> list[nn.Module]:
        """FSDP can shard these by themselves, like its layers."""
        return [self.base.get_input_embeddings()]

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

    def prepare(self, source: Packed, target: Packed) -> tuple[Run, Tensor]:
        # The last token of the context takes the place of the BOS.
        contexts = source.layout.sizes
        sizes = contexts + target.layout.sizes - 1
        layout = to_device(Layout.of(sizes, source.layout.seeds), source.ids.device)
        ids = source.ids.new_empty(sizes.sum())
        starts = layout.offsets[:-1]
        places = _places(starts + source.layout.lengths - 1, target.layout, target.layout.positions)
        ids[places] = target.ids
        ids[_places(starts, source.layout, source.layout.positions)] = source.ids
        return self._prepare_text(Packed(ids, layout), places)

    def _prepare_text(self, text: Packed, places: Tensor) -> tuple[Run, Tensor]:
        if text.layout.longest <= self._longest_packed:
            return lambda: self.network(**packed_inputs(text), use_cache=False).logits, places
        return lambda: self.logits(text.padded(), text.layout.seeds), text.layout.slots[places]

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

    def prepare(self, source: Packed, target: Packed) -> tuple[Run, Tensor]:
        return self._prepare_text(source, _places(source.layout.offsets, target.layout, target.ids))

    def start(self, source: Packed) -> Stepper:
        stepper = super().start(source)
        if others := sorted(self.target.chat.other_end_ids):
            ends = to_device(torch.tensor(others), source.ids.device)
            return steppers.WithOneEnd(stepper, self.target.eos_id, ends)
        return stepper


def _places(starts: Tensor, layout: Layout, positions: Tensor) -> Tensor:
    """For each token of the layout, its position after the start of its sequence."""
    return starts[layout.slots // layout.longest] + positions


BY_ROLE = {"write": CausalLM, "reply": ChatLM, "continue": PlainTextLM, "encode": PretrainedEncoder}
