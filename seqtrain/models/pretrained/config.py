"""The keys that all Hugging Face models have, and those of `model=pretrained`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from seqtrain.data.fields.text import Stream, TextList
from seqtrain.errors import UserError
from seqtrain.keys import Auto, Idle, Keys, rules
from seqtrain.models.config import Job, ModelConfig, PositionLimit, Sample
from seqtrain.models.pretrained import languages, sentence_modules
from seqtrain.models.sizes import Scale
from seqtrain.progress import Progress, log
from seqtrain.vocab import hub
from seqtrain.vocab.config import LEARNING_KEYS
from seqtrain.vocab.fitting import able_to_write
from seqtrain.vocab.new_languages import with_languages
from seqtrain.vocab.pretrained import TEMPLATE_ARGUMENTS, Pretrained, Role
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.models.pretrained.wrappers import Wrapper

_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_VARIANTS = ("alora_invocation_tokens", "layer_replication", "target_parameters", "arrow_config")
_LONG_ANSWER = 512  # tokens that a language model may write, however short the prompt


@dataclass(kw_only=True)
class HubConfig(ModelConfig):
    name: str | None
    revision: str | None
    dtype: Literal["auto", "float32", "bfloat16"]
    source_language: str | None
    target_language: str | None
    dropout: float | None = rules(least=0, below=1)
    lora_rank: int | Auto | None = rules(least=1)
    lora_alpha: float | None = rules(above=0)
    lora_modules: list[str]

    brings_vocabulary: ClassVar[bool] = True
    has_plain_loss: ClassVar[bool] = False
    control_characters: ClassVar[str] = "\t\n\r"
    usual_rate: ClassVar[float] = 1e-4  # for Adam, on all weights

    @property
    def is_trained(self) -> bool:
        return True

    @property
    def frozen_weights_can_be_fetched(self) -> bool:
        return self.lora_rank not in (None, "auto")

    @property
    def origin(self) -> str:
        return hub.Pinned.of(str(self.name), self.revision)

    def check(self) -> None:
        if not self.name:
            raise UserError("model.name is missing. Give a hub name or a folder.")

    def idle_keys(self) -> Iterator[Idle]:
        yield from super().idle_keys()
        vocab_keys = (*LEARNING_KEYS, "vocab._target_", "vocab.path", "vocab.sampling")
        yield vocab_keys, "on a pretrained model, which has its own tokenizer"
        if not self.frozen_weights_can_be_fetched:
            yield ("model.lora_alpha", "model.lora_modules"), "without a rank"
        if Path(str(self.name)).is_dir():
            yield ("model.revision",), "on a folder"

    def advice_to_shrink(self) -> str:
        return "choose a smaller model.name"

    def advice_to_train_less(self) -> str | None:
        return None if self.frozen_weights_can_be_fetched else "set model.lora_rank=16"

    def automatic(self, job: Job, scale: Scale) -> Keys:
        rank = self._rank(tokenizers(scale.vocabulary)[0])
        if self.dtype == "bfloat16" and not rank:
            raise UserError(
                "model.dtype is for a frozen base, since weights are trained in float32. Set "
                "model.lora_rank, or remove it."
            )
        return {
            "model.lora_rank": rank,
            "model.dtype": "bfloat16" if rank and scale.runs_in_bfloat16 else "float32",
            "optim.lr": job.optim.fine_tuning_rate(1e-3 if rank else self.usual_rate),
            "train.max_epochs": 3,
        }

    def _rank(self, source: Pretrained) -> int | None:
        """An adapter that is trained further keeps its shape."""
        if not (adapter := source.settings(hub.ADAPTER)):
            return None if self.lora_rank == "auto" else self.lora_rank
        changes_base = adapter.get("init_lora_weights", True) not in _PLAIN_STARTS
        if adapter.get("peft_type") != "LORA" or changes_base or any(map(adapter.get, _VARIANTS)):
            raise UserError(
                f"model.name: {self.name} is no plain LoRA adapter. Merge it with PEFT first."
            )
        if self.lora_rank not in ("auto", adapter["r"]) or self.lora_alpha or self.lora_modules:
            raise UserError(
                f"model.name: {self.name} is an adapter, with a rank of {adapter['r']} and layers "
                "of its own. Remove the model.lora_* keys."
            )
        return int(adapter["r"])

    def adapted(self, network: Any, source: Pretrained, stored: Path | None) -> Any:
        from seqtrain.models.pretrained import adapters

        if not isinstance(self.lora_rank, int):
            return network
        published = source.settings(hub.ADAPTER)
        new = adapters.new_settings(self.lora_rank, self.lora_alpha, self.lora_modules)
        adapted = adapters.with_lora(network, published or new, bool(source.added_ids))
        if published and not stored:
            adapters.load_adapter(adapted, self.origin)
        return adapted

    def finished(self, model: "Wrapper", stored: Path | None) -> "nn.Module":
        import torch

        from seqtrain.models.pretrained import dtypes, networks

        networks.untied(model, stored)
        frozen_dtype = torch.bfloat16 if self.dtype == "bfloat16" else torch.float32
        model.weight_dtypes = dtypes.plan_dtypes(model, frozen_dtype)
        return model


@dataclass(kw_only=True)
class PretrainedConfig(HubConfig):
    decoder: str | None
    prompt: str
    separator: str
    template_arguments: dict[str, Any]
    new_languages: dict[str, str]

    @property
    def is_trained(self) -> bool:
        return not self.decoder  # which is joined by new layers

    def check_job(self, job: Job) -> None:
        job.require_text(self.kind)
        if self.template_arguments and job.role != "reply":
            raise UserError("model.template_arguments has no use outside task=chat. Remove it.")
        if self.decoder and job.role == "encode":
            raise UserError("model.decoder has no use in a task that writes no text.")

    def automatic(self, job: Job, scale: Scale) -> Keys:
        values = super().automatic(job, scale)
        if self._is_causal(job, tokenizers(scale.vocabulary)[0]):
            values["decode.extra_length"] = _LONG_ANSWER
        return values

    def describe(self) -> Iterator[str]:
        for code, related in self.new_languages.items():
            yield f"new language: {code}, started from {related}"
        if self.prompt:
            yield f"prompt before each source: {self.prompt!r} (model.prompt)"
        if self.target_language:
            yield f"language codes: {self.source_language or 'any'} to {self.target_language}"

    def _full_prompt(self, source: Pretrained) -> str:
        """With the token by which a multilingual Marian model is told the language to write."""
        token = f">>{self.target_language}<<"
        return f"{token} {self.prompt}".strip() if token in source.pieces else self.prompt

    def own_vocabulary(self, job: Job) -> Vocabulary:
        name = self.origin
        role: Role = "chat" if job.role == "reply" else "text"
        with Progress("fetching the tokenizer"):
            if job.role == "encode":
                sentence_modules.check_modules(name, job.pooling)
            codes = self._language_settings(name)
            files = {TEMPLATE_ARGUMENTS: self.template_arguments}
            source = target = Pretrained.fetch(name, "model.name", role, files, **codes)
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
        languages.check_new_languages(self.new_languages, marked, self.codes)
        marked += self.new_languages
        languages.check_language("model.source_language", self.source_language, marked, True)
        if prompted and not self.target_language:  # the texts may have the token themselves
            if ">>" not in self.prompt:
                log.warning(
                    "this model reads its target language from a token such as >>%s<<. Set "
                    "model.target_language, unless each source starts with one.", prompted[0],
                )  # fmt: skip
            return {}
        languages.check_language(
            "model.target_language", self.target_language, marked or prompted, bool(marked)
        )
        source, target = (self.new_languages.get(str(code), code) for code in self.codes)
        return {"src_lang": source, "tgt_lang": target} if marked else {}

    @property
    def codes(self) -> tuple[str | None, str | None]:
        return self.source_language, self.target_language

    def fitted(
        self, job: Job, vocabulary: Vocabulary, sample: Sample, most: int | None
    ) -> Vocabulary:
        source, target = tokenizers(vocabulary)
        if self.new_languages and not source.starting_rows:
            texts = sample("source") + sample("target")
            return with_languages(source, self.new_languages, self.codes, texts, most)
        if job.role in ("write", "continue") and not self.decoder and most is None:
            return able_to_write(source, target, sample("target"))
        return vocabulary

    def _is_causal(self, job: Job, source: Pretrained) -> bool:
        """Whether one decoder reads the source and goes on with the target."""
        return not (job.role == "encode" or self.decoder or source.config.is_encoder_decoder)

    def _check_network(self, job: Job, source: Pretrained) -> None:
        is_causal = self._is_causal(job, source)
        if source.config.is_encoder_decoder and (job.role == "encode" or self.decoder):
            raise UserError(
                f"model.name: {self.name} is an encoder-decoder, and this job needs an encoder."
            )
        if is_causal and hub.is_encoder(source.config):
            raise UserError(
                f"model.name: {self.name} is an encoder, which writes no text. Join a "
                "model.decoder to it, as +recipe=bert2gpt2 does."
            )
        if job.role == "reply" and not is_causal:
            raise UserError(
                f"model.name: task=chat needs a decoder alone, which {self.name} is not."
            )
        if job.role == "continue" and not is_causal:
            raise UserError("data.block_size needs a causal language model, such as GPT-2.")

    def position_limits(self, job: Job, vocabulary: Vocabulary) -> list[PositionLimit]:
        source, target = tokenizers(vocabulary)
        self._check_network(job, source)
        inputs = tuple(job.inputs)
        prefix = len(source.prefix_ids + source.encode(self._full_prompt(source)))
        if source.max_positions:
            _check_fields_fit(job, source.max_positions - max(0, prefix - 1))

        groups: list[tuple[tuple[str, ...], Pretrained, int]]  # with their special tokens
        if job.role == "encode":  # each text is read by itself
            groups = [((name,), source, prefix + 1) for name in job.all_fields]
        elif self._is_causal(job, source):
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

    def build(self, job: Job, vocabulary: Vocabulary, stored: Path | None) -> "nn.Module":
        """With `stored` weights to come, nothing is fetched."""
        from seqtrain.models.pretrained import networks, wrappers

        source, target = tokenizers(vocabulary)
        self._check_network(job, source)
        wrapper: type[wrappers.Wrapper] = wrappers.BY_ROLE[job.role]
        if job.role == "write" and not self._is_causal(job, source):
            wrapper = wrappers.PretrainedSeq2Seq
        name, decoder = (None, None) if stored else (self.origin, self.decoder)
        auto_class = "AutoModel" if self.decoder else wrapper.auto_class
        network = networks.network(auto_class, source, name, "model.name", self.dropout)
        if self.decoder:
            network = networks.join(network, decoder, target, self.dropout)
        network = self.adapted(network, source, stored)
        model = wrapper(network, source, target, self._full_prompt(source), self.separator)
        return self.finished(model, stored)


def _check_fields_fit(job: Job, positions: int) -> None:
    for field in job.fields.types.values():
        if isinstance(field, TextList):
            raise UserError("data.lists: a list may have any length, which this model cannot take.")
        if isinstance(field, Stream) and field.block_size > positions:
            raise UserError(
                f"data.block_size={field.block_size} is too long: "
                f"the model has {positions} positions."
            )


def tokenizers(vocabulary: Vocabulary) -> tuple[Pretrained, Pretrained]:
    source, target = vocabulary["source"], vocabulary["target"]
    assert isinstance(source, Pretrained) and isinstance(target, Pretrained)
    return source, target
