"""Open what a command names: a run, a model folder, a published model, or several of them."""

from collections.abc import Sequence
from pathlib import Path

from seqtrain.inference.hub_models import is_hub_model, load_hub_model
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
