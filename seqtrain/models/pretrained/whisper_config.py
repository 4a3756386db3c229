"""The keys of `model=whisper`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from seqtrain.data.fields.audio import AUDIO, Audio
from seqtrain.data.fields.log_mel import resampled
from seqtrain.data.ragged import Array
from seqtrain.errors import UserError
from seqtrain.keys import Idle
from seqtrain.models.config import Exported, PositionLimit
from seqtrain.models.pretrained.config import HubConfig, tokenizers
from seqtrain.models.pretrained.languages import check_language
from seqtrain.models.sizes import Scale
from seqtrain.progress import Progress
from seqtrain.vocab import hub
from seqtrain.vocab.pretrained import GENERATION, Pretrained
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.config.schema import Config
    from seqtrain.inference.exports.pretrained import Usage

FEATURES, SPELLINGS = "preprocessor_config.json", "normalizer.json"
_TOKENS_PER_FRAME = 0.15  # the decoder's 448 positions for the encoder's 30 seconds


@dataclass(frozen=True)
class Waveform(Audio):
    """The samples themselves, since Whisper's features depend on the silence that it pads with."""

    width: ClassVar[int] = 160
    stored_type: ClassVar[type] = np.float32
    frames_per_state: ClassVar[int | None] = None

    def frames(self, samples: Array, rate: int, speed: float = 1.0) -> Array:
        samples = resampled(samples, rate, speed).astype(np.float32)
        missing = -len(samples) % self.width if len(samples) else self.width
        return np.pad(samples, (0, missing)).reshape(-1, self.width)


@dataclass
class WhisperConfig(HubConfig):
    @property
    def task(self) -> str:
        is_translation = self.target_language not in (None, self.source_language)
        return "translate" if is_translation else "transcribe"

    def audio_field(self) -> Audio:
        return Waveform()

    def check(self, config: "Config") -> None:
        super().check(config)
        if list(config.fields("train").inputs) != [AUDIO] or not config.task.writes_text:
            raise UserError("model=whisper needs data.sources=[audio] and task=seq2seq.")
        if self.task == "translate" and self.target_language != "en":
            raise UserError(
                f"model.target_language={self.target_language}: Whisper writes the language that "
                "is spoken, or translates into en. Remove the key."
            )

    def idle_keys(self, config: "Config") -> Iterator[Idle]:
        yield from super().idle_keys(config)
        yield ("vocab.extend",), "on Whisper, which can write any text"

    def automatic(self, config: "Config", scale: Scale) -> dict[str, Any]:
        lr = config.optim.fine_tuning_rate(1e-3 if self.lora_rank else 5e-5)
        own = {"optim.lr": lr, "decode.max_length_ratio": _TOKENS_PER_FRAME}
        return super().automatic(config, scale) | own

    def describe(self) -> Iterator[str]:
        yield f"prompt: {self.task} speech in {self.source_language or 'en'}, without timestamps"

    def own_vocabulary(self, config: "Config") -> Vocabulary:
        name, package = str(self.name), hub.transformers_package()
        with Progress("fetching the tokenizer"), hub.loading(name, "model.name"):
            if (family := hub.read_config(name).model_type) != "whisper":
                raise UserError(f"model.name: {name} is a {family}, not a Whisper model.")
            marks = (hub.optional_json(name, GENERATION) or {}).get("lang_to_id", ())
            codes = [mark.strip("<|>") for mark in marks]
            if codes or self.source_language != "en":  # a model without codes knows only English
                check_language("model.source_language", self.source_language, codes)
            files = {
                FEATURES: package.WhisperFeatureExtractor.from_pretrained(name).to_dict(),
                SPELLINGS: hub.optional_json(name, SPELLINGS),
            }
            prompt = {"language": self.source_language, "task": self.task} if codes else {}
            tokenizer = Pretrained.fetch(name, "model.name", "transcript", files, **prompt)
        return Vocabulary({"source": tokenizer, "target": tokenizer})

    def position_limits(self, config: "Config", vocabulary: Vocabulary) -> list[PositionLimit]:
        tokenizer = tokenizers(vocabulary)[1]
        sizes = tokenizer.config
        return [
            PositionLimit((AUDIO,), 2 * sizes.max_source_positions),
            PositionLimit(("target",), sizes.max_target_positions - len(tokenizer.prefix_ids)),
        ]

    def build(self, config: "Config", vocabulary: Vocabulary, stored: Path | None) -> "nn.Module":
        from seqtrain.models.pretrained.whisper import build_whisper

        return build_whisper(self, tokenizers(vocabulary)[1], stored)

    def usage(self, exported: Exported) -> "Usage":
        return exported.model.usage(exported.config.decode.beam_size)
