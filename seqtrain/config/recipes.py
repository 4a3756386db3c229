"""Read a recipe with those that it extends, and serve it to Hydra as one option of `recipe`.

A recipe needs no package header, may be named by its path, and may extend the shipped recipe of its
own name. Its options take effect where they are chosen: after the recipes that it extends.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from seqtrain.config.options import DEFAULT_OPTIONS, choice, choose, read_yaml
from seqtrain.config.plugins import plug_in
from seqtrain.config.schema import PLUGGABLE
from seqtrain.errors import UserError, suggestion
from seqtrain.keys import Keys, flatten, nest
from seqtrain.resources import RECIPES


def recipe_option(name: str) -> str:
    """A recipe's name or path, in the characters that Hydra allows in an option."""
    encoded = quote(name, safe="", errors="surrogateescape")
    return encoded.replace(".", "%2E").replace("~", "%7E")


@dataclass
class Recipe:
    """All that a recipe and its parents set.

    Attributes:
        config_dirs: The folders of `--config-dir`.
        options: What it chooses in each group, be that ours, Hydra's or the user's own.
        includes: The further configs that its defaults name.
        origins: The file of each key that is the user's own.
    """

    config_dirs: Sequence[Path]
    keys: Keys = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    includes: list[dict[str, Any]] = field(default_factory=list)
    origins: dict[str, Path] = field(default_factory=dict)

    @classmethod
    def read(cls, option: str, config_dirs: Sequence[Path]) -> "Recipe":
        recipe = cls(config_dirs)
        path = recipe._find(unquote(option, errors="surrogateescape"), [])
        recipe.keys["run.name"] = path.stem.replace("${", "{")
        recipe._add([path])
        return recipe

    def _find(self, name: str, chain: list[Path]) -> Path:
        """Look beside the recipe that extends it first. Pass over those in `chain`."""
        folders = [*(path.parent for path in chain[-1:]), *_folders(self.config_dirs)]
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

    def _add(self, chain: list[Path]) -> None:
        path = chain[-1]
        body = read_yaml(path)
        own: Keys = {}
        for name, option in _entries(body.pop("defaults", None)):
            group = name.removeprefix("override ").strip("/ ")
            if group == "recipe":
                self._add([*chain, self._find(str(option).removeprefix("/recipe/"), chain)])
            elif group in DEFAULT_OPTIONS:
                chosen = choice(group, str(option), self.config_dirs)
                self.options[group] = option
                self.keys = choose(self.keys, group, chosen)
                own |= chosen
            elif name.startswith("override "):
                self.options[group] = option
            else:
                self.includes.append({f"/{group}": option})
        written = flatten(body)
        for group in DEFAULT_OPTIONS:
            if kind := written.get(f"{group}.kind"):
                self.keys = choose(self.keys, group, {f"{group}.kind": kind})
                self.options[group] = kind
        for section in PLUGGABLE:
            target = written.get(f"{section}._target_")
            if target and target != self.keys.get(f"{section}._target_"):
                self.keys = plug_in(self.keys, section, str(target))
        self.keys = flatten(nest(self.keys | written))
        if path.parent != RECIPES.resolve():
            self.origins |= dict.fromkeys(own | written, path)


def _entries(defaults: Any) -> list[tuple[str, Any]]:
    """A bare name is a recipe to extend. Those come first."""
    listed = defaults if isinstance(defaults, list) else [defaults or "_self_"]
    named = [e if isinstance(e, dict) else {"recipe": e} for e in listed if e != "_self_"]
    entries = [(str(name), option) for entry in named for name, option in entry.items()]
    return sorted(entries, key=lambda entry: not entry[0].endswith("recipe"))


def _folders(config_dirs: Sequence[Path]) -> list[Path]:
    own = [folder / name for folder in config_dirs for name in ("recipe", "recipes")]
    return [*own, Path("recipes"), RECIPES]


def _names(folders: Sequence[Path]) -> list[str]:
    return sorted({path.stem for folder in folders for path in folder.glob("*.yaml")})


class RecipeSource(ConfigSource):
    """Its path lists the folders of `--config-dir`."""

    @staticmethod
    def scheme() -> str:
        return "seqtrain-recipes"

    @property
    def _config_dirs(self) -> list[Path]:
        return [Path(name) for name in self.path.split(os.pathsep) if name]

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return config_path in ("", "recipe")

    def is_config(self, config_path: str) -> bool:
        return config_path.startswith("recipe/")  # a wrong name gets its message when it is loaded

    def load_config(self, config_path: str) -> ConfigResult:
        recipe = Recipe.read(config_path.removeprefix("recipe/"), self._config_dirs)
        overrides = [{f"override /{group}": option} for group, option in recipe.options.items()]
        defaults = [*recipe.includes, "_self_", *overrides]
        config = OmegaConf.create({"defaults": defaults, **nest(recipe.keys)})
        return ConfigResult(self.provider, config_path, config, {"package": "_global_"})

    def list(self, config_path: str, results_filter: ObjectType | None) -> Sequence[str]:  # type: ignore[override]
        if config_path != "recipe":
            return ["recipe"] if results_filter != ObjectType.CONFIG else []
        return _names(_folders(self._config_dirs)) if results_filter != ObjectType.GROUP else []
