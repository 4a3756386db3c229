"""Hydra's config loader, with seqtrain's recipes and its order of layers.

Hydra finds the configs, works out the defaults list and applies the overrides. One rule differs:
an option such as `optim=sgd` takes effect where it is chosen, and not at the top of the list. So an
option that is typed wins over the recipe's keys, and a recipe's option wins over those of the
recipe that it extends.
"""

import json
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.default_element import ResultDefault
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from seqtrain.config.layers import lay_over
from seqtrain.config.overrides import (
    escaped,
    in_grammar,
    parse,
    split_override,
    swept_values,
    unescaped,
    unquoted,
)  # fmt: skip
from seqtrain.config.recipes import GROUPS, RecipeSource, not_yaml, recipe_option
from seqtrain.config.schema import KINDS, PLUGGABLE
from seqtrain.config.tree import Tree, flatten, put, to_config, to_tree
from seqtrain.errors import UserError, install_hint, suggestion
from seqtrain.resources import CONF

PRIMARY = "config"
# A run has its own folder and its own log. An empty folder name means that the user has set none.
_NO_LOGGING = {"version": 1, "root": None, "disable_existing_loggers": False}
_REPLACED: dict[str, Tree] = {
    "hydra/output/default": {
        "run": {"dir": ""},
        "sweep": {"dir": "", "subdir": "${hydra.job.num}"},
    },
    "hydra/job_logging/default": {"job_logging": _NO_LOGGING},
    "hydra/hydra_logging/default": {"hydra_logging": _NO_LOGGING},
}
_HYDRA_DEFAULTS = {"output_subdir": None, "job": {"name": "seqtrain", "chdir": False}}
_EXTRAS = {
    "joblib": "joblib",
    "optuna": "optuna",
    "submitit_slurm": "slurm",
    "submitit_local": "slurm",
}


@contextmanager
def hydra_in_use() -> Iterator[None]:
    """Give Hydra its settings for a while, and turn its errors into one message."""
    base = version.VersionBase.instance()  # the caller may be a Hydra application itself
    before = base.getbase()
    version.setbase("1.3")
    setup_globals()
    root = logging.getLogger()  # --info sets it to print everything
    level, handlers = root.level, list(root.handlers)
    try:
        yield
    except yaml.YAMLError as error:
        raise not_yaml(
            error, getattr(getattr(error, "problem_mark", None), "name", "a config")
        ) from None
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_one_line(error)) from None
    finally:
        base.version_base = before
        root.handlers = handlers
        root.setLevel(level)


def _one_line(error: BaseException) -> str:
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        if group.startswith("hydra/") and option in _EXTRAS:
            return str(install_hint(f"{group}={option}", _EXTRAS[option]))
        if error.options:
            return f"unknown option {group}={option}. {suggestion(option, error.options)}"
    lines = str(error).strip().partition("\n\n")[0].partition("\n    full_key")[0].splitlines()
    key = (
        f"{error.full_key}: "
        if isinstance(error, OmegaConfBaseException) and error.full_key
        else ""
    )
    cause = f" {_one_line(error.__cause__)}" if error.__cause__ else ""
    return key + " ".join(line.strip() for line in lines[:4]) + cause


