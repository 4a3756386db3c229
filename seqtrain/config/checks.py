"""Refuse settings that contradict each other, or that would have no effect.

A section checks its own keys. Here are the rules that join several sections.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from seqtrain.config.schema import Config
from seqtrain.config.tree import keys_of, to_config
from seqtrain.engine.schedule import CosineConfig, LinearConfig
from seqtrain.errors import UserError
from seqtrain.keys import Idle, Keys
from seqtrain.models.keys import LSTMConfig
from seqtrain.progress import log
from seqtrain.tasks.keys import ContrastiveConfig, Seq2SeqConfig

# A step on text works only for a model that a transform has prepared for it.
TAUGHT_BY = {"protect": "copy", "glossary": "hints"}


def check_config(config: Config) -> None:
    for section in config.sections:
        section.check()
    config.task.check_data(config.data)
    config.data.check_field_names(config.field_types)
    _check_fields(config)
    _check_augment(config)
    config.model.check_job(config.job)
    _check_vocabulary(config)
    _check_soft_targets(config)
    _check_decoding(config)
    _check_stages(config)
    lowest = config.schedule.arguments().get("min_lr", 0)
    if config.optim.lr != "auto" and lowest > config.optim.lr:
        raise UserError(f"schedule.min_lr={lowest} is above optim.lr={config.optim.lr:g}.")
    train = config.train
    has_end = train.max_updates or train.max_epochs or train.max_minutes
    if isinstance(config.schedule, LinearConfig | CosineConfig) and not has_end:
        raise UserError(
            f"schedule={config.schedule.kind} needs an end to anneal towards. Set "
            "train.max_updates, train.max_epochs or train.max_minutes, or choose "
            "schedule=inverse_sqrt."
        )
    if train.until_plateau is True and not can_hold_rate(config):
        raise UserError(
            "train.until_plateau needs schedule=linear, and a train.valid_every that is not null."
        )


def can_hold_rate(config: Config) -> bool:
    return isinstance(config.schedule, LinearConfig) and config.train.valid_every is not None


def _has_tags(config: Config) -> bool:
    return bool(config.decode.tag) or config.data.has_tags


def _lacks_dropout(config: Config) -> bool:
    return config.model.arguments().get("dropout") == 0


def _check_fields(config: Config) -> None:
    data = config.data
    if data.features and config.vocab.kind != "char":
        raise UserError(f"data.features=[{data.features[0]}] needs vocab=char.")
    for name in (name for name, field in config.field_types.items() if field.is_path):
        if name in data.lists:
            raise UserError("data.lists may name only text fields of data.sources.")
        if _has_tags(config):
            raise UserError("a tag does not go with audio. Remove it.")
        if data.too_long == "truncate":
            raise UserError(
                "data.too_long=truncate would part audio from its text. "
                f"Raise data.max_length.{name}."
            )


def _check_augment(config: Config) -> None:
    fields = config.fields("train")
    rates = list(config.augment.rates)
    if rates == ["stems"]:  # it leaves features as they are
        plain = {
            name: kind for name, kind in fields.inputs.items() if name not in config.data.features
        }
        fields = replace(fields, inputs=plain)
    if rates and not fields.is_text_pair:
        raise UserError(
            f"augment.{rates[0]} needs examples of one source text and one target text. Choose "
            "augment=none, or change data.sources and data.features."
        )
    if config.augment.shuffle and not config.data.features:
        raise UserError("augment.shuffle needs data.features. Set augment.shuffle=0.")
    if config.augment.transforms and not fields.inputs:
        raise UserError("augment.transforms does not go with data.block_size. Remove it.")


def _check_vocabulary(config: Config) -> None:
    if config.vocab.extend is not None and not config.has_ready_vocabulary:
        raise UserError(
            "vocab.extend needs a vocabulary to extend. Set train.init_from or vocab.path."
        )
    if config.model.brings_vocabulary and _has_tags(config):
        raise UserError("a tag does not go with a pretrained model. Remove it.")


def _check_soft_targets(config: Config) -> None:
    task = config.task
    inputs = config.fields("train").inputs.values()
    if not isinstance(task, Seq2SeqConfig):
        return
    if task.consistency and _lacks_dropout(config):
        raise UserError(
            "task.consistency compares two passes under different dropout, so it needs "
            "model.dropout above 0. Remove one of them."
        )
    if task.consistency and not config.model.has_plain_loss:
        raise UserError("task.consistency needs model=transformer or model=lstm. Remove it.")
    if task.teacher and not all(field.is_text for field in inputs):
        raise UserError("task.teacher needs a job that turns text into text. Remove it.")
    if task.source_only and len(inputs) > 1:
        raise UserError("task.source_only gives one source, and this job reads several.")


def _check_decoding(config: Config) -> None:
    decode, vocab = config.decode, config.vocab
    if decode.copy_unknown and not all(map(vocab.has_whole_symbols, ("source", "target"))):
        raise UserError("decode.copy_unknown needs vocab=char or vocab=word.")
    if decode.steps and not config.fields("evaluate").is_text_pair:
        raise UserError(f"{decode.steps[0]} needs a model that turns one text into another.")
    for name, taught_by in TAUGHT_BY.items():
        if getattr(decode, name) and not getattr(config.augment, taught_by):
            raise UserError(
                f"decode.{name} needs a model that is trained with augment.{taught_by} above 0, as "
                "in +recipe=robust_translation without augment=none."
            )
    if not decode.replace_unk:
        return
    if not isinstance(config.model, LSTMConfig) or len(config.data.sources) > 1:
        raise UserError("decode.replace_unk needs model=lstm, and one source field.")
    if config.data.lists or not vocab.has_whole_symbols("target"):
        raise UserError(
            "decode.replace_unk needs targets in vocab=word or vocab=char, and no data.lists."
        )


def _check_stages(config: Config) -> None:
    if not config.train.in_stages:
        if config.data.monolingual:
            raise UserError(
                "data.monolingual needs train.in_stages=true, as in +recipe=low_resource."
            )
        return
    is_translation = isinstance(config.task, Seq2SeqConfig) and config.fields("train").is_text_pair
    obstacles = {
        "a job other than one text into another": not is_translation,
        "a pretrained model": config.model.brings_vocabulary,
        "train.init_from": config.train.init_from,
        "task.teacher": config.distillation,
        "data.corpora: list the files in data.train": config.data.corpora,
        "tags": _has_tags(config),
    }
    if obstacle := next((name for name, is_there in obstacles.items() if is_there), None):
        raise UserError(f"train.in_stages does not go with {obstacle}. Or use +recipe=translation.")


def check_negatives(config: Config, most_examples: int) -> None:
    """A contrastive task learns from the other examples of an update, which has at most so many."""
    if not isinstance(config.task, ContrastiveConfig):
        return
    if most_examples < 2 and len(config.data.sources) < 3:
        raise UserError(
            "an update has one example, which leaves it no negatives to learn from. Set "
            "batch.sentences to 2 or more, such as 64."
        )
    if len(config.data.sources) == 1 and _lacks_dropout(config):
        log.warning("with model.dropout=0 a sentence equals its own positive, so little is learnt")


def check_typed(config: Config, typed: Collection[str]) -> None:
    """A recipe may hold keys that do not apply, but what the user typed has to take effect."""
    for starts, when in _idle_keys(config):
        for key in typed:
            if key.startswith(starts):
                raise UserError(f"{key} has no effect {when}. Remove it.")


def _idle_keys(config: Config) -> Iterator[Idle]:
    for section in (config.model, config.task, config.vocab, config.data, config.decode):
        yield from section.idle_keys()
    data = config.data
    if not any(field.is_path for field in config.field_types.values()):
        yield ("data.speeds", "data.audio_dir"), "without audio"
    has_own_files = data.has_own_training_files and config.task.can_hold_out
    if has_own_files or not data.dataset:
        yield ("data.language",), "without a public data set"
        if not data.test.given:
            yield ("data.test.limit", "data.test.tag"), "without test files"
    if has_own_files and data.dataset:
        yield ("data.dataset",), "beside your own training files"


def with_values(config: Config, values: Keys) -> Config:
    changed = to_config(keys_of(config) | values)
    check_config(changed)
    check_typed(changed, values)
    return changed
