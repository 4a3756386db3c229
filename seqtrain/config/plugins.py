"""Find the keys of a class that `_target_` names, and all code that a config would run."""

from collections.abc import Collection
from dataclasses import make_dataclass
from typing import Any

from seqtrain.components import import_object, parameter_names, takes, targets_in
from seqtrain.config.options import option_defaults
from seqtrain.config.schema import KINDS, PLUGGABLE
from seqtrain.keys import Keys, Section, inside, outside


def named_code(keys: Keys) -> list[str]:
    """The import paths of the user's classes and metrics."""
    targets = list(targets_in(keys))
    metrics = keys.get("task.metrics") or []
    listed = metrics if isinstance(metrics, list) else [metrics]
    return targets + [str(name) for name in listed if "." in str(name)]


def config_class(section: str, target: str) -> type[Section]:
    """A class has the keys of its own `Config`, and of those of the classes that it extends."""
    factory = import_object(target, f"{section}._target_")
    plain = PLUGGABLE[section]
    bases: list[type[Section]] = []
    for ancestor in getattr(factory, "__mro__", [factory]):
        declared: Any = getattr(ancestor, "Config", None)
        is_ours = isinstance(declared, type) and issubclass(declared, plain)
        if section == "model" and declared in KINDS[section].values():
            is_ours = any(takes(factory, name) for name in declared.names())  # or it fixes them
        if declared and is_ours and not any(issubclass(base, declared) for base in bases):
            bases.append(declared)
        if declared in KINDS[section].values():  # a built-in one has all the keys that it needs
            break
    if len(bases) > 1:
        return make_dataclass("Config", [], bases=tuple(bases))
    return bases[0] if bases else plain


def inherited_defaults(section: str, schema: type[Section]) -> dict[str, Any]:
    """A `Config` that extends a built-in one has that one's defaults, unless it gives others."""
    kinds = {built_in: kind for kind, built_in in KINDS[section].items()}
    kind = next((kinds[base] for base in schema.__mro__ if base in kinds), None)
    defaults = option_defaults(section, kind) if kind else {}
    inherited = (name for name in schema.names() if not hasattr(schema, name))
    return {n: defaults[f"{section}.{n}"] for n in inherited if f"{section}.{n}" in defaults}


def keys_taken(section: str, target: str) -> list[str]:
    """Those that a class declares in its `Config`, or names as its arguments."""
    factory = import_object(target, f"{section}._target_")
    return [*config_class(section, target).names(), *parameter_names(factory)]


def plug_in(keys: Keys, section: str, target: str, later: Collection[str] = ()) -> Keys:
    """The class keeps those of the section's keys that it has too, and those that come `later`."""
    declared = config_class(section, target).names()
    taken = keys_taken(section, target)

    def is_kept(key: str) -> bool:
        name = key.split(".")[1]
        return key in later or name in declared or (name in taken and keys[key] != "auto")

    return outside(keys, section) | {k: v for k, v in inside(keys, section).items() if is_kept(k)}
