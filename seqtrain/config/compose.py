"""Layer the defaults, a recipe and the user's overrides into one checked config."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from seqtrain.config import groups
from seqtrain.config.checks import check_config, check_typed
from seqtrain.config.overrides import parse_value, split_override, unquoted
from seqtrain.config.recipes import apply_recipe, find_recipe, set_values
from seqtrain.config.schema import Config
from seqtrain.config.stored import read_config
from seqtrain.config.tree import Tree, flatten, hint_of, to_config, to_tree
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
    pairs = [split_override(argument) for argument in arguments]
    recipes = [find_recipe(unquoted(text)) for key, text in pairs if key == "recipe"]
    if len(recipes) != 1:
        raise UserError(
            "name one recipe, such as +recipe=translation for your own files. seqtrain --help "
            "lists them."
        )
    tree = groups.defaults()
    given = apply_recipe(tree, recipes[0])
    tree["run"] = {"name": recipes[0].stem, **tree.get("run", {})}
    typed, options = _apply(tree, [(key, text) for key, text in pairs if key != "recipe"])
    tree = _interpolated(tree)
    config = to_config(tree)
    if config.train.init_from:
        _inherit(tree, _origin(config), typed, set(config.imports()))
    config = _checked(tree, typed)
    given |= {*typed, *(key for values in options.values() for key in values)}
    return Request(config, frozenset(given), tuple(_idle_options(config, options, typed)))


def override(config: Config, arguments: Sequence[str]) -> Request:
    """Change a config that is already complete, such as a stored one."""
    tree = to_tree(config)
    typed, options = _apply(tree, [split_override(argument) for argument in arguments])
    given = {*typed, *(key for values in options.values() for key in values)}
    return Request(_checked(tree, typed), frozenset(given))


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
    set_values(tree, values)
    return _checked(tree, values)


def _checked(tree: Tree, typed: Tree) -> Config:
    config = to_config(tree)
    check_config(config)
    check_typed(config, typed)
    return config


def _apply(tree: Tree, pairs: list[tuple[str, str]]) -> tuple[Tree, dict[str, Tree]]:
    """Apply group choices and then values, whatever their order.

    Return the keys that were typed, and those that each typed option has set.
    """
    typed: Tree = {}
    options = {}
    for key, text in pairs:
        if key.removesuffix(".kind") in groups.GROUPS:
            options[f"{key}={text}"] = groups.choose(tree, key.removesuffix(".kind"), text)
        elif key in ("model._target_", "task._target_"):
            set_values(tree, {key: text})
    for key, text in pairs:
        if key.removesuffix(".kind") not in groups.GROUPS:
            typed |= flatten({key: parse_value(key, text, hint_of(key, tree))})
        elif kind := tree[key.removesuffix(".kind")].get("kind"):
            typed[key.removesuffix(".kind") + ".kind"] = kind
    set_values(tree, {key: value for key, value in typed.items() if not key.endswith(".kind")})
    if "batch.tokens" in typed and "batch.sentences" not in typed:
        tree["batch"]["sentences"] = None  # or a recipe's sentences would silently win
        typed["batch.sentences"] = None
    return typed, options


def _interpolated(tree: Tree) -> Tree:
    """Resolve `${key}`, which may name a key that is still at its default."""
    if not any("${" in str(value) for value in flatten(tree).values()):
        return tree
    kinds = {
        name: {"kind": part["kind"]}
        for name, part in tree.items()
        if isinstance(part, dict) and "kind" in part
    }
    base = to_tree(to_config(kinds))
    base |= {name: {} for name in ("model", "task") if "_target_" in tree[name]}
    try:
        resolved: Any = OmegaConf.to_container(OmegaConf.merge(base, tree), resolve=True)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}.") from None
    return dict(resolved)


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
