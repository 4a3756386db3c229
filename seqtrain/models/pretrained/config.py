"""The keys that all Hugging Face models have, and those of `model=pretrained`."""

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
from seqtrain.models.pretrained import languages, sentence_modules
from seqtrain.models.sizes import Scale
from seqtrain.progress import Progress, log
from seqtrain.vocab import hub
from seqtrain.vocab.config import LEARNING_KEYS
from seqtrain.vocab.pretrained import Pretrained, Role
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.config.schema import Config
    from seqtrain.inference.exports.pretrained import Usage

_LONG_ANSWER = 512  # tokens that a language model may write, however short the prompt


@dataclass
class HubConfig(ModelConfig):
    name: str | None = key(None, "A name on the Hugging Face hub, or a folder.")
    source_language: str | None = key(None, "For a multilingual model: a code from its own list.")
    target_language: str | None = key(
        None, "The same for its output. For Whisper, `en` translates."
    )
    dropout: float | None = key(None, "In place of all the model's own rates.", least=0, below=1)
    lora_rank: int | None = key(None, "Train only LoRA adapters of this rank.", least=1)
    lora_alpha: float | None = key(None, "Their scale; by default twice the rank.", above=0)
    lora_modules: list[str] = key(list, "The layers that get them; by default all linear ones.")

    brings_vocabulary: ClassVar[bool] = True
    has_plain_loss: ClassVar[bool] = False
    control_characters: ClassVar[str] = "\t\n\r"

    @property
    def has_one_base(self) -> bool:
        """Whether all of it is one published model."""
        return True

    @property
    def is_trained(self) -> bool:
        return self.has_one_base

    @property
    def frozen_weights_can_be_fetched(self) -> bool:
        return bool(self.lora_rank)

    def check(self, config: "Config") -> None:
        if not self.name:
            raise UserError("model.name is missing. Give a hub name or a folder.")
        if config.uses_tags:
            raise UserError("a tag does not go with a pretrained model. Remove it.")
        if config.vocab.extend and self.lora_rank:
            raise UserError(
                "vocab.extend adds embeddings, which model.lora_rank would leave untrained. Remove "
                "one of them."
            )

    def idle_keys(self, config: "Config") -> Iterator[Idle]:
        yield from super().idle_keys(config)
        vocab_keys = (*LEARNING_KEYS, "vocab.path", "vocab.sampling")
        yield vocab_keys, "on a pretrained model, which has its own tokenizer"
        if not self.lora_rank:
            yield ("model.lora_alpha", "model.lora_modules"), "without a rank"

    def advice_to_shrink(self) -> str:
        return "choose a smaller model.name"

    def advice_to_train_less(self) -> str | None:
        return None if self.lora_rank else "set model.lora_rank=16"

    def automatic(self, config: "Config", scale: Scale) -> dict[str, Any]:
        lr = config.optim.fine_tuning_rate(1e-3 if self.lora_rank else 1e-4)
        return {"optim.lr": lr, "train.max_epochs": 3}

    def export(self, format: str, exported: Exported, folder: Path) -> str:
        from seqtrain.inference.exports.pretrained import export_pretrained

        return export_pretrained(self, format, exported, folder)

    def usage(self, exported: Exported) -> "Usage":
        raise NotImplementedError

    def write_extras(self, exported: Exported, folder: Path) -> None:
        """Write what an export needs beside the network and the source's tokenizer."""


