"""Open what a command names: a run, a model folder, a published model, or several of them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from seqtrain.config.compose import override
from seqtrain.config.overrides import split_override
from seqtrain.data.config import Split
from seqtrain.inference.files import GivenFiles
from seqtrain.inference.hub_models import MODEL_KEYS, is_hub_model, load_hub_model
from seqtrain.inference.runner import Runner
from seqtrain.store.files import Folder
from seqtrain.training.loading import Loaded, ensemble_of, load_folder


def load_folders(folders: Sequence[Folder], trust: bool, model_keys: Sequence[str] = ()) -> Loaded:
    """Several folders make an ensemble, with the settings of the first.

    `model_keys` are overrides for any that is a Hugging Face model's name or folder.
    """
    members = [
        load_hub_model(str(path), model_keys) if is_hub_model(path) else load_folder(path, trust)
        for path in (Path(folder).expanduser() for folder in folders)
    ]
    return ensemble_of(members, folders)


def open_runner(
    folders: Sequence[Path], arguments: Sequence[str], given: GivenFiles, trust: bool
) -> Runner:
    """Load the models of a command, with its keys, for the files that it is given."""
    by_key = {split_override(argument)[0]: argument for argument in arguments}
    # The `model.*` keys say how to use a hub model, which has no config of ours.
    for_model = [by_key.pop(key) for key in MODEL_KEYS if key in by_key]
    loaded = load_folders(folders, trust, for_model)
    data = loaded.config.data
    if table := given.table_for(loaded.config.fields("predict").inputs):
        data = replace(data, test=Split(path=str(table)))  # so that the keys for tables apply
    if given:
        data = replace(data, audio_dir=None)  # that of training says nothing about other files
    config = override(replace(loaded.config, data=data), list(by_key.values())).config
    loaded = replace(loaded, config=config)
    return Runner(loaded, loaded.on_devices())
