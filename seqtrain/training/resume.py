"""The config with which a run goes on: the stored one, with the changes that are permitted.

A run is often resumed by repeating its command, maybe after an upgrade has retuned a recipe. So a
key counts as changed only if the user has given it, and if it differs from the stored one. Such a
change is applied if it leaves the updates so far as they were, and is refused otherwise. Hardware
is no part of a run, so it is always taken from the new command.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from seqtrain.config.checks import check_config
from seqtrain.config.compose import Request
from seqtrain.config.stored import Stored
from seqtrain.config.tree import keys_of, to_config
from seqtrain.errors import UserError
from seqtrain.keys import Keys, matches, shown
from seqtrain.store.cache import sha256
from seqtrain.store.kinds import find_model
from seqtrain.store.layout import WEIGHTS
from seqtrain.store.run_folder import RunFolder
from seqtrain.training.named_files import FILES_OF_SPLIT, INPUTS, ORIGINS, SPLIT_FILES
from seqtrain.vocab.vocabulary import Vocabulary

LIMITS = ("train.max_updates", "train.max_epochs", "train.max_minutes")
UNTIL_PLATEAU = "train.until_plateau"
HARDWARE = ("parallel.*", "batch.micro_tokens", "batch.valid_tokens")
_CHOSEN_AGAIN = ("run.dir", *HARDWARE)
BOOKKEEPING = (
    "train.patience", "train.log_every", "train.valid_every", "train.save_every*",
    "train.keep_checkpoints", "run.*",
)  # fmt: skip
# Files may move: they are compared by content.
_MAY_CHANGE = (*LIMITS, *BOOKKEEPING, *INPUTS, "data.test.*", "data.allow")


def continued(stored: Stored, request: Request, folder: RunFolder) -> Stored:
    """Apply what the user has changed. What merely comes from defaults yields to the stored."""
    for section in ("corpora", "valid_sets"):
        ours, theirs = (set(getattr(c.data, section)) for c in (request.config, stored.config))
        if ours and ours != theirs:
            raise UserError(
                f"{folder.path} holds a run with data.{section} [{', '.join(sorted(theirs))}], "
                f"not [{', '.join(sorted(ours))}]. Choose {folder.elsewhere}."
            )
    before, wanted = keys_of(stored.config), keys_of(request.config)
    given = _given_keys(request, stored, before | wanted)
    asked = stored.record.as_asked(before)
    after = dict(before)
    for key in before | wanted:
        old = before.get(key)
        new = wanted.get(key)
        is_as_before = new in (old, asked.get(key))
        if not matches(key, _CHOSEN_AGAIN) and (key not in given or is_as_before):
            continue
        if not _may_change(key, old, new):
            raise UserError(
                f"{folder.path} holds a run with {key}={shown(old)}, not {shown(new)}. That would "
                f"change the training. Choose {folder.elsewhere}."
            )
        after[key] = new
    if any(after[key] and not before[key] for key in LIMITS):  # a limit of another kind
        after |= dict.fromkeys(set(LIMITS) - given)
    if after[UNTIL_PLATEAU] and any(after[key] != before[key] for key in LIMITS):
        if UNTIL_PLATEAU in given:
            raise UserError(
                f"{folder.path} has planned its annealing under another limit. To train up to "
                f"the new one, set {UNTIL_PLATEAU}=false."
            )
        after[UNTIL_PLATEAU] = False  # the run goes to the end that has been typed
    config = to_config(after)
    check_config(config)
    return replace(stored, config=config)


def _given_keys(request: Request, stored: Stored, keys: Keys) -> set[str]:
    """The user's own keys, with those that only make sense together with them."""
    if request.config.run.name != stored.config.run.name and "run.name" not in request.given:
        return set(keys)  # another recipe is the user's choice, with all that is in it
    given = set(request.given)
    for key in request.given:
        if matches(key, SPLIT_FILES):  # a table may take the place of aligned files
            split = key.partition(".files.")[0] if ".files." in key else key.rpartition(".")[0]
            given |= {
                k for k in keys if matches(k, tuple(f"{split}.{name}" for name in FILES_OF_SPLIT))
            }
    return given


def _may_change(key: str, old: Any, new: Any) -> bool:
    if key in ORIGINS:
        return bool(old and new) and _is_same_origin(key, Path(old), Path(new))
    if key == UNTIL_PLATEAU:
        return new is False
    if key == "decode.glossary":
        return bool(old and new)
    return matches(key, _CHOSEN_AGAIN) or (matches(key, _MAY_CHANGE) and new != "auto")


def _is_same_origin(key: str, old: Path, new: Path) -> bool:
    """Whether a new path names what the run began from, as after its project has moved."""
    if not old.exists():
        return True
    if key == "vocab.path":
        return Vocabulary.supplied(old).digests == Vocabulary.supplied(new).digests
    return sha256(find_model(old, key) / WEIGHTS) == sha256(find_model(new, key) / WEIGHTS)
