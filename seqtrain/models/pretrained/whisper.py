"""Whisper behind seqtrain's interfaces: its features, its prompt and its normaliser."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqtrain.data.example import Example, thread_safe
from seqtrain.data.ragged import Array
from seqtrain.models.pretrained.wrappers import PretrainedSeq2Seq
from seqtrain.nn.transfer import to_device
from seqtrain.search.stepper import Stepper
from seqtrain.vocab.hub import transformers_package
from seqtrain.vocab.pretrained import FEATURES, GENERATION, SPELLINGS, Pretrained


@dataclass(frozen=True)
class Spectrograms:
    values: Tensor  # [clips, mels, frames], padded with silence to the model's whole window
    seeds: Array


class Whisper(PretrainedSeq2Seq):
    auto_class = "AutoModelForSpeechSeq2Seq"

    def __init__(
        self, network: Any, tokenizer: Pretrained, language: str | None, task: str
    ) -> None:
        super().__init__(network, tokenizer, tokenizer)
        self.language = language
        self.task = task
        extractor = transformers_package().WhisperFeatureExtractor
        self.extractor = extractor.from_dict(tokenizer.settings(FEATURES) | {"dither": 0.0})
        self.least_size = tokenizer.config.max_source_positions  # every clip fills the window
        self.cpu_tokens = 4 * self.least_size

    @property
    def decoder_prefix_ids(self) -> list[int]:
        return self.target.prefix_ids

    @thread_safe
    def read(self, examples: Sequence[Example], eos_id: int) -> Spectrograms:
        clips = [example.sources[0].ravel() for example in examples]
        with torch.autocast("cpu", enabled=False):  # the extractor multiplies with torch
            values = self.extractor(clips, sampling_rate=16_000, return_tensors="pt").input_features
        return Spectrograms(values, np.array([example.seed for example in examples], np.uint64))

    def encoder_inputs(self, source: Spectrograms) -> tuple[dict[str, Tensor], Array | None]:
        return {"input_features": source.values}, source.seeds

    def start(self, source: Any) -> Stepper:
        settings = self.target.settings(GENERATION)
        always, at_first = (
            to_device(torch.tensor(settings.get(key) or [], dtype=torch.long), source.values.device)
            for key in ("suppress_tokens", "begin_suppress_tokens")
        )
        return _Suppressing(super().start(source), always, at_first)

    def normalizer(self) -> Callable[[str], str]:
        from transformers.models.whisper import english_normalizer as normalizers

        if self.task == "translate" or self.language in (None, "en"):
            return normalizers.EnglishTextNormalizer(self.target.settings(SPELLINGS))
        return normalizers.BasicTextNormalizer()

    def generation_settings(self, published: dict[str, Any]) -> dict[str, Any]:
        settings = {key: value for key, value in published.items() if key != "forced_decoder_ids"}
        if "lang_to_id" in published:
            settings |= {"language": self.language, "task": self.task}
        special = {"eos_token_id": self.target.eos_id, "pad_token_id": self.target.eos_id}
        return {**special, "decoder_start_token_id": self.decoder_prefix_ids[0], **settings}


class _Suppressing:
    """Rules out the tokens that Whisper's generation settings do, such as musical notes."""

    def __init__(self, stepper: Stepper, always: Tensor, at_first: Tensor) -> None:
        self.stepper = stepper
        self.always = always
        self.now = torch.cat([always, at_first])

    def step(self, tokens: Tensor) -> Tensor:
        log_probs = self.stepper.step(tokens).index_fill(2, self.now, -torch.inf)
        self.now = self.always
        return log_probs

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self.stepper.reorder(rows, sentences)
