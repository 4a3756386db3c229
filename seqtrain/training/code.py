"""Notice that a plug-in's code is not what a run began with."""

import ast
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress

from seqtrain.components import import_object
from seqtrain.config.plugins import named_code
from seqtrain.config.schema import Config
from seqtrain.config.tree import keys_of
from seqtrain.store.cache import digest


def code_fingerprints(config: Config) -> dict[str, str]:
    """By import path. Comments and layout do not count."""
    fingerprints = {}
    for name in named_code(keys_of(config)):
        with suppress(OSError, TypeError, SyntaxError):  # code in a notebook may have no source
            texts = [ast.unparse(ast.parse(text)) for text in _sources(name)]
            fingerprints[name] = digest(texts)
    return fingerprints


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


def changed_code(before: Mapping[str, str], config: Config) -> list[str]:
    now = code_fingerprints(config)
    return [name for name in now if before.get(name, now[name]) != now[name]]
