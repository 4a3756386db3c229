"""Declare config keys, and the sections that hold them. Importing this loads no heavy library."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from seqtrain.config.schema import Config

Auto = Literal["auto"]
Idle = tuple[tuple[str, ...], str]  # the starts of keys that have no effect, and when


def key(default: Any, doc: str, **rules: Any) -> Any:
    """Return a dataclass field for a config key.

    Args:
        default: The default value, or a function that makes it.
        doc: What the key means.
        rules: The bounds `least`, `above`, `most` and `below`, and `path=True` for names of files.
    """
    metadata = {"doc": doc, **rules}
    if callable(default):
        return field(default_factory=default, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass
class Section:
    """A part of the config. Its fields are its keys."""

    def check(self, config: "Config") -> None:
        """Raise `UserError` if these keys contradict each other or the rest of the config."""

    def idle_keys(self, config: "Config") -> Iterator[Idle]:
        """Yield the keys that have no effect under this config. Typing one is refused."""
        return iter(())

    def imports(self) -> Iterator[str]:
        """Yield the names of the user's code that these keys would run."""
        return iter(())

    def arguments(self) -> dict[str, Any]:
        """The keys, as arguments for the component that they describe."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "kind"}
