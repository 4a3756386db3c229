"""Check a tree of plain values against the schema, and convert between the two."""

import copy
import difflib
import math
import operator
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields, is_dataclass
from functools import partial
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from seqtrain.config.plugin import PLUGINS, Plugin
from seqtrain.config.schema import KINDS, PLUGGABLE, Config
from seqtrain.errors import UserError, suggestion

Tree = dict[str, Any]

_BOUNDS: dict[str, tuple[Any, str]] = {
    "least": (operator.ge, "at least"),
    "above": (operator.gt, "above"),
    "most": (operator.le, "at most"),
    "below": (operator.lt, "below"),
}
_TYPE_NAMES = {
    int: "a whole number", float: "a number", bool: "true or false", str: "a string",
    NoneType: "null", list: "a list in brackets",
}  # fmt: skip
_LARGEST = {int: 2**63 - 1, float: 1e38}  # what int64 and float32 hold
_NOT_UTF8 = re.compile("[\ud800-\udfff]")
_MISFIT = object()


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Tree:
    flat: Tree = {}
    for name, value in tree.items():
        nested = isinstance(value, dict)
        flat |= flatten(value, f"{prefix}{name}.") if nested else {f"{prefix}{name}": value}
    return flat


def put(tree: Tree, key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        if not isinstance(tree.get(section), dict):
            tree[section] = {}
        tree = tree[section]
    tree[name] = value


def alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def section_type(name: str, values: Any) -> Any:
    """The dataclass of a top-level section that holds these values."""
    values = values if isinstance(values, dict) else {}
    if name in PLUGGABLE and "_target_" in values:
        return Plugin
    if name not in KINDS:
        return next(field.type for field in fields(Config) if field.name == name)
    kind = str(values.get("kind", next(iter(KINDS[name]))))
    if kind not in KINDS[name]:
        raise UserError(f"unknown {name}.kind {kind}. {suggestion(kind, KINDS[name])}")
    return KINDS[name][kind]


def _children(hint: Any, tree: Tree) -> dict[str, Any]:
    if hint is Config:
        return {
            field.name: section_type(field.name, tree.get(field.name)) for field in fields(Config)
        }
    if any(isinstance(field.type, str) for field in fields(hint)):  # postponed, in a user's class
        return get_type_hints(hint)
    return {field.name: field.type for field in fields(hint)}


def hint_of(key: str, tree: Tree) -> Any:
    """The type of a key, given the kinds that `tree` has chosen. An unknown key is refused."""
    hint: Any = Config
    for name in key.split("."):
        if hint is Plugin or hint is Any:
            return str if name == "_target_" else Any
        if get_origin(hint) is dict:
            hint = get_args(hint)[1]
        elif is_dataclass(hint) and name in (children := _children(hint, tree)):
            hint = children[name]
        else:
            raise _unknown_key(key, tree)
    return hint


def _keys(hint: Any, prefix: str, tree: Tree, near: list[str]) -> Iterator[str]:
    if get_origin(hint) is dict:
        name = near[prefix.count(".")] if len(near) > prefix.count(".") else "NAME"
        yield from _keys(get_args(hint)[1], f"{prefix}{name}.", tree, near)
    elif is_dataclass(hint):
        for name, child in _children(hint, tree).items():
            yield from _keys(child, f"{prefix}{name}.", tree, near)
    else:
        yield prefix[:-1]


def _unknown_key(key: str, tree: Tree) -> UserError:
    section, _, rest = key.partition(".")
    for kind, schema in KINDS.get(section, {}).items():
        if rest in {field.name for field in fields(schema)}:
            current = tree.get(section, {}).get("kind")
            return UserError(
                f"{key} does not apply to {section}={current}, but to {section}={kind}."
            )
    known = [*_keys(Config, "", tree, key.split(".")), *KINDS, "recipe"]
    namesakes = [name for name in known if name.endswith("." + key.rpartition(".")[2])]
    nearest = difflib.get_close_matches(key, known, 1, 0.85) or difflib.get_close_matches(
        key, namesakes or known, 1, 0
    )
    return UserError(f"unknown key {key}. Did you mean {nearest[0]}?")


def to_config(tree: Tree) -> Config:
    for key in flatten(tree):
        hint_of(key, tree)
    config: Config = _convert(Config, tree, "", {}, tree)
    return config


def to_tree(config: Config) -> Tree:
    tree: Tree = {}
    for field in fields(config):
        value = getattr(config, field.name)
        if isinstance(value, Plugin):
            tree[field.name] = {"_target_": value.target, **copy.deepcopy(value.keys)}
        else:
            tree[field.name] = value if isinstance(value, int) else asdict(value)
    return tree


def _convert(hint: Any, value: Any, key: str, rules: Mapping[str, Any], tree: Tree) -> Any:
    if hint is Any:
        return value
    if is_dataclass(hint) or hint is Plugin or get_origin(hint) is dict:
        return _convert_section(hint, {} if value is None else value, key, rules, tree)
    fitting = (_fit(option, value) for option in alternatives(hint))
    result = next((fit for fit in fitting if fit is not _MISFIT), _MISFIT)
    if result is _MISFIT:
        is_misread = str in alternatives(hint) and isinstance(value, bool | float)
        quote = " Put it in quotes." if is_misread else ""
        raise UserError(f"{key}={shown(value)}: expected {describe(hint)}.{quote}")
    for rule, (holds, words) in _BOUNDS.items():
        if rule in rules and type(result) in (int, float) and not holds(result, rules[rule]):
            raise UserError(f"{key}={result}: it must be {words} {rules[rule]}.")
    if (
        isinstance(result, int | float)
        and type(result) in _LARGEST
        and abs(result) > _LARGEST[type(result)]
    ):
        raise UserError(f"{key}={result}: it must be at most {_LARGEST[type(result)]:g}.")
    if rules.get("path"):
        return _absolute(result, key)
    if _NOT_UTF8.search(str(result) if isinstance(result, str) else ""):
        raise UserError(f"{key}={result}: this is not valid UTF-8.")
    return result


def _convert_section(hint: Any, values: Any, key: str, rules: Mapping[str, Any], tree: Tree) -> Any:
    prefix = f"{key}." if key else ""
    if not isinstance(values, dict):
        example = fields(hint)[0].name if is_dataclass(hint) else "source"
        raise UserError(
            f"{key}={shown(values)}: {key} is a section. Set a key in it, such as "
            f"{prefix}{example}."
        )
    if hint is Plugin:
        keys = {name: value for name, value in values.items() if name != "_target_"}
        convert = partial(_convert_section, key=key, rules={}, tree={})
        return PLUGINS[key](key, str(values["_target_"]), keys, convert)
    if get_origin(hint) is dict:
        items = ((str(name), value) for name, value in values.items() if value is not None)
        return {n: _convert(get_args(hint)[1], v, prefix + n, rules, tree) for n, v in items}
    hints = _children(hint, tree)
    return hint(
        **{
            field.name: _convert(
                hints[field.name], values[field.name], prefix + field.name, field.metadata, tree
            )
            for field in fields(hint)
            if field.name in values
        }
    )


def _fit(hint: Any, value: Any) -> Any:
    """The value as this type, or `_MISFIT`."""
    if get_origin(hint) is Literal:
        return value if value in get_args(hint) else _MISFIT
    if get_origin(hint) is list:
        items = value if isinstance(value, list | tuple) else [value]
        fitted = [_fit(get_args(hint)[0], item) for item in items]
        return _MISFIT if _MISFIT in fitted else fitted
    if type(value) in (int, float) and hint in (int, float):
        fits = type(value) is int or (math.isfinite(value) and (hint is float or value % 1 == 0))
        return hint(value) if fits and abs(value) < 1e300 else _MISFIT
    if hint is str and type(value) is int:
        return str(value)
    return value if type(value) is hint else _MISFIT


def _absolute(value: Any, key: str) -> Any:
    if isinstance(value, list):
        return [_absolute(item, key) for item in value]
    if value == "":
        raise UserError(f"{key} is empty. Give a path.")
    return value and os.path.abspath(os.path.expanduser(value))


def shown(value: Any) -> str:
    return "null" if value is None else str(value)


def describe(hint: Any) -> str:
    names: list[str] = []
    for option in alternatives(hint):
        if get_origin(option) is Literal:
            names += get_args(option)
        elif get_origin(option) is list and get_args(option)[0] not in (str, float):
            names.append(f"a list of {describe(get_args(option)[0])}")
        else:
            names.append(_TYPE_NAMES[get_origin(option) or option])
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
