"""The keys of a config that name files, and where those files are now."""

import glob
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from seqtrain.config.stored import Stored
from seqtrain.config.tree import keys_of, to_config
from seqtrain.data.files import expand
from seqtrain.errors import UserError
from seqtrain.keys import Keys, matches
from seqtrain.store.run_folder import RunFolder

_SPLITS = ("data.train", "data.valid", "data.test", "data.corpora.*", "data.valid_sets.*")
FILES_OF_SPLIT = ("source", "target", "path", "files.*")
SPLIT_FILES = tuple(f"{split}.{name}" for split in _SPLITS for name in FILES_OF_SPLIT)
_READ_FILES = (*SPLIT_FILES, "data.monolingual", "task.source_only", "decode.glossary")
INPUTS = (*_READ_FILES, "task.teacher", "data.audio_dir")
ORIGINS = ("vocab.path", "train.init_from")


def relocated(stored: Stored, folder: RunFolder) -> Stored:
    """Look for missing files where they would be if they had moved along with the run."""
    origin = stored.config.run.dir
    if origin is None or origin == str(folder.path):
        return stored

    def found(path: str) -> str:
        moved = os.path.normpath(folder.path / os.path.relpath(path, origin))
        return moved if not _is_there(path) and _is_there(moved) else path

    keys = keys_of(stored.config)
    for key, value in keys.items():
        if value and matches(key, (*INPUTS, *ORIGINS)):
            keys[key] = found(value) if isinstance(value, str) else list(map(found, value))
    return replace(stored, config=to_config(keys))


def named_files(keys: Keys) -> list[Path]:
    """The data and the glossary of a run, as far as they are still there."""
    files: list[Path] = []
    for key, patterns in keys.items():
        if patterns and matches(key, _READ_FILES):
            with suppress(UserError):
                files += expand(patterns, key)
    return files


def _is_there(pattern: str) -> bool:
    return os.path.exists(pattern) or bool(glob.glob(pattern, recursive=True))
