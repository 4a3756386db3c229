"""Turn the config.yaml of a run or model into a config, if the code that it names is trusted."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from seqtrain.components import import_object
from seqtrain.config.checks import check_config
from seqtrain.config.options import option_defaults
from seqtrain.config.plugins import named_code
from seqtrain.config.schema import Config
from seqtrain.config.tree import to_config, to_tree
from seqtrain.errors import UserError
from seqtrain.keys import Keys, outside
from seqtrain.store.config_file import Record, read_config_file, write_config_file
from seqtrain.store.files import damaged
from seqtrain.store.layout import CONFIG, GLOSSARY, WEIGHTS

_RESOLVED = (
    "batch.tokens",
    "optim.lr",
    "decode.max_",
    "decode.extra_length",
    "decode.too_long",
    "decode.split",
)
_SIZES = ("dim", "heads", "ffn_dim", "encoder_layers", "decoder_layers", "dropout")


@dataclass(frozen=True)
class Stored:
    config: Config
    record: Record = field(default_factory=Record)


def write_config(folder: Path, stored: Stored) -> None:
    write_config_file(folder, to_tree(stored.config), stored.record)


def without_training_code(keys: Keys) -> Keys:
    """A model is used without the optimizer, the schedule and the callbacks that have made it."""
    if keys.get("optim._target_") or keys.get("schedule._target_"):
        keys = outside(keys, "optim") | option_defaults("optim", "adamw") | {"optim.lr": 0.0}
        keys = outside(keys, "schedule") | option_defaults("schedule", "constant")
        keys["train.until_plateau"] = False
    return outside(keys, "train.callbacks")


def read_config(
    folder: Path,
    trust: bool | Collection[str] = False,
    edit: Callable[[Keys], Keys] = lambda keys: keys,
) -> Stored:
    """`trust` is true, or lists the code that the folder may name, once its keys are edited.

    Nothing is interpolated.
    """
    keys, record = read_config_file(folder)
    keys = edit(without_training_code(keys) if (folder / WEIGHTS).is_file() else keys)
    path = folder / CONFIG
    for name in named_code(keys):
        if trust is not True and name not in (trust or ()):
            raise UserError(
                f"{path} names the code {name}, which loading would run. If you trust this "
                "folder, add --trust (in Python, trust=True; in training, name that code again)."
            )
        import_object(name, str(path))  # a missing module is no damage to the file
    try:
        config = to_config(keys)
        check_config(config)
    except UserError as error:
        if code := named_code(keys):  # which is more likely to have changed than the file
            raise UserError(f"{path} does not go with the code of {code[0]}: {error}") from None
        raise damaged(path, error) from None
    sizes = {f"model.{name}" for name in _SIZES} if config.model.kind else set()
    for key in keys:
        if keys[key] == "auto" and (key.startswith(_RESOLVED) or key in sizes):
            raise damaged(path, f"it has no value for {key}")
    return Stored(config, record)


def require_resolved(config: Config) -> Config:
    """Only training chooses values, so `auto` means nothing to a trained model."""
    for name, value in config.decode.arguments().items():
        if value == "auto" and f"decode.{name}".startswith(_RESOLVED):
            raise UserError(f"decode.{name}=auto applies only to training. Give a value.")
    return config


def with_stored_glossary(config: Config, folder: Path) -> Config:
    """A run or model uses its own copy of the terms, wherever their file has gone."""
    if not (config.decode.glossary and (folder / GLOSSARY).is_file()):
        return config
    return replace(
        config, decode=replace(config.decode, glossary=str(folder.absolute() / GLOSSARY))
    )
