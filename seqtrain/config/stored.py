"""The config.yaml of a run or model folder."""

import platform
from collections.abc import Collection
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import yaml

from seqtrain.config.checks import check_config
from seqtrain.config.schema import PLUGGABLE, Config, Plugin
from seqtrain.config.tree import flatten, to_config, to_tree
from seqtrain.errors import UserError
from seqtrain.folders.run import CONFIG
from seqtrain.storage import FORMAT, damaged, without_format, write_text

_RESOLVED = ("model.dim", "model.heads", "model.ffn_dim", "model.dropout", "model.encoder_",
    "model.decoder_", "batch.tokens", "optim.lr", "decode.max_")  # fmt: skip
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
        "fingerprints": stored.fingerprints,
        "versions": _versions(),
    }
    write_text(folder / CONFIG, as_yaml({"format": FORMAT, **to_tree(stored.config), **record}))


def read_config(folder: Path, trust: bool | Collection[str | None] = False) -> Stored:
    """`trust` is true, or lists the classes that the folder may name. Nothing is interpolated."""
    path = folder / CONFIG
    try:
        tree = without_format(yaml.safe_load(path.read_text("utf-8")), path)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise damaged(path, error) from None
    try:
        chosen, fingerprints = list(tree.pop("chosen")), dict(tree.pop("fingerprints"))
        varies, _ = tree.pop("varies", None), tree.pop("versions")
        config = to_config(tree)
        check_config(config)
    except (UserError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged(path, error) from None
    for key, value in flatten(to_tree(config)).items():
        if value == "auto" and key.startswith(_RESOLVED) and not isinstance(config.model, Plugin):
            raise damaged(path, f"it has no value for {key}")
    if varies is None:  # such runs went by their dropout alone
        varies = getattr(config.model, "dropout", None) != 0
    for name in PLUGGABLE:
        plugin = getattr(config, name)
        if isinstance(plugin, Plugin) and trust is not True and plugin.target not in (trust or ()):
            raise UserError(
                f"{path} names the code {plugin.target}, which loading would run. If you trust "
                f"this folder, add --trust (in Python, trust=True; in training, {name}._target_)."
            )
    return Stored(config, chosen, fingerprints, bool(varies))