@dataclass
class PretrainedConfig(HubConfig):
    decoder: str | None = key(None, "A decoder to join to the encoder in `model.name`.")
    prompt: str = key("", "Text to put before each source.")
    separator: str = key("\n", "For a language model: text to put after each source.")

    can_read_blocks: ClassVar[bool] = True

    @property
    def has_one_base(self) -> bool:
        return not self.decoder

    def check(self, config: "Config") -> None:
        require_text_inputs(self.kind, config)
        super().check(config)
        if self.decoder and not config.task.writes_text:
            raise UserError("model.decoder has no use in a task that writes no text.")

    def automatic_for_vocabulary(self, config: "Config", vocabulary: Vocabulary) -> dict[str, Any]:
        if self.is_causal(config, vocabulary) and config.decode.max_length_ratio == "auto":
            return {"decode.extra_length": _LONG_ANSWER}
        return {}

    def describe(self) -> Iterator[str]:
        if self.prompt:
            yield f"prompt before each source: {self.prompt!r} (model.prompt)"
        if self.target_language:
            yield f"languages: {self.source_language or 'any'} to {self.target_language}"

    def full_prompt(self, source: Pretrained) -> str:
        """With the token by which a multilingual Marian model is told the language to write."""
        token = f">>{self.target_language}<<"
        return f"{token} {self.prompt}".strip() if token in source.pieces else self.prompt

    def own_vocabulary(self, config: "Config") -> Vocabulary:
        name = str(self.name)
        role: Role = "chat" if config.task.uses_chat_template else "text"
        with Progress("fetching the tokenizer"):
            if not config.task.writes_text:
                sentence_modules.check_modules(name, _pooling(config))
            codes = self._language_settings(name)
            source = target = Pretrained.fetch(name, "model.name", role, None, **codes)
            if self.decoder:
                target = Pretrained.fetch(self.decoder, "model.decoder")
            elif source.config.is_encoder_decoder:
                target = Pretrained.fetch(name, "model.name", "text_target", None, **codes)
        for spelt in filter((self.prompt + self.separator).__contains__, source.special_texts):
            log.warning(
                "%s in model.prompt or model.separator is read as plain text, not as the model's "
                "special token. For chats, use +recipe=finetune_chat.", spelt,
            )  # fmt: skip
        return Vocabulary({"source": source, "target": target})

    def _language_settings(self, name: str) -> dict[str, Any]:
        """Check the language codes, and return what the tokenizer has to be told of them."""
        with hub.loading(name, "model.name"):
            tokenizer, network = hub.read_tokenizer(name)
        if network.model_type == "whisper":
            raise UserError(f"model.name: {name} reads audio. Use +recipe=finetune_whisper.")
        marked = languages.marked_languages(tokenizer)
        prompted = [] if marked else languages.prompted_languages(tokenizer.get_vocab())
        languages.check_language("model.source_language", self.source_language, marked)
        if prompted and not self.target_language:  # the texts may have the token themselves
            if ">>" not in self.prompt:
                log.warning(
                    "this model reads its target language from a token such as >>%s<<. Set "
                    "model.target_language, unless each source starts with one.", prompted[0],
                )  # fmt: skip
            return {}
        languages.check_language("model.target_language", self.target_language, marked or prompted)
        return (
            {"src_lang": self.source_language, "tgt_lang": self.target_language} if marked else {}
        )

    def is_causal(self, config: "Config", vocabulary: Vocabulary) -> bool:
        """Whether one decoder reads the source and goes on with the target."""
        has_encoder = self.decoder or tokenizers(vocabulary)[0].config.is_encoder_decoder
        return config.task.writes_text and not has_encoder

    def position_limits(self, config: "Config", vocabulary: Vocabulary) -> list[PositionLimit]:
        source, target = tokenizers(vocabulary)
        inputs = tuple(config.fields("predict").inputs)
        prefix = len(source.prefix_ids + source.encode(self.full_prompt(source)))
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

    def usage(self, exported: Exported) -> "Usage":
        from seqtrain.inference.exports.programs import usage_of

        return usage_of(self, exported)

    def write_extras(self, exported: Exported, folder: Path) -> None:
        config, model = exported.config, exported.model
        if self.decoder:
            tokenizers(exported.vocabulary)[1].write_files(folder / "decoder_tokenizer")
        if not config.task.writes_text:
            tokens = exported.input_limits[config.fields("predict").names[0]]
            longest = len(model.prefix_ids) + tokens + 1
            sentence_modules.write_modules(folder, _pooling(config), model.dim, longest)


def _pooling(config: "Config") -> str:
    return config.task.arguments().get("pooling", "mean")


def tokenizers(vocabulary: Vocabulary) -> tuple[Pretrained, Pretrained]:
    source, target = vocabulary["source"], vocabulary["target"]
    assert isinstance(source, Pretrained) and isinstance(target, Pretrained)
    return source, target
