"""Find the languages of a run, and refuse data or models that are in others."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from seqtrain.config.schema import Config
from seqtrain.data.config import LANGUAGE_KEYS
from seqtrain.data.datasets import languages_of_dataset
from seqtrain.data.languages import (
    Languages,
    agree,
    described,
    same_written_language,
    standard_code,
)
from seqtrain.data.selection import Selection
from seqtrain.errors import UserError
from seqtrain.keys import Keys
from seqtrain.store.config_file import read_config_file
from seqtrain.store.kinds import find_model
from seqtrain.store.layout import GLOSSARY
from seqtrain.training.sources import Sources, read_sources
from seqtrain.vocab.vocabulary import Vocabulary

_UNLESS_MEANT = "If that is meant, set data.allow=[languages]."


def read_in_languages(config: Config) -> tuple[Sources, Keys]:
    """Return the data as the run's languages read it, and the keys of those."""
    sources = read_sources(config)
    languages = _found(config, sources)
    named = (found for selection in sources.selections for found in selection.texts.languages)
    if not all(agree(found, languages) for found in named):  # they may choose other columns
        data = replace(config.data, source_language=languages[0], target_language=languages[1])
        sources = read_sources(replace(config, data=data))
    if "languages" not in config.data.allow:
        _check(config, sources, languages)
        _check_inherited_words(config, languages)
    return sources, dict(zip(LANGUAGE_KEYS, languages, strict=True))


def _found(config: Config, sources: Sources) -> Languages:
    """A side on which the corpora differ has no language."""
    in_training = [found for selection in sources.train for found in selection.texts.languages]
    sides: list[str | None] = []
    for side, typed in enumerate(config.data.languages):
        codes = [code for found in in_training if (code := found[side])]
        codes = codes or [code for found in _elsewhere(config) if (code := found[side])][:1]
        is_one = all(agree((code, None), (codes[0], None)) for code in codes)
        sides.append(typed or (codes[0] if codes and is_one else None))
    return sides[0], sides[1]


def _elsewhere(config: Config) -> Iterator[Languages]:
    """What the public set, the pretrained model, the starting model and the teacher say."""
    if config.data.dataset and not config.data.has_own_training_files:
        yield languages_of_dataset(config.data.dataset, config.data.language)
    keys = config.model.arguments()
    source, target = (keys.get(f"{side}_language") for side in ("source", "target"))
    yield standard_code(source or ""), standard_code(target or "")
    if config.train.init_from:
        yield languages_of_model(config.train.init_from, "train.init_from")
    if config.distillation:
        yield languages_of_model(config.distillation.teachers[0], "task.teacher")


def languages_of_model(path: str, key: str) -> Languages:
    keys, _ = read_config_file(find_model(Path(path), key))
    source, target = (standard_code(keys[name] or "") for name in LANGUAGE_KEYS)
    return source, target


def _check(config: Config, sources: Sources, languages: Languages) -> None:
    named_sets = [part for name, parts in sources.valid.items() if name for part in parts]
    for selection in sources.selections:
        for found in selection.texts.languages:
            is_free = any(selection is part for part in named_sets)  # it may watch another pair
            if not (is_free or agree(found, languages)):
                raise _mismatch(_first_file(selection), found, languages)
    targets: dict[str | None, tuple[Selection, Languages]] = {}
    for selection in sources.train:
        for found in selection.texts.languages:
            earlier, theirs = targets.setdefault(selection.tag, (selection, found))
            if not agree((None, found[1]), theirs):
                raise UserError(
                    f"the training data has {described(theirs)} in {_first_file(earlier)}, and "
                    f"also {described(found)}, so the model cannot know which to write. Give each "
                    f"language its own entry in data.corpora, with a tag. {_UNLESS_MEANT}"
                )
    for teacher in config.distillation.teachers if config.distillation else []:
        if not agree(theirs := languages_of_model(teacher, "task.teacher"), languages):
            raise _mismatch(f"task.teacher: {teacher}", theirs, languages)


def _check_inherited_words(config: Config, languages: Languages) -> None:
    """A starting model's tag, glossary and prefix are in its own languages."""
    if not config.train.init_from:
        return
    folder = find_model(Path(config.train.init_from), "train.init_from")
    theirs = languages_of_model(config.train.init_from, "train.init_from")
    inherited = {
        "glossary": str(folder.absolute() / GLOSSARY),
        "prefix": read_config_file(folder)[0]["decode.prefix"],
    }
    tags = set(config.data.training_tags)
    has_other_tags = len(Vocabulary.load(folder)["source"].tags) > 1
    same_tags = tags == {read_config_file(folder)[0]["data.train.tag"]} != {None}
    if same_tags and has_other_tags and not same_written_language(theirs[1], languages[1]):
        raise UserError(
            f"train.init_from writes {theirs[1]} under the tag {tags.pop()}, but this data has "
            f"{languages[1]}. Set data.train.tag. {_UNLESS_MEANT}"
        )
    for name, value in inherited.items():
        if value and getattr(config.decode, name) == value and not agree(theirs, languages):
            raise UserError(
                f"the {name} of train.init_from is for {described(theirs)}, but the run is "
                f"{described(languages)}. Give another as decode.{name}, or set decode.{name}=null."
            )


def _first_file(selection: Selection) -> str:
    return str(selection.texts.files.paths[0])


def _mismatch(name: str, found: Languages, languages: Languages) -> UserError:
    return UserError(
        f"{name} is {described(found)}, but the run is {described(languages)}. Check the files and "
        f"their order, and {' and '.join(LANGUAGE_KEYS)}. {_UNLESS_MEANT}"
    )
