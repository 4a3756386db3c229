"""Turn what Hydra has composed into one checked config."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from seqtrain.config.app import PRIMARY, App, as_current, hydras_errors
from seqtrain.config.checks import check_config, check_typed
from seqtrain.config.inheritance import from_start, from_teacher
from seqtrain.config.options import (
    DEFAULT_OPTIONS,
    WINS,
    choice,
    choose,
    packaged,
    read_yaml,
    with_defaults,
)
from seqtrain.config.overrides import in_grammar, parse, split_override
from seqtrain.config.plugins import plug_in
from seqtrain.config.recipes import Recipe
from seqtrain.config.schema import KINDS, PLUGGABLE, Config
from seqtrain.config.tree import UnknownKey, keys_of, to_config
from seqtrain.errors import UserError
from seqtrain.keys import Keys, flatten, inside, nest, outside
from seqtrain.resources import CONF


@dataclass(frozen=True)
class Request:
    """A config, and what in it is the user's own word."""

    config: Config
    given: frozenset[str] = frozenset()  # keys that were typed, or stand in the user's files

    def into(self, folder: Path) -> "Request":
        run = replace(self.config.run, dir=os.path.abspath(folder.expanduser()))
        return replace(self, config=replace(self.config, run=run))


def compose(arguments: Sequence[str]) -> Request:
    """Compose one run from the shipped configs and the arguments of a command."""
    app = App()
    return single_request(app, app.compose(app.overrides(arguments)))


def single_request(app: App, composed: DictConfig) -> Request:
    """The request of a run that is no part of a sweep."""
    for name in ("launcher", "sweeper"):
        if (option := composed.hydra.runtime.choices.get(f"hydra/{name}")) != "basic":
            raise UserError(f"hydra/{name}={option} only applies to sweeps. Add --multirun.")
    with as_current(composed):
        request = request_of(app, composed, composed.hydra)
        if composed.hydra.run.dir and not request.config.run.dir:
            return request.into(Path(composed.hydra.run.dir))
    return request


def request_of(app: App, job: DictConfig, hydra: Any) -> Request:
    """`hydra` is Hydra's own part of the config."""
    with hydras_errors(), chdir(hydra.runtime.cwd):  # whatever hydra.job.chdir says
        layers = _Layers(app, hydra)
        keys = layers.applied(_plain(job))
        keys = _plain(OmegaConf.create(nest(keys)), resolve=True)
        typed = {key: keys.get(key) for key in layers.typed} | _kinds(layers.late.values())
        given = {*layers.origins, *typed, *(key for late in layers.late.values() for key in late)}
        try:
            config = to_config(_implied(keys, typed))
        except UnknownKey as error:
            if error.key in layers.typed or error.key not in layers.origins:
                raise
            raise UserError(f"{layers.origins[error.key]}: {error}") from None
        if config.train.init_from:
            config = from_start(config, typed, given)
        if config.distillation:
            config = from_teacher(config, given)
    check_config(config)
    check_typed(config, typed)
    layers.refuse_idle_options(config)
    return Request(config, frozenset(given | typed.keys()))


