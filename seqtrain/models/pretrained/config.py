"""The keys of `model=pretrained`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from seqtrain.errors import UserError
from seqtrain.keys import Idle, key
from seqtrain.models.config import (
    Exported,
    ModelConfig,
    PositionLimit,
    require_text_inputs,
)
from seqtrain.models.sizes import Scale
from seqtrain.progress import Progress
from seqtrain.vocab.config import LEARNING_KEYS
from seqtrain.vocab.pretrained import Pretrained
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.config.schema import Config


@dataclass
class PretrainedConfig(ModelConfig):
    name: str | None = key(None, "A name on the Hugging Face hub, or a folder.")
    decoder: str | None = key(None, "A decoder to join to the encoder in `model.name`.")
    prompt: str = key("", "Text to put before each source.")
    separator: str = key("\n", "For a language model: text to put after each source.")
    dropout: float | None = key(None, "In place of all the model's own rates.", least=0, below=1)
    lora_rank: int | None = key(None, "Train only LoRA adapters of this rank.", least=1)
    lora_alpha: float | None = key(None, "Their scale; by default twice the rank.", above=0)
    lora_modules: list[str] = key(list, "The layers that get them; by default all linear ones.")

    brings_vocabulary: ClassVar[bool] = True
    can_read_blocks: ClassVar[bool] = True

    def check(self, config: "Config") -> None:
        require_text_inputs(self.kind, config)
        if not self.name:
            raise UserError("model.name is missing. Give a hub name or a folder.")
        if self.decoder and not config.task.writes_text:
            raise UserError("model.decoder has no use in a task that writes no text.")
        if config.uses_tags:
            raise UserError("a tag does not go with a pretrained model. Remove it.")

    def idle_keys(self, config: "Config") -> Iterator[Idle]:
        yield from super().idle_keys(config)
        vocab_keys = (*LEARNING_KEYS, "vocab.path", "vocab.extend", "vocab.sampling")
        yield vocab_keys, "on a pretrained model, which has its own tokenizer"
        if not self.lora_rank:
            yield ("model.lora_alpha", "model.lora_modules"), "without a rank"

    def automatic(self, config: "Config", scale: Scale) -> dict[str, Any]:
        lr = config.optim.fine_tuning_rate(1e-3 if self.lora_rank else 1e-4)
        return {"optim.lr": lr, "train.max_epochs": 3}

    def own_vocabulary(self) -> Vocabulary:
        with Progress("fetching the tokenizer"):
            source = target = Pretrained.fetch(str(self.name), "model.name")
            if self.decoder:
                target = Pretrained.fetch(self.decoder, "model.decoder")
            elif source.config.is_encoder_decoder:
                target = Pretrained.fetch(str(self.name), "model.name", "text_target")
        return Vocabulary({"source": source, "target": target})

    def is_causal(self, config: "Config", vocabulary: Vocabulary) -> bool:
        """Whether one decoder reads the source and goes on with the target."""
        has_encoder = self.decoder or tokenizers(vocabulary)[0].config.is_encoder_decoder
        return config.task.writes_text and not has_encoder

    def position_limits(self, config: "Config", vocabulary: Vocabulary) -> list[PositionLimit]:
        source, target = tokenizers(vocabulary)
        inputs = tuple(config.fields("predict").inputs)
        prefix = len(source.prefix_ids + source.encode(self.prompt))
        if config.data.block_size:
            self._check_block(config, vocabulary, prefix)
        if source.max_positions and config.data.lists:
            raise UserError("data.lists: a list may have any length, which this model cannot take.")

        groups: list[tuple[tuple[str, ...], Pretrained, int]]  # with their special tokens
        if not config.task.writes_text:  # each text is read by itself
            groups = [((name,), source, prefix + 1) for name in config.field_types]
        elif self.is_causal(config, vocabulary):
            separators = len(inputs) * len(source.encode(self.separator))
            groups = [((*inputs, "target"), source, prefix + separators + 1)]
        else:
            groups = [
                (inputs, source, prefix + len(inputs)),
                (("target",), target, len(target.decoder_prefix_ids)),
            ]
        return [
            PositionLimit(names, tokenizer.max_positions - special)
            for names, tokenizer, special in groups
            if tokenizer.max_positions
        ]

    def _check_block(self, config: "Config", vocabulary: Vocabulary, prefix: int) -> None:
        if not self.is_causal(config, vocabulary):
            raise UserError("data.block_size needs a causal language model, such as GPT-2.")
        size, positions = config.data.block_size or 0, tokenizers(vocabulary)[1].max_positions
        if positions and size > (most := positions - max(0, prefix - 1)):
            raise UserError(f"data.block_size={size} is too long: the model has {most} positions.")

    def build(self, config: "Config", vocabulary: Vocabulary, stored: Path | None) -> "nn.Module":
        from seqtrain.models.pretrained.build import build_pretrained

        return build_pretrained(self, config, vocabulary, stored)

    def export(self, format: str, exported: Exported, folder: Path) -> str:
        from seqtrain.models.pretrained.huggingface import export_huggingface

        if format == "huggingface":
            return export_huggingface(self, exported, folder)
        return super().export(format, exported, folder)


def tokenizers(vocabulary: Vocabulary) -> tuple[Pretrained, Pretrained]:
    source, target = vocabulary["source"], vocabulary["target"]
    assert isinstance(source, Pretrained) and isinstance(target, Pretrained)
    return source, target
