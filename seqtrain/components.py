"""Build a component from an import path and keys, ours as well as the user's."""

import ast
import hashlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from seqtrain.errors import UserError
from seqtrain.keys import Section

T = TypeVar("T")
_HYDRAS_KEYS = ("_target_", "_partial_", "_recursive_", "_convert_")


@dataclass(kw_only=True)
class Component(Section):
    """A section that describes an object of some class.

    Attributes:
        kind: The name of a built-in one, or None for the class that `_target_` names.
        import_path: That of the class. As a path, it spares the config the import of torch.
        undeclared: Those of the section's keys that go to the user's class as they are.
        changed: Those of a user's class that are not at their default.
    """

    kind: str | None = None
    import_path: str = ""
    undeclared: Mapping[str, Any] = field(default_factory=dict)
    changed: Collection[str] = ()

    @property
    def passed_on(self) -> Collection[str]:
        """The keys that reach a built-in base class even if the user's class does not take them."""
        return ()

    def construct(self, place: str, base: type[T], **offered: Any) -> T:
        factory = import_object(self.import_path, f"{place}._target_")
        for name in self.changed:
            if not (takes(factory, name) or name in self.passed_on):
                raise UserError(
                    f"{place}.{name}: {self.import_path} does not take it. Add it, or **keys."
                )
        made = construct(self.import_path, place, self.undeclared, self.arguments() | offered)
        if not isinstance(made, base):
            raise UserError(f"{place}._target_: {self.import_path} has to be a {base.__name__}.")
        return made


def construct(
    target: str, place: str, keys: Mapping[str, Any], offered: Mapping[str, Any], *first: Any
) -> Any:
    """Call a class with `first`, the keys, and with as much of what is offered as it asks for."""
    factory = import_object(target, f"{place}._target_")
    wanted = {name: offered[name] for name in offered if takes(factory, name)}
    try:
        arguments = inspect.signature(factory).bind(*first, **wanted | instantiated(keys, place))
    except TypeError as error:
        raise UserError(f"{place}: the keys do not fit {target}: {error}.") from None
    return factory(*arguments.args, **arguments.kwargs)


def factory_of(keys: Mapping[str, Any], place: str) -> Callable[..., Any]:
    """Return a function that constructs what a `_target_` and its keys describe."""
    return lambda **offered: construct(keys["_target_"], place, keys, offered)


def require_target(keys: Mapping[str, Any], place: str) -> None:
    if not isinstance(keys.get("_target_"), str):
        raise UserError(f"{place}._target_ is missing. Name its class.")


def instantiated(keys: Mapping[str, Any], place: str) -> dict[str, Any]:
    """The keys as arguments. As in Hydra, one with a `_target_` of its own becomes an object."""
    arguments = {name: value for name, value in keys.items() if name not in _HYDRAS_KEYS}
    nested = [name for name, value in arguments.items() if any(targets_in(value))]
    for name in nested if keys.get("_recursive_", True) else []:
        arguments[name] = _by_hydra(arguments[name], f"{place}.{name}")
    return arguments


def _by_hydra(value: object, key: str) -> Any:
    from hydra.errors import InstantiationException  # an export starts sooner without Hydra
    from hydra.utils import instantiate

    try:
        return instantiate({"value": value}, _convert_="all")["value"]
    except InstantiationException as error:
        cause = error.__cause__ or str(error).partition("\n")[0]
        raise UserError(f"{key}: {cause}") from None


def targets_in(value: object) -> Iterator[str]:
    """Every `_target_`, at any depth."""
    if isinstance(value, Mapping):
        for name, inner in value.items():
            if str(name).rpartition(".")[2] == "_target_" and inner is not None:
                yield str(inner)
            yield from targets_in(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from targets_in(inner)


def parameter_names(factory: Any) -> list[str]:
    return list(inspect.signature(factory).parameters)


def takes(factory: Any, name: str) -> bool:
    if factory.__init__.__qualname__ == "Module.__init__":  # torch's has **kwargs, and refuses any
        return False
    parameters = inspect.signature(factory).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def import_object(name: str, key: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{key}: cannot import {name} ({error}). Install its package, or add its folder to "
            "PYTHONPATH."
        ) from None


def code_fingerprint(name: str) -> str | None:
    """Comments and layout do not count. Code in a notebook may have no source."""
    with suppress(OSError, TypeError, SyntaxError):
        texts = [ast.unparse(ast.parse(text)) for text in _sources(name)]
        return hashlib.sha256(repr(texts).encode()).hexdigest()
    return None


def _sources(name: str) -> Iterator[str]:
    """The modules of the object and of its bases. Of a script, only the class itself counts."""
    found = import_object(name, name)
    parts = getattr(found, "__mro__", [getattr(found, "function", found)])
    for part in parts:
        module = getattr(part, "__module__", "builtins")
        if module == "__main__":
            yield inspect.getsource(part)
        elif module.partition(".")[0] not in ("seqtrain", "torch", *sys.stdlib_module_names):
            yield inspect.getsource(sys.modules[module])
