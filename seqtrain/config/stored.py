"""The config.yaml of a run or model folder."""

import platform
from collections.abc import Collection
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import yaml

from seqtrain.config.checks import check_config
from seqtrain.config.migration import migrate
from seqtrain.config.schema import Config
from seqtrain.config.tree import flatten, to_config, to_tree
from seqtrain.errors import UserError
from seqtrain.store.files import FORMAT, damaged, without_format, write_text
from seqtrain.store.run_folder import CONFIG

_CHOSEN_ONCE = ("model.", "batch.tokens", "optim.lr", "decode.max_")  # never stored as `auto`
_TEXTS = ("model.name", "model.decoder", "model.prompt", "model.separator")
_PACKAGES = (
    "seqtrain", "torch", "hydra-core", "omegaconf", "sentencepiece", "sacrebleu", "safetensors",
    "numpy", "tensorboard", "transformers",
)  # fmt: skip


@dataclass
class Stored:
    config: Config
    chosen: list[str] = field(default_factory=list)  # keys that were `auto`
    fingerprints: dict[str, str] = field(default_factory=dict)  # of the data, by key
    varies: bool = True  # whether subword sampling and audio speeds apply
    has_baseline: bool = False  # whether the starting model is validated too
    usual_length: int | None = None  # that 99% of the training sources stay within, in tokens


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
    record = {
        "chosen": stored.chosen,
        "varies": stored.varies,
        "has_baseline": stored.has_baseline,
        "usual_length": stored.usual_length,
        "fingerprints": stored.fingerprints,
        "versions": _versions(),
    }
    write_text(folder / CONFIG, as_yaml({"format": FORMAT, **to_tree(stored.config), **record}))


def read_config(folder: Path, trust: bool | Collection[str] = False) -> Stored:
    """`trust` is true, or lists the code that the folder may name. Nothing is interpolated."""
    stored = parse_config(folder)
    path, config = folder / CONFIG, stored.config
    for name in config.imports():
        if trust is not True and name not in (trust or ()):
            raise UserError(
                f"{path} names the code {name}, which loading would run. If you trust this "
                "folder, add --trust (in Python, trust=True; in training, name that code again)."
            )
    try:
        check_config(config)
    except UserError as error:
        raise damaged(path, error) from None
    return stored


def parse_config(folder: Path) -> Stored:
    """Read the values alone. Asking the config of a plug-in anything would import its code."""
    path = folder / CONFIG
    try:
        tree = without_format(yaml.safe_load(path.read_text("utf-8")), path)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise damaged(path, error) from None
    try:
        migrate(tree)
        chosen, fingerprints = list(tree.pop("chosen")), dict(tree.pop("fingerprints"))
        varies, _ = bool(tree.pop("varies")), tree.pop("versions")
        has_baseline = bool(tree.pop("has_baseline", False))
        usual_length = int(tree.pop("usual_length", None) or 0) or None
        config = to_config(tree)
    except (UserError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged(path, error) from None
    for key, value in flatten(to_tree(config)).items():
        is_users = key.startswith("model.") and "_target_" in tree["model"]
        if value == "auto" and key.startswith(_CHOSEN_ONCE) and key not in _TEXTS and not is_users:
            raise damaged(path, f"it has no value for {key}")
    return Stored(config, chosen, fingerprints, varies, has_baseline, usual_length)
