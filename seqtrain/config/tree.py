"""Check plain values against the schema, and convert between them and a `Config`."""

import difflib
import math
import operator
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, asdict, fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from seqtrain.components import Component
from seqtrain.config.plugins import config_class, inherited_defaults
from seqtrain.config.schema import KINDS, PLUGGABLE, Config
from seqtrain.errors import UserError, suggestion
from seqtrain.keys import Keys, flatten, nest, shown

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
_NUMBER = re.compile(r"-?\d{1,30}(\.\d*)?([eE][-+]?\d+)?", re.ASCII)
_MISFIT = object()
_FURTHER_TARGETS = (
    "model.feed_forward", "model.attention", "train.callbacks.NAME", "augment.transforms.NAME",
)  # fmt: skip


class UnknownKey(UserError):
    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


def alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def hints_of(schema: Any) -> dict[str, Any]:
    """The type of each key of a dataclass."""
    if any(isinstance(field.type, str) for field in fields(schema)):  # postponed, in a plug-in
        return get_type_hints(schema)
    return {field.name: field.type for field in fields(schema)}


def known_keys(hint: Any, names: list[str], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every key of every kind with its type. `names` stand in for the user's own names."""
    depth = prefix.count(".")
    if get_origin(hint) is dict:
        name = names[depth] if depth < len(names) else "NAME"
        yield from known_keys(get_args(hint)[1], names, f"{prefix}{name}.")
    elif is_dataclass(hint):
        for schema in KINDS.get(prefix[:-1], {"": hint}).values():
            for name in _settable(schema):
                yield from known_keys(hints_of(schema)[name], names, f"{prefix}{name}.")
    else:
        yield prefix[:-1], hint


def _settable(schema: Any) -> list[str]:
    return schema.names() if hasattr(schema, "names") else list(hints_of(schema))


def _unknown_key(key: str, kind: str | None) -> UnknownKey:
    section, _, name = key.partition(".")
    for other, schema in KINDS.get(section, {}).items():
        if name in schema.names():
            message = f"{key} does not apply to {section}={kind}, but to {section}={other}."
            return UnknownKey(message, key)
    if key.endswith("._target_"):
        places = [*PLUGGABLE, *_FURTHER_TARGETS]
        return UnknownKey(f"unknown key {key}. A _target_ goes in {', '.join(places)}.", key)
    known = [*dict(known_keys(Config, key.split("."))), *KINDS, "recipe"]
    namesakes = [name for name in known if name.endswith("." + key.rpartition(".")[2])]
    nearest = difflib.get_close_matches(key, known, 1, 0.85)
    nearest = nearest or difflib.get_close_matches(
        key, namesakes or known, 1, 0 if namesakes else 0.6
    )
    advice = f"Did you mean {nearest[0]}?" if nearest else "docs/config.md lists the keys."
    return UnknownKey(f"unknown key {key}. {advice}", key)


def to_config(keys: Keys) -> Config:
    """This imports any class that the keys name."""
    config: Config = _convert(Config, nest(keys), "", {})
    return config


def to_tree(config: Config) -> dict[str, Any]:
    tree = asdict(config)
    for name in PLUGGABLE:
        section: Component = getattr(config, name)
        identity = {"kind": section.kind} if section.kind else {"_target_": section.import_path}
        own = {key: tree[name][key] for key in section.names()}
        tree[name] = {**identity, **own, **tree[name]["undeclared"]}
    return tree


def keys_of(config: Config) -> Keys:
    return flatten(to_tree(config))


def _convert(hint: Any, value: Any, key: str, rules: Mapping[str, Any]) -> Any:
    if hint is Any:
        return value
    if is_dataclass(hint) or get_origin(hint) is dict:
        return _convert_section(hint, {} if value is None else value, key, rules)
    if isinstance(value, dict):
        raise _unknown_key(next(iter(flatten(value, f"{key}."))), None)
    fitting = (_fit(option, value) for option in alternatives(hint))
    result = next((fit for fit in fitting if fit is not _MISFIT), _MISFIT)
    if result is _MISFIT:
        is_misread = str in alternatives(hint) and isinstance(value, bool | float)
        quote = " Put it in quotes." if is_misread else ""
        raise UserError(f"{key}={shown(value)}: expected {describe(hint)}.{quote}")
    if type(result) in _LARGEST:
        _check_bounds(result, key, rules)
    if rules.get("path"):
        return _absolute(result, key)
    if isinstance(result, str) and _NOT_UTF8.search(result):
        raise UserError(f"{key}={result}: this is not valid UTF-8.")
    return result


def _check_bounds(number: Any, key: str, rules: Mapping[str, Any]) -> None:
    for rule, (holds, words) in _BOUNDS.items():
        if rule in rules and not holds(number, rules[rule]):
            raise UserError(f"{key}={number}: it must be {words} {rules[rule]}.")
    if abs(number) > _LARGEST[type(number)]:
        raise UserError(f"{key}={number}: it must be at most {_LARGEST[type(number)]:g}.")


def _convert_section(hint: Any, values: Any, key: str, rules: Mapping[str, Any]) -> Any:
    if not isinstance(values, dict):
        example = _settable(hint)[0] if is_dataclass(hint) and _settable(hint) else "NAME"
        raise UserError(
            f"{key}={shown(values)}: {key} is a section. Set a key in it, such as {key}.{example}."
            + (
                f" A recipe chooses an option in its defaults: override /{key}: {values}."
                if key in KINDS
                else ""
            )
        )
    if get_origin(hint) is dict:
        given = {name: value for name, value in values.items() if value is not None}
        return {n: _convert(get_args(hint)[1], given[n], f"{key}.{n}", rules) for n in given}
    if key in PLUGGABLE and "_target_" in values:
        target = str(values.pop("_target_"))
        schema = config_class(key, target)
        undeclared = {name: values.pop(name) for name in list(values) if name not in schema.names()}
        inherited = inherited_defaults(key, schema)
        changed = [n for n in values if values[n] != inherited.get(n, _default(schema, n))]
        identity = {"import_path": target, "undeclared": undeclared, "changed": changed}
        return _filled(schema, inherited | values, key, **identity)
    if key in KINDS:
        kind = str(values.pop("kind", None))
        if kind not in KINDS[key]:
            raise UserError(f"unknown {key}.kind {kind}. {suggestion(kind, KINDS[key])}")
        return _filled(KINDS[key][kind], values, key, kind=kind)
    return _filled(hint, values, key)


def _filled(schema: Any, values: dict[str, Any], key: str, **identity: Any) -> Any:
    prefix = f"{key}." if key else ""
    names = _settable(schema)
    hints = hints_of(schema)
    for name in [name for name in values if name not in names]:
        whole_key = next(iter(flatten({name: values[name]}, prefix)))
        raise _unknown_key(whole_key, identity.get("kind"))
    converted = {}
    for field in (field for field in fields(schema) if field.name in names):
        hint = hints[field.name]
        if field.name in values or is_dataclass(hint) or get_origin(hint) is dict:
            value = values.get(field.name)
            converted[field.name] = _convert(hint, value, prefix + field.name, field.metadata)
        elif _default(schema, field.name) is MISSING:
            raise UserError(f"{prefix}{field.name} has no value. Set it.")
    return schema(**converted, **identity)


def _default(schema: Any, name: str) -> Any:
    field = next(field for field in fields(schema) if field.name == name)
    return field.default if field.default_factory is MISSING else field.default_factory()


def _fit(hint: Any, value: Any) -> Any:
    """The value as this type, or `_MISFIT`."""
    if get_origin(hint) is Literal:
        return value if value in get_args(hint) else _MISFIT
    if get_origin(hint) is list:
        items = value if isinstance(value, list | tuple) else [value]
        fitted = [_fit(get_args(hint)[0], item) for item in items]
        return _MISFIT if _MISFIT in fitted else fitted
    if isinstance(value, str) and hint in (int, float) and _NUMBER.fullmatch(value):
        value = int(value) if value.isdecimal() else float(value)  # as from `${oc.env:NAME}`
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
