"""Notice that a plug-in's code is not what a run began with."""

import inspect
from collections.abc import Mapping
from importlib.machinery import ModuleSpec

from seqtrain.components import code_fingerprint, import_object
from seqtrain.config.plugins import named_code
from seqtrain.config.schema import Config
from seqtrain.config.tree import keys_of
from seqtrain.errors import UserError

_FIRST_USED: dict[str, tuple[ModuleSpec, str]] = {}  # by import path


def code_fingerprints(config: Config) -> dict[str, str]:
    """By import path."""
    found = {name: code_fingerprint(name) for name in named_code(keys_of(config))}
    return {name: fingerprint for name, fingerprint in found.items() if fingerprint}


def changed_code(before: Mapping[str, str], config: Config) -> list[str]:
    now = code_fingerprints(config)
    return [name for name in now if before.get(name, now[name]) != now[name]]


def require_reloaded(config: Config) -> None:
    """A notebook keeps a module as it was imported. Other ranks and later runs read the file."""
    for name, fingerprint in code_fingerprints(config).items():
        spec = getattr(inspect.getmodule(import_object(name, name)), "__spec__", None)
        if spec is None or spec.name == "__main__":
            continue
        first_spec, at_first = _FIRST_USED.get(name, (spec, fingerprint))
        if spec is first_spec and fingerprint != at_first:  # a reload makes a new spec
            raise UserError(
                f"the code of {name} has changed since it was imported. Run "
                f"importlib.reload({spec.name}), or start Python again."
            )
        _FIRST_USED[name] = spec, fingerprint
