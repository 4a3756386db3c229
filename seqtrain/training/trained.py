"""A trained model apart from its weights: all that it carries with it wherever it runs."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from seqtrain.config.options import option_defaults
from seqtrain.config.schema import Config
from seqtrain.config.tree import keys_of, to_config
from seqtrain.store.config_file import Record
from seqtrain.text.config import Decoding
from seqtrain.text.review import Confidence
from seqtrain.training.glossaries import glossary_of
from seqtrain.training.limits import input_limits, max_output_positions
from seqtrain.vocab.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True)
class Trained:
    config: Config
    vocabulary: Vocabulary
    record: Record = field(default_factory=Record)
    folders: tuple[Path, ...] = ()  # of its models
    confidence: Confidence | None = None


def decoding_of(config: Config, vocabulary: Vocabulary) -> Decoding:
    return Decoding(
        **asdict(config.decode),
        max_positions=max_output_positions(config, vocabulary),
        max_source_length=input_limits(config, vocabulary).get(config.data.sources[0]),
        terms=glossary_of(config),
        languages=config.data.languages,
    )


def on_this_machine(config: Config) -> Config:
    """The hardware of training says nothing about where a model is used."""
    hardware = option_defaults("parallel", "ddp") | {"parallel.devices": 1}
    return to_config(keys_of(config) | hardware | {"batch.valid_tokens": "auto"})
