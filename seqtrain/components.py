"""Build a model, a task or a transform from an import path and keys, ours as well as the user's."""

import inspect
import pkgutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from seqtrain.errors import UserError
from seqtrain.keys import Section

T = TypeVar("T")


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
            if not (_takes(factory, name) or name in self.passed_on):
                raise UserError(f"{place}.{name}: {self.import_path} does not take it.")
        made = construct(self.import_path, place, self.undeclared, self.arguments() | offered)
        if not isinstance(made, base):
            raise UserError(f"{place}._target_: {self.import_path} has to be a {base.__name__}.")
        return made


def construct(target: str, place: str, keys: Mapping[str, Any], offered: Mapping[str, Any]) -> Any:
    """Call a class with the keys, and with as much of what is offered as it asks for."""
    factory = import_object(target, f"{place}._target_")
    wanted = {name: offered[name] for name in offered if _takes(factory, name)}
    try:
        arguments = inspect.signature(factory).bind(**wanted | dict(keys))
    except TypeError as error:
        raise UserError(f"{place}: the keys do not fit {target}: {error}.") from None
    return factory(*arguments.args, **arguments.kwargs)


def _takes(factory: Any, name: str) -> bool:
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
