"""Build a model, a task or a transform from an import path and keys, ours as well as the user's."""

import inspect
import pkgutil
from collections.abc import Mapping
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
    """

    kind: str | None = None
    import_path: str = ""
    undeclared: Mapping[str, Any] = field(default_factory=dict)

    def construct(self, place: str, base: type[T], **offered: Any) -> T:
        made = construct(self.import_path, place, self.undeclared, self.arguments() | offered)
        if not isinstance(made, base):
            raise UserError(f"{place}._target_: {self.import_path} has to be a {base.__name__}.")
        return made


def construct(target: str, place: str, keys: Mapping[str, Any], offered: Mapping[str, Any]) -> Any:
    """Call a class with the keys, and with as much of what is offered as it asks for."""
    factory = import_object(target, f"{place}._target_")
    signature = inspect.signature(factory)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    wanted = {name: offered[name] for name in offered if takes_any or name in signature.parameters}
    try:
        arguments = signature.bind(**wanted | dict(keys))
    except TypeError as error:
        raise UserError(f"{place}: the keys do not fit {target}: {error}.") from None
    return factory(*arguments.args, **arguments.kwargs)


def import_object(name: str, key: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{key}: cannot import {name} ({error}). Install its package, or add its folder to "
            "PYTHONPATH."
        ) from None
