"""Declare config keys, and the sections that hold them. Importing this loads no heavy library."""

import fnmatch
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import FrozenInstanceError, dataclass, field, fields
from typing import Any, Literal

Auto = Literal["auto"]
Keys = dict[str, Any]  # values by their full keys, such as `optim.lr`
Idle = tuple[tuple[str, ...], str]  # the starts of keys that have no effect, and when
_IDENTITY = ("kind", "import_path", "undeclared", "changed")  # fields that are no keys


def key(default: Any, doc: str, **rules: Any) -> Any:
    """Return a dataclass field for a key of a plug-in's `Config`.

    Args:
        default: The default value, or a function that makes it.
        doc: What the key means.
        rules: The bounds `least`, `above`, `most` and `below`, and `path=True` for names of files.
    """
    metadata = {"doc": doc, **rules}
    if callable(default):
        return field(default_factory=default, metadata=metadata)
    return field(default=default, metadata=metadata)


def rules(**rules: Any) -> Any:
    """As `key`, for a built-in one. Its default and its meaning are in conf/."""
    return field(metadata=rules)


def optional(**rules: Any) -> Any:
    """As `rules`, for a key that is null unless it is given."""
    return field(default=None, metadata=rules)


@dataclass
class Section:
    """A part of the config. Its fields are its keys."""

    def __setattr__(self, name: str, value: object) -> None:
        # With `frozen=True`, a plug-in's plain dataclass could not inherit from this.
        if name in vars(self):
            raise FrozenInstanceError(f"cannot assign to the key {name}")
        super().__setattr__(name, value)

    @classmethod
    def names(cls) -> list[str]:
        """Those of its keys."""
        return [key.name for key in fields(cls) if key.name not in _IDENTITY]

    def arguments(self) -> dict[str, Any]:
        """The keys, as arguments for the component that they describe."""
        return {name: getattr(self, name) for name in self.names()}

    def check(self) -> None:
        """Raise `UserError` if these keys contradict each other."""

    def idle_keys(self) -> Iterator[Idle]:
        """Yield the keys that have no effect beside these. Typing one is refused."""
        return iter(())


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> Keys:
    keys: Keys = {}
    for name, value in tree.items():
        if isinstance(value, dict):
            keys |= flatten(value, f"{prefix}{name}.")
        else:
            keys[f"{prefix}{name}"] = value
    return keys


def nest(keys: Keys) -> dict[str, Any]:
    """A later key replaces an earlier one that it lies in, or that lies in it."""
    tree: dict[str, Any] = {}
    for full_key, value in keys.items():
        *sections, name = full_key.split(".")
        inner = tree
        for section in sections:
            if not isinstance(inner.get(section), dict):
                inner[section] = {}
            inner = inner[section]
        inner[name] = value
    return tree


def inside(keys: Keys, section: str) -> Keys:
    return {key: value for key, value in keys.items() if key.startswith(f"{section}.")}


def outside(keys: Keys, section: str) -> Keys:
    return {key: value for key, value in keys.items() if not key.startswith(f"{section}.")}


def shown(value: object) -> str:
    return "null" if value is None else str(value)


def matches(key: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(key, pattern) for pattern in patterns)
