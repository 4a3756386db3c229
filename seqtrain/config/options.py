"""The files of the config groups: the defaults that they hold, and what choosing one does.

Hydra puts a group's option before the recipe, so a recipe's keys would silently overrule an option
that is typed after it. So the keys that make up a choice are laid on top once more. They are all
that a file sets, unless it holds a section's defaults: then they are those that `_wins_` lists.
"""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from seqtrain.config.schema import KINDS
from seqtrain.errors import UserError, suggestion
from seqtrain.keys import Keys, flatten, nest, outside
from seqtrain.resources import CONF

WINS = "_wins_"


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        body = OmegaConf.to_container(OmegaConf.load(path))
    except (yaml.YAMLError, OmegaConfBaseException, OSError, UnicodeError) as error:
        raise not_yaml(error, path) from None
    if not isinstance(body, dict):
        raise UserError(f"{path}: a config is a mapping of keys to values.")
    return {str(name): value for name, value in body.items()}


def not_yaml(error: Exception, path: object) -> UserError:
    mark = getattr(error, "problem_mark", None)
    place = f"{path}, line {mark.line + 1}" if mark else str(path)
    cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
    return UserError(f"{place}: not valid YAML ({cause}).")


@functools.cache
def _shipped(name: str) -> dict[str, Any]:
    return read_yaml(CONF / f"{name}.yaml")


DEFAULT_OPTIONS: dict[str, str] = {
    group: option
    for entry in _shipped("config")["defaults"]
    for group, option in (entry.items() if isinstance(entry, dict) else ())
    if "hydra" not in group
}


def _files(group: str, option: str, folders: Sequence[Path]) -> list[tuple[dict[str, Any], bool]]:
    """The content of an option after that of those it extends, and whether each is the user's."""
    paths = [folder / group / f"{option}.yaml" for folder in (CONF, *folders)]
    path = next(filter(Path.is_file, paths), None)
    if path is None:
        known = sorted(file.stem for place in paths for file in place.parent.glob("*.yaml"))
        raise UserError(f"unknown option {group}={option}. {suggestion(option, known)}")
    is_users = path != paths[0]
    body = read_yaml(path) if is_users else dict(_shipped(f"{group}/{option}"))
    listed = (name for name in body.pop("defaults", []) if isinstance(name, str))
    parents = [name.partition("@")[0].rpartition("/")[2] for name in listed if name != "_self_"]
    earlier = [file for name in parents for file in _files(group, name, folders)]
    if is_users:
        body = nest(packaged(body, path, group)).get(group, {})
    return [*earlier, (body, is_users)]


def packaged(body: dict[str, Any], path: Path, group: str) -> Keys:
    """The full keys of a file, which lie in its group unless its header names another package."""
    header = re.search(r"# @package (\S+)", path.read_text("utf-8"))
    package = header[1].replace("_group_", group) if header else group
    return flatten(body, f"{package.replace('/', '.')}.".removeprefix("_global_").lstrip("."))


def option_defaults(group: str, option: str) -> Keys:
    keys: Keys = {}
    for body, _ in _files(group, option, ()):
        keys |= flatten(body, f"{group}.")
    keys.pop(f"{group}.{WINS}", None)
    return keys


def with_defaults(keys: Keys) -> Keys:
    """Add what the keys lack. A plug-in has defaults of its own."""
    defaults = flatten(_shipped("config"))
    del defaults["defaults"]
    for group, option in DEFAULT_OPTIONS.items():
        if f"{group}._target_" not in keys:
            defaults |= option_defaults(group, keys.get(f"{group}.kind", option))
    return outside(defaults, "hydra") | keys


def choice(group: str, option: str, folders: Sequence[Path] = ()) -> Keys:
    """The keys that make up the choice of an option."""
    keys: Keys = {}
    for body, is_users in _files(group, option, folders):
        if not is_users and ("kind" in body or WINS in body):
            names = ["kind", *body.get(WINS, [])]
            keys = flatten({name: body[name] for name in names if name in body}, f"{group}.")
        else:
            keys |= flatten(body, f"{group}.")
    return keys


def choose(keys: Keys, group: str, chosen: Keys) -> Keys:
    """Lay a choice over the keys. Those that belong to other kinds alone are left out."""
    if kind := chosen.get(f"{group}.kind"):
        if kind not in KINDS[group]:
            raise UserError(f"unknown {group}.kind {kind}. {suggestion(kind, KINDS[group])}")
        if f"{group}._target_" in keys:
            keys = outside(keys, group)
        of_any_kind = {name for schema in KINDS[group].values() for name in schema.names()}
        lacking = {f"{group}.{name}" for name in of_any_kind - set(KINDS[group][kind].names())}
        keys = {key: value for key, value in keys.items() if key not in lacking}
    return keys | chosen
