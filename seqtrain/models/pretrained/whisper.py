"""Whisper behind seqtrain's interfaces: its features, its prompt and its normaliser."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqtrain.data.example import Example, thread_safe
from seqtrain.data.ragged import Array
from seqtrain.inference.exports.pretrained import Usage
from seqtrain.models.pretrained import networks
from seqtrain.models.pretrained.whisper_config import FEATURES, SPELLINGS, WhisperConfig
from seqtrain.models.pretrained.wrappers import PretrainedSeq2Seq
from seqtrain.nn.transfer import to_device
from seqtrain.nn.weights import tensor_names
from seqtrain.search.stepper import Stepper
from seqtrain.vocab.hub import transformers_package
from seqtrain.vocab.pretrained import GENERATION, Pretrained

_AUTO_CLASS = "AutoModelForSpeechSeq2Seq"
_FEATURES_PROGRAM = """\
processor = transformers.WhisperProcessor.from_pretrained({folder})
samples = [0.0] * 16_000  # yours: mono, at 16 kHz
features = processor(samples, sampling_rate=16_000, return_tensors="pt").input_features
"""
_GENERATE = """\
ids = model.generate(input_features=features, num_beams={beams})[0]
print(processor.decode(ids, skip_special_tokens=True).strip())"""
_CONVERTED = """\
view = ctranslate2.StorageView.from_array(features.contiguous().numpy())
result = ctranslate2.models.Whisper(folder).generate(view, [{prompt}], beam_size={beams})
print(processor.decode(result[0].sequences_ids[0], skip_special_tokens=True).strip())"""


@dataclass(frozen=True)
class Spectrograms:
    values: Tensor  # [clips, mels, frames], padded with silence to the model's whole window
    seeds: Array


class Whisper(PretrainedSeq2Seq):
    def __init__(self, network: Any, tokenizer: Pretrained, keys: WhisperConfig) -> None:
        super().__init__(network, tokenizer, tokenizer, prompt="")
        self.decoder_prefix_ids, self.keys = tokenizer.prefix_ids, keys
        extractor = transformers_package().WhisperFeatureExtractor
        self.extractor = extractor.from_dict(tokenizer.settings(FEATURES) | {"dither": 0.0})
        self.least_size = tokenizer.config.max_source_positions  # every clip fills the window
        self.cpu_tokens = 4 * self.least_size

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

        if (self.keys.target_language or self.keys.source_language or "en") == "en":
            return normalizers.EnglishTextNormalizer(self.target.settings(SPELLINGS))
        return normalizers.BasicTextNormalizer()

    def generation_settings(self, published: dict[str, Any]) -> dict[str, Any]:
        settings = {key: value for key, value in published.items() if key != "forced_decoder_ids"}
        if "lang_to_id" in published:
            settings |= {"language": self.keys.source_language, "task": self.keys.task}
        special = {"eos_token_id": self.target.eos_id, "pad_token_id": self.target.eos_id}
        return {**special, "decoder_start_token_id": self.decoder_prefix_ids[0], **settings}

    def usage(self, beams: int) -> Usage:
        return Usage(
            _AUTO_CLASS,
            _FEATURES_PROGRAM.format(folder="folder") + _GENERATE.format(beams=beams),
            _FEATURES_PROGRAM.format(folder='folder + "/tokenizer"')
            + _CONVERTED.format(prompt=self.decoder_prefix_ids, beams=beams),
        )


class _Suppressing:
    """Rules out the tokens that Whisper's generation settings do, such as musical notes."""

    def __init__(self, stepper: Stepper, always: Tensor, at_first: Tensor) -> None:
        self.stepper, self.always, self.now = stepper, always, torch.cat([always, at_first])

    def step(self, tokens: Tensor) -> Tensor:
        log_probs = self.stepper.step(tokens).index_fill(2, self.now, -torch.inf)
        self.now = self.always
        return log_probs

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self.stepper.reorder(rows, sentences)


def build_whisper(keys: WhisperConfig, tokenizer: Pretrained, stored: Path | None) -> Whisper:
    name = None if stored else keys.name
    # Its own SpecAugment draws masks by the batch, which would tie them to the hardware.
    network = networks.network(
        _AUTO_CLASS, tokenizer, name, "model.name", keys.dropout, apply_spec_augment=False
    )
    network.get_encoder().embed_positions.requires_grad_(False)  # they are sinusoids
    if keys.lora_rank:
        network = networks.with_lora(network, keys.lora_rank, keys.lora_alpha, keys.lora_modules)
    model = Whisper(network, tokenizer, keys)
    if stored:
        networks.untie(model, tensor_names(stored))
    return model
