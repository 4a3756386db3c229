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
from seqtrain.config.layers import lay_over
from seqtrain.config.loader import PRIMARY, Loader, hydra_in_use
from seqtrain.config.overrides import in_grammar, parse, split_override, unescaped
from seqtrain.config.recipes import GROUPS
from seqtrain.config.schema import Config
from seqtrain.config.stored import read_config
from seqtrain.config.tree import Tree, flatten, put, to_config, to_tree
from seqtrain.errors import UserError
from seqtrain.folders.kinds import Kind, find_model, kind_of

# What a fine-tuning run decides for itself. The rest of these sections comes with the model.
_OWN_KEYS = (
    "model.dropout",
    "vocab.path",
    "vocab.extend",
    "vocab.max_unknown_rate",
    "vocab.sampling",
)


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
            _inherit(tree, _origin(config), typed, set(config.imports()))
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


def _origin(config: Config) -> Path:
    """Where the model's shape comes from. A run that has begun no longer needs its parent."""
    if config.run.dir and kind_of(Path(config.run.dir)) in (Kind.UNDER_WAY, Kind.FINISHED):
        return Path(config.run.dir)
    return find_model(Path(str(config.train.init_from)), "train.init_from")


def with_values(config: Config, values: dict[str, Any]) -> Config:
    tree = to_tree(config)
    lay_over(tree, values)
    return _checked(tree, values)


def _checked(tree: Tree, typed: Tree) -> Config:
    config = to_config(tree)
    check_config(config)
    check_typed(config, typed)
    return config


def _inherit(tree: Tree, origin: Path, typed: Tree, trusted: set[str]) -> None:
    """Take the shape of the model and the kind of its vocabulary from `train.init_from`."""
    parent = to_tree(read_config(origin, trust=trusted).config)
    mine = flatten(tree)
    for section in ("model", "vocab"):
        inherited = {k: v for k, v in parent[section].items() if f"{section}.{k}" not in _OWN_KEYS}
        for name, value in inherited.items():
            if typed.get(key := f"{section}.{name}", value) != value:
                raise UserError(
                    f"{key}={typed[key]} differs from the {value} of train.init_from, whose "
                    f"{section} is used as it is. Remove {key}."
                )
        own = {k: mine.get(f"{section}.{k}") for k in parent[section] if k not in inherited}
        if own.get("dropout", 0) in (None, "auto"):
            own["dropout"] = parent[section]["dropout"]
        tree[section] = inherited | {
            name: value for name, value in own.items() if value is not None
        }
