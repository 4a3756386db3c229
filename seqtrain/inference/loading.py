"""Open what a command names: a run, a model folder, a published model, or several of them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from seqtrain.config.checks import TAUGHT_BY
from seqtrain.config.compose import override
from seqtrain.config.overrides import split_override
from seqtrain.config.schema import Config
from seqtrain.config.stored import require_resolved
from seqtrain.data.config import DataConfig, Split
from seqtrain.data.formats.delimited import DELIMITERS
from seqtrain.inference.files import GivenFiles
from seqtrain.inference.hub_models import MODEL_KEYS, is_hub_model, load_hub_model
from seqtrain.inference.runner import Runner
from seqtrain.progress import log
from seqtrain.store.files import Folder
from seqtrain.training.code import changed_code
from seqtrain.training.loading import Loaded, ensemble_of, load_folder


def _load(folder: Folder, trust: bool, model_keys: Sequence[str] = ()) -> Loaded:
    """`model_keys` are overrides, if it is a Hugging Face model's name or folder."""
    path = Path(folder).expanduser()
    loaded = (
        load_hub_model(str(path), model_keys) if is_hub_model(path) else load_folder(path, trust)
    )
    for name in changed_code(loaded.record.code, loaded.config):
        log.warning("the code of %s has changed since %s was trained", name, folder)
    return loaded


def load_folders(folders: Sequence[Folder], trust: bool) -> Loaded:
    """Several folders make an ensemble."""
    return ensemble_of([_load(folder, trust) for folder in folders], folders)


def load_systems(
    systems: Sequence[Sequence[Path]], arguments: Sequence[str], given: GivenFiles, trust: bool
) -> list[Loaded]:
    """Load a command's model or ensemble, and any rival. Each gets the keys that apply to it."""
    by_key = {split_override(argument)[0]: argument for argument in arguments}
    # The `model.*` keys say how to use a hub model, which has no config of ours.
    for_model = [by_key.pop(key) for key in list(by_key) if key.startswith(MODEL_KEYS)]
    loaded = [[_load(folder, trust, for_model) for folder in folders] for folders in systems]
    firsts = [members[0].config for members in loaded]
    ready = []
    for folders, members, first in zip(systems, loaded, firsts, strict=True):
        own = [
            argument
            for key, argument in by_key.items()
            if _applies(key, first) or not any(_applies(key, other) for other in firsts)
        ]
        ready.append(ensemble_of([_for_command(m, own, given) for m in members], folders))
    return ready


def open_runner(loaded: Loaded) -> Runner:
    return Runner(loaded, loaded.on_devices())


def _applies(key: str, config: Config) -> bool:
    if key == "decode.tag":
        return any(config.data.training_tags)
    steps = (step for step in TAUGHT_BY if key.startswith(f"decode.{step}"))
    return all(getattr(config.augment, TAUGHT_BY[step]) for step in steps)


def _for_command(loaded: Loaded, arguments: Sequence[str], given: GivenFiles) -> Loaded:
    data = for_other_files(loaded) if given else loaded.config.data
    if table := given.table_for(loaded.config.fields("predict").inputs):
        data = replace(data, test=Split(path=str(table)))  # so that the keys for tables apply
    config = override(replace(loaded.config, data=data), arguments).config
    if config.decode.tag not in (None, *config.data.training_tags):  # one of an earlier training
        config = replace(config, data=replace(config.data, target_language=None))
    return replace(loaded, config=require_resolved(config))


def for_other_files(loaded: Loaded) -> DataConfig:
    """What was said of the training files holds for others only where it can lose nothing."""
    data = loaded.config.data
    is_found_anyway = data.format().delimiter in tuple(DELIMITERS)
    return replace(
        data,
        header=(loaded.record.header or []) if data.header else None,
        delimiter=None if is_found_anyway else data.delimiter,
        audio_dir=None,
        allow=[],
    )
