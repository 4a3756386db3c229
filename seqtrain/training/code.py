"""Notice that a plug-in's code is not what a run began with."""

import inspect
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

import psutil

from seqtrain.components import code_fingerprint, import_object
from seqtrain.config.plugins import named_code
from seqtrain.config.schema import Config
from seqtrain.config.tree import keys_of
from seqtrain.errors import UserError


def code_fingerprints(config: Config) -> dict[str, str]:
    """By import path."""
    found = {name: code_fingerprint(name) for name in named_code(keys_of(config))}
    return {name: fingerprint for name, fingerprint in found.items() if fingerprint}


def changed_code(before: Mapping[str, str], config: Config) -> list[str]:
    now = code_fingerprints(config)
    return [name for name in now if before.get(name, now[name]) != now[name]]


def require_reloaded(config: Config) -> None:
    """A notebook keeps a module as it was imported. Other ranks and later runs read the file."""
    started = psutil.Process().create_time()
    for name in named_code(keys_of(config)):
        module = inspect.getmodule(import_object(name, name))
        loader = getattr(module, "__loader__", None)
        if not module or module.__name__ == "__main__" or type(loader) is not SourceFileLoader:
            continue  # a script cannot be reloaded, and another loader may rewrite the code
        file = Path(loader.path)
        if file.stat().st_mtime > started and not _loaded_functions(module) <= _functions_in(file):
            raise UserError(
                f"{file} has changed since it was imported. Run "
                f"importlib.reload({module.__name__}), or start Python again."
            )


def _loaded_functions(module: ModuleType) -> set[CodeType]:
    classes = filter(inspect.isclass, vars(module).values())
    members = (member for owner in (module, *classes) for member in vars(owner).values())
    codes = (function.__code__ for function in filter(inspect.isfunction, members))
    return {code for code in codes if code.co_filename == module.__file__}


def _functions_in(file: Path) -> set[CodeType]:
    codes = [compile(file.read_bytes(), file, "exec")]
    for code in codes:  # which grows by the nested ones
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return set(codes)
