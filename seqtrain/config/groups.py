"""Hydra's config groups in conf/: the default options, and switching to another."""

import copy
import functools
from dataclasses import fields
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

from seqtrain.config.plugin import Plugin
from seqtrain.config.tree import Tree, flatten, section_type
from seqtrain.errors import UserError, suggestion
from seqtrain.resources import CONF

GROUPS = sorted(path.name for path in CONF.iterdir() if path.is_dir())


def options(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


@functools.cache
def _composed(name: str) -> Any:
    shared = GlobalHydra.instance()
    outer, shared.hydra = shared.hydra, None  # the caller may be a Hydra application itself
    try:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            return OmegaConf.to_container(compose(name))
    finally:
        GlobalHydra.instance().hydra = outer


def defaults() -> Tree:
    return dict(copy.deepcopy(_composed("config")))


def choose(tree: Tree, group: str, option: str) -> Tree:
    """What the option sets wins, and is returned. Other keys that it lacks are discarded."""
    if group not in GROUPS:
        raise UserError(f"unknown group {group}. {suggestion(group, GROUPS)}")
    if option not in options(group):
        raise UserError(f"unknown option {group}={option}. {suggestion(option, options(group))}")
    values = copy.deepcopy(_composed(f"{group}/{option}")[group])
    before = tree.get(group, {})
    known = {field.name for field in fields(section_type(group, values))}
    if section_type(group, before) is Plugin:
        before = {}
    tree[group] = {name: value for name, value in before.items() if name in known} | values
    return flatten({group: values})