class _Layers:
    """Where the values of a composed config have come from.

    Attributes:
        typed: The keys of the command line.
        origins: The file of each key that stands in one of the user's own.
        late: By group, the keys of each option that is chosen after the recipe.
    """

    def __init__(self, app: App, hydra: Any) -> None:
        self._app = app
        self._choices = hydra.runtime.choices
        if not self._choices.get("recipe") and app.config_name == PRIMARY:
            raise UserError(
                "name one recipe, such as +recipe=translation for your own files. seqtrain --help "
                "lists them."
            )
        name = self._choices.get("recipe")
        self._recipe = Recipe.read(name, app.config_dirs) if name else Recipe(app.config_dirs)
        task: Any = OmegaConf.to_container(hydra.overrides.task)
        arguments = flatten({o.key_or_group: o.value() for o in map(parse, task)})
        self._typed_groups = arguments.keys() & self._choices.keys()
        self.typed = [key for key in arguments if key not in self._typed_groups]
        self._in_other_files = dict(self._other_files())
        self.origins = self._recipe.origins | self._in_other_files
        earlier = DEFAULT_OPTIONS | self._recipe.options
        self.late = {
            group: choice(group, option, app.config_dirs)
            for group, option in self._choices.items()
            if group in DEFAULT_OPTIONS
            and (group in self._typed_groups or option != earlier[group])
        }

    def _used_files(self) -> Iterator[tuple[str, Path]]:
        """Those of the user's that Hydra has chosen, by their names in Hydra."""
        names = [f"{group}/{option}" for group, option in self._choices.items()]
        for name in (self._app.config_name, *names):
            paths = (folder / f"{name}.yaml" for folder in self._app.config_dirs)
            yield from ((name, path) for path in paths if path.is_file())

    def _other_files(self) -> Iterator[tuple[str, Path]]:
        for name, path in self._used_files():
            if not (name.startswith("recipe/") or (CONF / f"{name}.yaml").exists()):
                keys = packaged(read_yaml(path), path, name.rpartition("/")[0])
                yield from ((key, path) for key in keys)

    def applied(self, composed: Keys) -> Keys:
        """Let each late option, and each plug-in, take effect where it is chosen."""
        unset = [key for key in composed if key.endswith("._target_") and composed[key] is None]
        keys = {key: value for key, value in composed.items() if key not in unset}
        composed = keys
        for group, chosen in self.late.items():
            later = (
                self.typed if group in self._typed_groups else [*self.typed, *self._in_other_files]
            )
            keys = choose(keys, group, chosen) | {k: composed[k] for k in later if k in composed}
        for section in PLUGGABLE:
            if target := keys.get(f"{section}._target_"):
                keys = self._for_plug_in(keys, section, str(target))
        return with_defaults(keys)

    def _for_plug_in(self, keys: Keys, section: str, target: str) -> Keys:
        """It gets all that is written beside or after its name, and no built-in's defaults."""
        in_recipe = self._recipe.keys
        own = {*self.typed, *self._in_other_files}
        if target == in_recipe.get(f"{section}._target_"):
            own |= in_recipe.keys()
        written = {*own, *in_recipe, *self.late.get(section, {})}
        kept = {key: value for key, value in inside(keys, section).items() if key in written}
        return plug_in(outside(keys, section) | kept, section, target, later=own)

    def refuse_idle_options(self, config: Config) -> None:
        for name, path in self._used_files():
            if (CONF / f"{name}.yaml").exists():
                raise UserError(
                    f"{path} is not used, because seqtrain has a {name} too. Rename it."
                )
        final = keys_of(config)
        for group, chosen in self.late.items():
            option = f"{group}={self._choices[group]}"
            overruled = any(final.get(k) != v for k, v in chosen.items() if k not in self.typed)
            if overruled and config.train.init_from and group in ("model", "vocab"):
                raise UserError(f"{option} has no effect beside train.init_from. Remove it.")
            target = f"{group}._target_"
            if target in self.typed and target in final and list(chosen) == [f"{group}.kind"]:
                kind = KINDS[group][chosen[f"{group}.kind"]]
                if group in self._typed_groups and not isinstance(getattr(config, group), kind):
                    raise UserError(f"{option} has no effect beside {target}. Remove one of them.")
            if chosen.get("data.dataset") and not config.uses_dataset:
                raise UserError(
                    f"{option} has no effect beside your own training files. Remove it."
                )


def _plain(config: DictConfig, resolve: bool = False) -> Keys:
    tree: Any = OmegaConf.to_container(config, resolve=resolve)
    keys = outside(flatten(tree), "hydra")
    return {key: value for key, value in keys.items() if not key.endswith(WINS)}


def _kinds(choices: Collection[Keys]) -> Keys:
    """Typing an option counts as typing its kind."""
    return {key: kind for keys in choices for key, kind in keys.items() if key.endswith(".kind")}


def _implied(keys: Keys, typed: Keys) -> Keys:
    """Two keys bring a change of another with them. `typed` gets that too."""
    if "batch.tokens" in typed and "batch.sentences" not in typed:  # or a recipe's would win
        typed["batch.sentences"] = None
        keys = keys | {"batch.sentences": None}
    if keys["data.block_size"] and keys.get("task.kind") == "seq2seq" and "task.kind" not in typed:
        own = {key: keys[key] for key in inside(typed, "task")}
        keys = choose(keys, "task", choice("task", "language_model")) | own
    return keys


def override(config: Config, arguments: Sequence[str]) -> Request:
    """Change a config that is already complete, such as a stored one."""
    keys = keys_of(config)
    choices: list[Keys] = []
    typed: Keys = {}
    with hydras_errors():
        for key, text in map(split_override, arguments):
            if key.startswith(("hydra.", "hydra/")):
                raise UserError(f"{key}: Hydra's settings apply only to a command with a recipe.")
            if key in DEFAULT_OPTIONS:
                choices.append(choice(key, text))
                keys = choose(keys, key, choices[-1])
            else:
                typed |= flatten({key: parse(f"key={in_grammar(key, text)}").value()})
    changed = to_config(_implied(with_defaults(keys | typed), typed))
    check_config(changed)
    check_typed(changed, typed | _kinds(choices))
    return Request(changed, frozenset(typed).union(*choices))


def default_config() -> Config:
    return to_config(with_defaults({}))