class Loader(ConfigLoaderImpl):
    """A config that it loads has an account of its layers in `hydra.runtime.seqtrain`."""

    def __init__(self, config_dirs: Sequence[Path] = ()) -> None:
        self.config_dirs = [Path(os.path.abspath(folder.expanduser())) for folder in config_dirs]
        search_path = create_config_search_path(str(CONF))
        SourcesRegistry.instance().register(RecipeSource)
        folders = os.pathsep.join(map(str, self.config_dirs))
        search_path.prepend("seqtrain", f"{RecipeSource.scheme()}://{folders}")
        for folder in self.config_dirs:
            if not folder.is_dir():
                raise UserError(f"--config-dir: {folder} is not a folder. Check the path.")
            search_path.prepend(
                "command-line", f"file://{folder}", anchor=SearchPathQuery("schema")
            )
        super().__init__(search_path)
        self._typed: Tree = {}
        self._account: Tree = {}

    def translated(self, arguments: Sequence[str], config_name: str, mode: RunMode) -> list[str]:
        """Return the user's arguments as Hydra's overrides."""
        overrides: dict[str, str] = {}  # of a key that is given twice, the later value counts
        present = None
        for argument in arguments:
            key, text = split_override(argument)
            key = key.removesuffix(".kind") if key.removesuffix(".kind") in KINDS else key
            is_ours = key in GROUPS or key == "recipe"
            if key.startswith(("hydra.", "hydra/")) or (not is_ours and self._is_group(key)):
                overrides[argument] = _with_quoted_path(argument, key, text)
                continue
            values = swept_values(text) if mode is RunMode.MULTIRUN else [text]
            if key == "recipe" and key in overrides:
                raise UserError("name one recipe. It can extend others in its defaults.")
            if is_ours:
                present = present or self._groups_of(config_name)
                spell = recipe_option if key == "recipe" else str
                choices = ",".join(spell(unquoted(value)) for value in values) if values else text
                overrides[key] = f"{'' if key in present else '+'}{key}={choices}"
            else:
                choices = ",".join(in_grammar(key, value) for value in values) if values else text
                overrides[key] = f"++{escaped(key)}={choices}"
        return list(overrides.values())

    def _is_group(self, key: str) -> bool:
        return "." not in key and self.repository.group_exists(key.partition("@")[0])

    def _groups_of(self, config_name: str) -> set[str]:
        """Those in a primary config's defaults list. Hydra wants a `+` before any other."""
        if config_name == PRIMARY:
            return set(GROUPS)
        defaults = self.compute_defaults_list(config_name, [], RunMode.MULTIRUN)
        return set(defaults.overrides.known_choices)

    def load_configuration(
        self,
        config_name: str | None,
        overrides: list[str],
        run_mode: RunMode,
        from_shell: bool = True,
        validate_sweep_overrides: bool = True,
    ) -> DictConfig:
        single = (
            override for override in map(parse, overrides) if not override.is_sweep_override()
        )
        self._typed = {unescaped(o.key_or_group): o.value() for o in single if not o.is_delete()}
        loaded = super().load_configuration(
            config_name, overrides, run_mode, from_shell, validate_sweep_overrides
        )
        keys = [k for k in self._typed if not k.startswith("hydra") and not self._is_group(k)]
        typed = flatten({key: self._typed[key] for key in keys})
        with open_dict(loaded.hydra.runtime):
            loaded.hydra.runtime.seqtrain = self._account | {"typed": list(typed)}
        return loaded

    def _compose_config_from_defaults_list(
        self, defaults: list[ResultDefault], repo: Any
    ) -> DictConfig:
        stock = [d for d in defaults if str(d.config_path).startswith("hydra/")]
        merge = super()._compose_config_from_defaults_list
        config = merge([d for d in stock if d.config_path not in _REPLACED], repo)
        for values in (_HYDRA_DEFAULTS, *(_REPLACED.get(str(d.config_path), {}) for d in stock)):
            config.merge_with({"hydra": values})

        self._account = {"given": [], "options": [], "warnings": [], "has_recipe": False}
        tree: Tree = {}
        for place, values, is_users in self._layers([d for d in defaults if d not in stock], repo):
            if settings := values.pop("hydra", None):
                config.merge_with({"hydra": settings})
            try:
                lay_over(tree, flatten(values))
            except UserError as error:
                raise UserError(f"{place}: {error}" if place else str(error)) from None
            if is_users:
                self._account["given"] += flatten(values)
        config.merge_with(_with_defaults(tree))
        return config

    def _layers(self, defaults: list[ResultDefault], repo: Any) -> Iterator[tuple[str, Tree, bool]]:
        """Yield each layer's file, its values, and whether they are the user's own."""
        results = [(default, self._load_single_config(default, repo)) for default in defaults]
        recipes = [result.header for _, result in results if "file" in result.header]
        typed = {group: str(self._typed[group]) for group in GROUPS if group in self._typed}
        chosen = {group: o for header in recipes for group, o in _options(header).items()}
        if recipes:
            self._account["has_recipe"] = True
            yield "", {"run": {"name": Path(str(recipes[-1]["file"])).stem}}, False

        final: dict[str, str] = {}
        for default, result in results:
            group, _, option = str(default.config_path).partition("/")
            self._warn_if_hidden(str(default.config_path), result.provider)
            if group in chosen or group in typed:
                if not str(default.parent).startswith(f"{group}/"):
                    final[group] = option
                continue  # it follows where it is chosen
            is_users = result.provider != "main" and not result.header.get("shipped")
            place = result.header.get("file") or f"{default.config_path}.yaml"
            for name, choice in _options(result.header).items():
                yield place, self.option(name, choice, repo), is_users
            yield place, _values(result.config), is_users
        for group, option in final.items():  # chosen after the recipe, or typed
            if group in typed or option != chosen[group]:
                values = self.option(group, option, repo)
                self._account["options"].append([f"{group}={option}", json.dumps(flatten(values))])
                yield f"{group}/{option}.yaml", values, True
        for section in PLUGGABLE:
            if target := self._typed.get(f"{section}._target_"):
                yield "", {section: {"_target_": target}}, False

    def option(self, group: str, option: str, repo: Any = None) -> Tree:
        """Return all that an option sets, with the options that it extends."""
        repo = repo or self.repository
        if not repo.config_exists(f"{group}/{option}"):
            options = repo.get_group_options(group)
            raise UserError(f"unknown option {group}={option}. {suggestion(option, options)}")
        with warnings.catch_warnings(action="ignore"):  # only a primary config needs `_self_`
            found = create_defaults_list(
                repo, f"{group}/{option}", [], prepend_hydra=False, skip_missing=False
            )
        return _values(super()._compose_config_from_defaults_list(found.defaults, repo))

    def _warn_if_hidden(self, config_path: str, provider: str) -> None:
        for path in (folder / f"{config_path}.yaml" for folder in self.config_dirs):
            if provider == "main" and path.exists():
                self._account["warnings"].append(
                    f"{path} is not used, because seqtrain has a {config_path} too. Rename it."
                )


def _options(header: dict[str, Any]) -> dict[str, str]:
    return dict(json.loads(header.get("options") or "{}"))


def _values(config: Any) -> Tree:
    values: Any = OmegaConf.to_container(config)
    values.pop("defaults", None)
    return dict(values)


def _with_quoted_path(argument: str, key: str, text: str) -> str:
    is_path = key in ("hydra.run.dir", "hydra.sweep.dir") and "${" not in text
    return f"{key}={in_grammar('run.dir', text)}" if is_path else argument


def _with_defaults(tree: Tree) -> Tree:
    """Add every key that is still at its default, so that `${key}` and completion know it."""
    kinds = {
        name: {"kind": tree[name]["kind"]} for name in KINDS if "kind" in (tree.get(name) or {})
    }
    filled = to_tree(to_config(kinds))
    for name in PLUGGABLE:
        if "_target_" in (tree.get(name) or {}):
            filled[name] = {}
    for key, value in flatten(tree).items():
        put(filled, key, value)
    return filled
