"""The config with which a run goes on: the stored one, with the changes that are permitted."""

import fnmatch
import glob
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from seqtrain.config.checks import check_config
from seqtrain.config.compose import Request
from seqtrain.config.stored import Stored
from seqtrain.config.tree import Tree, flatten, put, shown, to_config, to_tree
from seqtrain.errors import UserError
from seqtrain.store.cache import sha256
from seqtrain.store.kinds import find_model
from seqtrain.store.run_folder import WEIGHTS, RunFolder
from seqtrain.vocab.vocabulary import Vocabulary

LIMITS = ("train.max_updates", "train.max_epochs", "train.max_minutes")
_CHOSEN_AGAIN = ("run.dir", "parallel.*", "batch.micro_tokens", "batch.valid_tokens")
_SPLITS = ("data.train", "data.valid", "data.test", "data.corpora.*", "data.valid_sets.*")
_FILES = ("source", "target", "path", "files.*")
_FILE_KEYS = tuple(f"{split}.{name}" for split in _SPLITS for name in _FILES)
_TEACHER_KEYS = ("task.teacher", "task.source_only")
_ORIGINS = ("vocab.path", "train.init_from")
_AUDIO_DIR = "data.audio_dir"
_MAY_CHANGE = (
    *LIMITS, "train.patience", "train.log_every", "train.valid_every", "train.save_every*",
    "train.keep_checkpoints", "run.*", "data.test.*",
    *_FILE_KEYS, *_TEACHER_KEYS, _AUDIO_DIR,  # files may move: they are compared by content
)  # fmt: skip


def _matches(key: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatchcase(key, pattern) for pattern in patterns)


def continued(stored: Stored, request: Request, folder: RunFolder) -> Stored:
    """Apply what the user has changed. What merely comes from defaults yields to the stored."""
    tree = to_tree(stored.config)
    before, wanted = flatten(tree), flatten(to_tree(request.config))
    given = _given_keys(request, stored, {**before, **wanted})
    for section in ("corpora", "valid_sets"):
        ours, theirs = (set(getattr(c.data, section)) for c in (request.config, stored.config))
        if ours and ours != theirs:
            raise UserError(
                f"{folder.path} holds a run with data.{section} [{', '.join(sorted(theirs))}], "
                f"not [{', '.join(sorted(ours))}]. {folder.advice_to_start_anew}"
            )
    for key in {**before, **wanted}:
        old, new = before.get(key), wanted.get(key)
        if _matches(key, _CHOSEN_AGAIN):
            put(tree, key, new)
        elif key not in given or old == new or (new == "auto" and key in stored.chosen):
            continue
        elif _may_change(key, old, new):
            put(tree, key, new)
        else:
            raise UserError(
                f"{folder.path} holds a run with {key}={shown(old)}, not {shown(new)}. That would "
                f"change the training. {folder.advice_to_start_anew}"
            )
    _replace_limits(tree, before, given)
    config = to_config(tree)
    check_config(config)
    return replace(stored, config=config)


def _given_keys(request: Request, stored: Stored, keys: Tree) -> set[str]:
    """The user's own keys, with those that only make sense together with them."""
    if request.config.run.name != stored.config.run.name and "run.name" not in request.given:
        return set(keys)  # another recipe is the user's choice, with all that is in it
    given = set(request.given)
    for key in request.given:
        if _matches(key, _FILE_KEYS):  # a table may take the place of aligned files
            split = key.partition(".files.")[0] if ".files." in key else key.rpartition(".")[0]
            given |= {k for k in keys if _matches(k, tuple(f"{split}.{name}" for name in _FILES))}
    return given


def _may_change(key: str, old: Any, new: Any) -> bool:
    if key in _ORIGINS:
        return bool(old and new) and _is_same_origin(key, Path(old), Path(new))
    return _matches(key, _MAY_CHANGE) and not (key in LIMITS and new == "auto")


def _is_same_origin(key: str, old: Path, new: Path) -> bool:
    """Whether a new path names what the run began from, as after its project has moved."""
    if not old.exists():
        return True
    if key == "vocab.path":
        return Vocabulary.supplied(old).digests == Vocabulary.supplied(new).digests
    return sha256(find_model(old, key) / WEIGHTS) == sha256(find_model(new, key) / WEIGHTS)


def _replace_limits(tree: Tree, before: Tree, given: set[str]) -> None:
    """A limit of a kind that the run did not have takes the place of those that it had."""
    after = flatten(tree)
    if any(after[key] and not before[key] for key in LIMITS):
        for key in set(LIMITS) - given:
            put(tree, key, None)


def relocated(stored: Stored, folder: RunFolder) -> Stored:
    """Look for missing files where they would be if they had moved along with the run."""
    origin = stored.config.run.dir
    if origin is None or origin == str(folder.path):
        return stored

    def found(path: str) -> str:
        moved = os.path.normpath(folder.path / os.path.relpath(path, origin))
        return moved if not _is_there(path) and _is_there(moved) else path

    tree = to_tree(stored.config)
    for key, value in flatten(tree).items():
        if value and _matches(key, (*_FILE_KEYS, *_TEACHER_KEYS, *_ORIGINS, _AUDIO_DIR)):
            put(tree, key, found(value) if isinstance(value, str) else list(map(found, value)))
    return replace(stored, config=to_config(tree))


def _is_there(pattern: str) -> bool:
    return os.path.exists(pattern) or bool(glob.glob(pattern, recursive=True))
