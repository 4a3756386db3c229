"""Find a recipe, and lay it and the recipes that it extends over a config."""

from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from seqtrain.config.groups import choose
from seqtrain.config.plugin import config_class, key_names
from seqtrain.config.tree import Tree, flatten, hint_of, put
from seqtrain.errors import UserError, suggestion
from seqtrain.resources import RECIPES


def find_recipe(name: str, chain: tuple[Path, ...] = ()) -> Path:
    """A recipe may extend the shipped one of its own name, so those in `chain` are passed over."""
    folders = [*(path.parent for path in chain[-1:]), Path("recipes"), RECIPES]
    is_path = name.endswith((".yaml", ".yml")) or "/" in name
    bases = [
        folder / Path(name).expanduser() for folder in ([Path(), *folders] if is_path else folders)
    ]
    files = [Path(f"{base}{suffix}") for base in bases for suffix in ("", ".yaml", ".yml")]
    found = [file.resolve() for file in files if file.is_file()]
    for file in found:
        if file not in chain:
            return file
    if found:
        raise UserError(f"{found[0]} extends itself. Remove the cycle from its defaults.")
    known = sorted({path.stem for folder in folders for path in folder.glob("*.yaml")})
    raise UserError(f"there is no recipe {name}. {suggestion(name, known)}")


def apply_recipe(tree: Tree, path: Path, chain: tuple[Path, ...] = ()) -> set[str]:
    """Return the keys that the user's own recipes have set."""
    body, own, inherited = _read(path), set(), set()
    entries = body.pop("defaults", None) or []
    for entry in entries if isinstance(entries, list) else [entries]:
        if entry == "_self_":
            continue
        named = (
            entry if isinstance(entry, dict) else {"recipe": str(entry).removeprefix("/recipe/")}
        )
        for name, option in named.items():
            group = name.removeprefix("override ").strip("/ ")
            if group == "recipe":
                inherited |= apply_recipe(
                    tree, find_recipe(str(option), (*chain, path)), (*chain, path)
                )
            else:
                own |= set(_in_file(path, choose, tree, group, str(option)))
    _in_file(path, set_values, tree, flatten(body))
    return inherited if path.parent == RECIPES.resolve() else inherited | own | set(flatten(body))


def set_values(tree: Tree, values: Tree) -> None:
    for key, value in sorted(values.items(), key=lambda item: not item[0].endswith("._target_")):
        section, _, name = key.partition(".")
        if name == "_target_" and section in ("model", "task"):
            if tree[section].get(name) != value:
                tree[section] = {name: value, **_inherited_keys(section, value, tree[section])}
        elif name == "kind" or (
            not name and isinstance(value, str) and "kind" in tree.get(key, ())
        ):
            choose(tree, section, str(value))
        else:
            hint_of(key, tree)
            put(tree, key, value)


def _inherited_keys(section: str, target: str, before: Tree) -> Tree:
    """The user's class keeps those keys of the component before it that its `Config` has too."""
    keys = {name: value for name, value in before.items() if name not in ("kind", "_target_")}
    names = key_names(config_class(section, str(target))) if keys else set()
    return {name: value for name, value in keys.items() if name in names}


def _in_file(path: Path, action: Any, *arguments: Any) -> Any:
    try:
        return action(*arguments)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _read(path: Path) -> Tree:
    try:
        body = OmegaConf.to_container(OmegaConf.load(path))
    except (yaml.YAMLError, OmegaConfBaseException, OSError, UnicodeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else str(path)
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise UserError(f"{place}: not valid YAML ({cause}).") from None
    if not isinstance(body, dict):
        raise UserError(f"{path}: a recipe is a mapping of keys to values.")
    return {str(name): value for name, value in body.items()}
