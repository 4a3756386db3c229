"""Serve recipes to Hydra as the config group `recipe`.

A recipe needs no package header, may be named by its path, and may extend the shipped recipe of its
own name. So a recipe's name in Hydra is the chain that leads to it, as in
`recipe/wmt_big/wmt_base/translation`, with each link percent-encoded.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import yaml
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from seqtrain.config.schema import KINDS
from seqtrain.config.tree import Tree, flatten, put
from seqtrain.errors import UserError, suggestion
from seqtrain.resources import CONF, RECIPES

GROUPS = sorted(path.name for path in CONF.iterdir() if path.is_dir())


def recipe_option(name: str) -> str:
    """A recipe's name or path, in the characters that Hydra allows in an option."""
    encoded = quote(name, safe="", errors="surrogateescape")
    return encoded.replace(".", "%2E").replace("~", "%7E")


def find_recipe(name: str, folders: Sequence[Path], chain: Sequence[Path] = ()) -> Path:
    """Look beside the recipe that extends it, then in `folders`. Pass over those in `chain`."""
    folders = [*(path.parent for path in chain[-1:]), *folders]
    is_path = name.endswith((".yaml", ".yml")) or "/" in name
    starts = [Path(), *folders] if is_path else folders
    bases = [start / Path(name).expanduser() for start in starts]
    files = [Path(f"{base}{suffix}") for base in bases for suffix in ("", ".yaml", ".yml")]
    found = [file.resolve() for file in files if file.is_file()]
    for file in found:
        if file not in chain:
            return file
    if found:
        raise UserError(f"{found[0]} extends itself. Remove the cycle from its defaults.")
    raise UserError(f"there is no recipe {name}. {suggestion(name, _names(folders))}")


def _names(folders: Sequence[Path]) -> list[str]:
    return sorted({path.stem for folder in folders for path in folder.glob("*.yaml")})


class RecipeSource(ConfigSource):
    """Its path lists the folders of `--config-dir`.

    A result's header has the recipe's `file`, whether it is `shipped`, and the `options` that it
    chooses after the recipes that it extends.
    """

    @staticmethod
    def scheme() -> str:
        return "seqtrain-recipes"

    @property
    def _folders(self) -> list[Path]:
        config_dirs = [Path(name) for name in self.path.split(os.pathsep) if name]
        own = [folder / name for folder in config_dirs for name in ("recipe", "recipes")]
        return [*own, Path("recipes"), RECIPES]

    def _find(self, config_path: str) -> Path:
        chain: list[Path] = []
        for link in config_path.split("/")[1:]:
            chain.append(find_recipe(unquote(link, errors="surrogateescape"), self._folders, chain))
        return chain[-1]

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return config_path in ("", "recipe")

    def is_config(self, config_path: str) -> bool:
        return config_path.startswith("recipe/")  # a wrong name gets its message when it is loaded

    def load_config(self, config_path: str) -> ConfigResult:
        path = self._find(config_path)
        body: dict[str, Any] = {}
        written = _read(path)
        entries = written.pop("defaults", None) or []
        plain, options, overrides = _defaults(
            config_path, entries if isinstance(entries, list) else [entries]
        )
        for key, value in flatten(written).items():
            group = key.removesuffix(".kind")
            if group in KINDS and isinstance(value, str):
                options[group] = overrides[group] = value
            else:
                put(body, key, value)
        body["defaults"] = [
            *plain,
            "_self_",
            *({f"override /{g}": o} for g, o in overrides.items()),
        ]
        header: dict[str, str | None] = {
            "package": "_global_",
            "file": str(path),
            "shipped": "true" if path.parent == RECIPES.resolve() else "",
            "options": json.dumps(options),
        }
        try:
            config = OmegaConf.create(body)
        except OmegaConfBaseException as error:
            raise UserError(f"{path}: {str(error).splitlines()[0]}.") from None
        return ConfigResult(
            provider=self.provider, path=str(path.parent), config=config, header=header
        )

    def list(self, config_path: str, results_filter: ObjectType | None) -> Sequence[str]:  # type: ignore[override]
        if config_path == "recipe":
            return _names(self._folders) if results_filter != ObjectType.GROUP else []
        return ["recipe"] if results_filter != ObjectType.CONFIG else []


def _defaults(config_path: str, entries: list[Any]) -> tuple[list[Any], Tree, Tree]:
    """Return Hydra's plain entries, the options that come after them, and all overrides."""
    plain: list[Any] = []
    options: Tree = {}
    overrides: Tree = {}
    for entry in entries:
        named = entry if isinstance(entry, dict) else {"": str(entry)}
        for name, option in named.items():
            group = str(name).removeprefix("override ").strip("/ ")
            if not group and option == "_self_":
                continue
            if group in ("", "recipe"):
                parent = recipe_option(str(option).removeprefix("/recipe/"))
                plain.append(f"/{config_path}/{parent}@_global_")
                options = {}
            elif group in GROUPS:
                options[group] = overrides[group] = str(option)
            elif str(name).startswith("override "):
                overrides[group] = option
            else:  # a group of the user's own
                plain.append({f"/{group}": option})
    return plain, options, overrides


def _read(path: Path) -> Tree:
    try:
        body = OmegaConf.to_container(OmegaConf.load(path))
    except (yaml.YAMLError, OmegaConfBaseException, OSError, UnicodeError) as error:
        raise not_yaml(error, path) from None
    if not isinstance(body, dict):
        raise UserError(f"{path}: a recipe is a mapping of keys to values.")
    return {str(name): value for name, value in body.items()}


def not_yaml(error: Exception, path: object) -> UserError:
    mark = getattr(error, "problem_mark", None)
    place = f"{path}, line {mark.line + 1}" if mark else str(path)
    cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
    return UserError(f"{place}: not valid YAML ({cause}).")
