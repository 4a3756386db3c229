"""Open what a command names: a run, a model folder, a published model, or several of them."""

from collections.abc import Sequence
from pathlib import Path

from seqtrain.inference.published import is_published, load_published
from seqtrain.run.loading import Loaded, ensemble_of, load_folder
from seqtrain.storage import Folder


def load_folders(folders: Sequence[Folder], trust: bool, model_keys: Sequence[str] = ()) -> Loaded:
    """Several folders make an ensemble, with the settings of the first.

    `model_keys` are overrides for any that is a Hugging Face model's name or folder.
    """
    members = [
        load_published(str(path), model_keys) if is_published(path) else load_folder(path, trust)
        for path in (Path(folder).expanduser() for folder in folders)
    ]
    return ensemble_of(members, folders)
