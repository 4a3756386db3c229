"""The config.yaml of a run or model, as plain values. Reading it runs no code that it names."""

import platform
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import yaml

from seqtrain.keys import Keys, flatten, inside
from seqtrain.store.cache import digest
from seqtrain.store.files import FORMAT, damaged, read_versioned, write_text
from seqtrain.store.layout import CONFIG
from seqtrain.store.migration import complete_format_2, config_from_format_1

_PACKAGES = (
    "seqtrain", "torch", "hydra-core", "omegaconf", "sentencepiece", "sacrebleu", "safetensors",
    "numpy", "tensorboard", "transformers",
)  # fmt: skip


@dataclass(frozen=True)
class Record:
    """What the file holds beside the config."""

    chosen: list[str] = field(default_factory=list)  # keys that were `auto`
    fingerprints: dict[str, str] = field(default_factory=dict)  # of the data, by key
    usual_length: int | None = None  # that 99% of the training sources stay within, in tokens
    code: dict[str, str] = field(default_factory=dict)  # fingerprints, by import path
    header: list[str] | None = None  # of the training table
    overruled: Keys = field(default_factory=dict)  # what was asked for, where it had no effect

    def as_asked(self, keys: Keys) -> Keys:
        """The keys as the run's command gave them."""
        return keys | dict.fromkeys(self.chosen, "auto") | self.overruled

    def test_data(self, keys: Keys) -> str | None:
        """A name for all that a test score depends on, beside the model."""
        content = self.fingerprints.get("data.test")
        columns = inside(keys, "data.test.columns").items()
        return content and digest(
            [content, keys["data.test.limit"], keys["data.test.tag"], *columns]
        )


def as_yaml(content: object) -> str:
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)


def write_config_file(folder: Path, tree: dict[str, Any], record: Record) -> None:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    content = {"format": FORMAT, **tree, **asdict(record), "versions": versions}
    write_text(folder / CONFIG, as_yaml(content))


def read_config_file(folder: Path) -> tuple[Keys, Record]:
    format, tree = read_versioned(folder / CONFIG, yaml.safe_load)
    try:
        if format == 1:
            config_from_format_1(tree, folder)
        complete_format_2(tree)
        del tree["versions"]
        usual_length = int(tree.pop("usual_length") or 0) or None
        record = Record(
            list(tree.pop("chosen")),
            dict(tree.pop("fingerprints")),
            usual_length,
            dict(tree.pop("code")),
            tree.pop("header"),
            dict(tree.pop("overruled")),
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged(folder / CONFIG, error) from None
    return flatten(tree), record
