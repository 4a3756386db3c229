"""Whisper behind seqtrain's interfaces: its features, its prompt and its normaliser."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import regex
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

    def windows(self, example: Example) -> list[Example]:
        """Each ends at the quietest moment of its second half, which is mostly a pause."""
        frames = example.sources[0]
        most = 2 * self.least_size
        if len(frames) <= most:
            return [example]
        loudness = np.convolve(np.square(frames).mean(1), np.hanning(most // 60 + 3), "same")
        cuts = [0]
        while len(frames) - cuts[-1] > most:
            # A last window of a few frames would only invite an invented word.
            latest = min(cuts[-1] + most, len(frames) - most // 15)
            cuts.append(latest - int(loudness[latest : cuts[-1] + most // 2 : -1].argmin()))
        (name,) = example.ids.keys() - example.label_names
        parts = np.split(frames, cuts[1:])
        return [replace(example, ids={**example.ids, name: part}) for part in parts]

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
        return _without_case_and_punctuation

    def generation_settings(self, published: dict[str, Any]) -> dict[str, Any]:
        settings = {key: value for key, value in published.items() if key != "forced_decoder_ids"}
        if "lang_to_id" in published:
            settings |= {"language": self.language, "task": self.task}
        special = {"eos_token_id": self.target.eos_id, "pad_token_id": self.target.eos_id}
        return {**special, "decoder_start_token_id": self.decoder_prefix_ids[0], **settings}


def _without_case_and_punctuation(text: str) -> str:
    """As Whisper's basic normaliser, but that drops marks too, which are vowels in many scripts."""
    text = regex.sub(r"[<\[][^>\]]*[>\]]|\([^)]+\)", "", text.lower())
    return " ".join(regex.sub(r"[\p{S}\p{P}]", " ", unicodedata.normalize("NFKC", text)).split())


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
