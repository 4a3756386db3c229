"""The config.yaml of a run or model folder, and what a resumed run may change in it."""

import fnmatch
import math
import platform
from collections.abc import Collection
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import yaml

from seqtrain.config.schema import PLUGGABLE, Config, Plugin
from seqtrain.config.tree import flatten, put, shown, to_config, to_tree
from seqtrain.errors import UserError
from seqtrain.run_folder import CONFIG, WEIGHTS
from seqtrain.storage import FORMAT, damaged, without_format, write_text

_PACKAGES = (
    "seqtrain", "torch", "hydra-core", "omegaconf", "sentencepiece", "sacrebleu", "safetensors",
    "numpy", "tensorboard", "transformers",
)  # fmt: skip
# Files may move, because they are compared by content.
_FREE = (
    "run.*", "parallel.*", "batch.micro_tokens", "batch.valid_tokens", "train.log_every",
    "train.valid_every", "train.save_every*", "train.keep_checkpoints", "data.test.*",
    "data.train.source", "data.train.target", "data.train.path", "data.valid.source",
    "data.valid.target", "data.valid.path", "data.*.*.source", "data.*.*.target", "data.*.*.path",
    "data.*.files.*",
)  # fmt: skip
_LIMITS = ("train.max_updates", "train.max_epochs", "train.max_minutes", "train.patience")


@dataclass
class Stored:
    config: Config
    chosen: list[str] = field(default_factory=list)  # keys that were `auto`
    fingerprints: dict[str, str] = field(default_factory=dict)  # of the data, by key


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            versions[package] = "not installed"
    return versions


def as_yaml(content: object) -> str:
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)


def write_config(folder: Path, stored: Stored) -> None:
    record = {"chosen": stored.chosen, "fingerprints": stored.fingerprints, "versions": _versions()}
    write_text(folder / CONFIG, as_yaml({"format": FORMAT, **to_tree(stored.config), **record}))


def read_config(folder: Path, trust: bool | Collection[str | None] = False) -> Stored:
    """`trust` is true, or lists the classes that the folder may name. Nothing is interpolated."""
    path = folder / CONFIG
    try:
        tree = without_format(yaml.safe_load(path.read_text("utf-8")), path)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise damaged(path, error) from None
    try:
        chosen, fingerprints, _ = (
            tree.pop(name) for name in ("chosen", "fingerprints", "versions")
        )
        config = to_config(tree)
    except (UserError, KeyError) as error:
        raise damaged(path, error) from None
    for name in PLUGGABLE:
        plugin = getattr(config, name)
        if isinstance(plugin, Plugin) and trust is not True and plugin.target not in (trust or ()):
            raise UserError(
                f"{path} names the code {plugin.target}, which loading would run. If you trust "
                f"this folder, add --trust (in Python, trust=True; in training, {name}._target_)."
            )
    return Stored(config, chosen, fingerprints)


def find_model(path: Path, key: str = "") -> Path:
    """The model folder of a run, or `path` itself if it is one."""
    folder = path / "model" if (path / "model").is_dir() else path
    prefix = f"{key}: " if key else ""
    if not (folder / CONFIG).is_file() and not (folder / WEIGHTS).is_file():
        raise UserError(f"{prefix}{path} is not a run or model folder: it has no {CONFIG}.")
    if not (folder / WEIGHTS).is_file() and folder != path:
        raise UserError(
            f"{prefix}{folder / WEIGHTS} is missing. A run has it from its first validation on."
        )
    return folder


def continued(stored: Stored, wanted: Config, folder: Path) -> Stored:
    """The config with which a run goes on, if `wanted` asks for the same training."""
    before, after, tree = flatten(to_tree(stored.config)), flatten(to_tree(wanted)), to_tree(wanted)
    for key in {**before, **after}:
        old, new = before.get(key), after.get(key)
        if new == "auto" and key in stored.chosen:
            put(tree, key, old)
        elif old == new or any(fnmatch.fnmatch(key, pattern) for pattern in _FREE):
            continue
        elif key not in _LIMITS or new == "auto" or (new or math.inf) < (old or math.inf):
            allowed = (
                "A limit can only grow" if key in _LIMITS else "That would change the training"
            )
            raise UserError(
                f"{folder} holds a run with {key}={shown(old)}, not {shown(new)}. {allowed}: "
                "choose another run.dir, with train.init_from to start from this model."
            )
    return Stored(to_config(tree), stored.chosen, stored.fingerprints)
