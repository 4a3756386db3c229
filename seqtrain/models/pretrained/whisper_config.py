"""The keys of `model=whisper`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from seqtrain.data.fields.audio import AUDIO, Audio
from seqtrain.data.fields.log_mel import resampled
from seqtrain.data.ragged import Array
from seqtrain.errors import UserError
from seqtrain.keys import Idle, Keys
from seqtrain.models.config import Job, PositionLimit, Sample
from seqtrain.models.pretrained.config import HubConfig, tokenizers
from seqtrain.models.pretrained.languages import check_language
from seqtrain.models.sizes import Scale
from seqtrain.progress import Progress
from seqtrain.vocab import hub
from seqtrain.vocab.fitting import without_suppressing
from seqtrain.vocab.pretrained import FEATURES, GENERATION, SPELLINGS, Pretrained
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

_TOKENS_PER_FRAME = 0.15  # the decoder's 448 positions for the encoder's 30 seconds


@dataclass(frozen=True)
class Waveform(Audio):
    """The samples themselves, since Whisper's features depend on the silence that it pads with."""

    input_limit: ClassVar[int] = 60_000  # ten minutes
    width: ClassVar[int] = 160
    stored_type: ClassVar[type] = np.float32
    frames_per_state: ClassVar[int | None] = None

    def frames(self, samples: Array, rate: int, speed: float = 1.0) -> Array:
        samples = resampled(samples, rate, speed).astype(np.float32)
        missing = -len(samples) % self.width if len(samples) else self.width
        return np.pad(samples, (0, missing)).reshape(-1, self.width)


@dataclass(kw_only=True)
class WhisperConfig(HubConfig):
    learn_silence: bool

    usual_rate: ClassVar[float] = 5e-5

    @property
    def task(self) -> str:
        is_translation = self.target_language not in (None, self.source_language)
        return "translate" if is_translation else "transcribe"

    def audio_field(self) -> Audio:
        return Waveform(may_be_silent=self.learn_silence)

    def check(self) -> None:
        super().check()
        if self.task == "translate" and self.target_language != "en":
            raise UserError(
                f"model.target_language={self.target_language}: Whisper writes the language that "
                "is spoken, or translates into en. Remove the key."
            )

    def check_job(self, job: Job) -> None:
        if list(job.fields.inputs) != [AUDIO] or job.role != "write":
            raise UserError("model=whisper needs data.sources=[audio] and task=seq2seq.")

    def idle_keys(self) -> Iterator[Idle]:
        yield from super().idle_keys()
        yield ("vocab.extend",), "on Whisper, which can write any text"

    def automatic(self, job: Job, scale: Scale) -> Keys:
        return super().automatic(job, scale) | {"decode.max_length_ratio": _TOKENS_PER_FRAME}

    def describe(self) -> Iterator[str]:
        yield f"prompt: {self.task} speech in {self.source_language or 'en'}, without timestamps"
        if self.learn_silence:
            yield "a clip with an empty transcript teaches it silence (model.learn_silence)"

    def own_vocabulary(self, job: Job) -> Vocabulary:
        name = self.origin
        package = hub.transformers_package()
        with Progress("fetching the tokenizer"), hub.loading(name, "model.name"):
            if (family := hub.read_config(name).model_type) != "whisper":
                raise UserError(f"model.name: {name} is a {family}, not a Whisper model.")
            marks = (hub.optional_json(name, GENERATION) or {}).get("lang_to_id", ())
            codes = [mark.strip("<|>") for mark in marks]
            if codes or self.source_language != "en":  # a model without codes knows only English
                check_language("model.source_language", self.source_language, codes)
            base = hub.base_of(name)
            extractor = package.WhisperFeatureExtractor
            files = {
                FEATURES: extractor.from_pretrained(str(base), **hub.options_for(base)).to_dict(),
                SPELLINGS: hub.optional_json(name, SPELLINGS),
            }
            prompt = {"language": self.source_language, "task": self.task} if codes else {}
            tokenizer = Pretrained.fetch(name, "model.name", "transcript", files, **prompt)
        return Vocabulary({"source": tokenizer, "target": tokenizer})

    def fitted(
        self, job: Job, vocabulary: Vocabulary, sample: Sample, most: int | None
    ) -> Vocabulary:
        tokenizer = without_suppressing(tokenizers(vocabulary)[1], sample("target"))
        return Vocabulary({"source": tokenizer, "target": tokenizer})

    def position_limits(self, job: Job, vocabulary: Vocabulary) -> list[PositionLimit]:
        tokenizer = tokenizers(vocabulary)[1]
        sizes = tokenizer.config
        return [
            PositionLimit((AUDIO,), 2 * sizes.max_source_positions, only_in_training=True),
            PositionLimit(("target",), sizes.max_target_positions - len(tokenizer.prefix_ids)),
        ]

    def build(self, job: Job, vocabulary: Vocabulary, stored: Path | None) -> "nn.Module":
        from seqtrain.models.pretrained import networks
        from seqtrain.models.pretrained.whisper import Whisper

        tokenizer = tokenizers(vocabulary)[1]
        name = None if stored else self.origin
        # Its own SpecAugment draws masks by the batch, which would tie them to the hardware.
        network = networks.network(
            Whisper.auto_class,
            tokenizer,
            name,
            "model.name",
            self.dropout,
            apply_spec_augment=False,
        )
        network.get_encoder().embed_positions.requires_grad_(False)  # they are sinusoids
        network = self.adapted(network, tokenizer, stored)
        return self.finished(Whisper(network, tokenizer, self.source_language, self.task), stored)
