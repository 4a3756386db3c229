"""Turn what Hydra has composed into one checked config."""

import json
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from seqtrain.config.checks import check_config, check_typed
from seqtrain.config.inheritance import inherit_from_start, inherit_from_teacher
from seqtrain.config.layers import lay_over
from seqtrain.config.loader import PRIMARY, Loader, hydra_in_use
from seqtrain.config.overrides import in_grammar, parse, split_override, unescaped
from seqtrain.config.recipes import GROUPS
from seqtrain.config.schema import Config
from seqtrain.config.tree import Tree, flatten, put, to_config, to_tree
from seqtrain.errors import UserError


@dataclass(frozen=True)
class Request:
    """A config, and what in it is the user's own word."""

    config: Config
    given: frozenset[str] = frozenset()  # keys that were typed, or stand in the user's recipes
    warnings: tuple[str, ...] = ()  # about options that have no effect


def compose(arguments: Sequence[str]) -> Request:
    """Compose one run from the shipped configs and the arguments of a command."""
    with hydra_in_use():
        loader = Loader()
        overrides = loader.translated(arguments, PRIMARY, RunMode.RUN)
        return single_request(loader.load_configuration(PRIMARY, overrides, RunMode.RUN))


def single_request(loaded: DictConfig) -> Request:
    """The request of a run that is no part of a sweep."""
    for name in ("launcher", "sweeper"):
        if (choice := loaded.hydra.runtime.choices.get(f"hydra/{name}")) != "basic":
            raise UserError(f"hydra/{name}={choice} only applies to sweeps. Add --multirun.")
    with as_current(loaded):
        request = request_of(loaded, loaded.hydra)
        if loaded.hydra.run.dir and not request.config.run.dir:
            request.config.run.dir = str(Path(loaded.hydra.run.dir).expanduser().absolute())
    return request


@contextmanager
def as_current(loaded: DictConfig) -> Iterator[None]:
    """Let `${hydra:...}` refer to this config. The caller may be a Hydra application itself."""
    current: Any = HydraConfig.instance()
    before = current.cfg
    current.cfg = OmegaConf.create({"hydra": loaded.hydra})
    current.cfg.hydra._set_parent(loaded)
    try:
        yield
    finally:
        current.cfg = before


def request_of(job: DictConfig, hydra: Any) -> Request:
    """`hydra` is Hydra's own part of the config, with the loader's account of the layers."""
    account = hydra.runtime.seqtrain
    if not account.has_recipe and hydra.job.config_name == PRIMARY:
        raise UserError(
            "name one recipe, such as +recipe=translation for your own files. seqtrain --help "
            "lists them."
        )
    tree: Tree = {}
    for name in job.keys() - {"hydra"}:
        section = job[name]
        section = (
            OmegaConf.to_container(section, resolve=True)
            if OmegaConf.is_config(section)
            else section
        )
        for key, value in flatten({str(name): section}).items():
            put(tree, unescaped(key), value)
    values = flatten(tree)
    unresolved: Any = OmegaConf.to_container(account.options)
    options = {option: json.loads(keys) for option, keys in unresolved}
    typed = {key: values.get(key) for key in account.typed} | _kinds(options)
    _count_in_tokens(tree, typed)
    with chdir(hydra.runtime.cwd):  # where relative paths start, whatever hydra.job.chdir says
        config = to_config(tree)
        if config.train.init_from:
            inherit_from_start(tree, config, typed)
        if config.task.teachers:
            groups = [option.partition("=")[0] for option in options]
            inherit_from_teacher(tree, config, [*account.given, *typed, *groups])
        config = _checked(tree, typed)
    warnings = (*account.warnings, *_idle_options(config, options, typed))
    return Request(config, frozenset([*account.given, *typed]), warnings)


def override(config: Config, arguments: Sequence[str]) -> Request:
    """Change a config that is already complete, such as a stored one."""
    tree, options = to_tree(config), {}
    typed: Tree = {}
    with hydra_in_use():
        for key, text in map(split_override, arguments):
            if key.startswith(("hydra.", "hydra/")):
                raise UserError(f"{key}: Hydra's settings apply only to a command with a recipe.")
            if (group := key.removesuffix(".kind")) in GROUPS:
                options[f"{group}={text}"] = flatten(Loader().option(group, text))
            else:
                typed |= flatten({key: parse(f"key={in_grammar(key, text)}").value()})
    for values in (*options.values(), typed):
        lay_over(tree, values)
    _count_in_tokens(tree, typed)
    given = {*typed, *(key for values in options.values() for key in values)}
    return Request(_checked(tree, typed | _kinds(options)), frozenset(given))


def _kinds(options: dict[str, Tree]) -> Tree:
    """Typing an option counts as typing its kind."""
    return {k: v for values in options.values() for k, v in values.items() if k.endswith(".kind")}


def _count_in_tokens(tree: Tree, typed: Tree) -> None:
    if "batch.tokens" in typed and "batch.sentences" not in typed:
        tree["batch"]["sentences"] = typed["batch.sentences"] = None  # or a recipe's would win


def _idle_options(config: Config, options: dict[str, Tree], typed: Tree) -> Iterator[str]:
    final = flatten(to_tree(config))
    for option, values in options.items():
        overruled = any(final.get(k) != v for k, v in values.items() if k not in typed)
        if overruled and config.train.init_from and option.startswith(("model=", "vocab=")):
            yield f"{option} has no effect beside train.init_from, whose model is used as it is."
        if values.get("data.dataset") and config.data.ignores_dataset(config):
            yield f"{option} has no effect beside your own training files."


def with_values(config: Config, values: dict[str, Any]) -> Config:
    tree = to_tree(config)
    lay_over(tree, values)
    return _checked(tree, values)


def _checked(tree: Tree, typed: Tree) -> Config:
    config = to_config(tree)
    check_config(config)
    check_typed(config, typed)
    return config
