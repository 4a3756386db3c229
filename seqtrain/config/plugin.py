"""A section that names the user's own class with `_target_`."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

from seqtrain.config.schema import PLUGGABLE, Config
from seqtrain.errors import UserError
from seqtrain.generation.config import Decoding
from seqtrain.imports import import_object
from seqtrain.keys import Section
from seqtrain.vocab.vocabulary import Vocabulary


class Plugin:
    """Stands in for a section, and passes every question on to the `Config` of the user's class.

    So a plug-in has the hooks of a built-in component, and inherits the answers of the one that it
    subclasses. The class is imported at the first question, which comes after the check of trust.

    Attributes:
        target: The import path of the class.
        keys: The section's other keys. Those that `Config` does not declare go to the class as
            they are.
    """

    def __init__(
        self,
        section: str,
        target: str,
        keys: Mapping[str, Any],
        convert: Callable[[type, dict[str, Any]], Any],
    ) -> None:
        self.section, self.target, self.keys = section, target, dict(keys)
        self._convert = convert

    def __repr__(self) -> str:
        return f"Plugin({self.target}, {self.keys})"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "declared":
            raise AttributeError(name)
        return getattr(self.declared, name)

    @cached_property
    def declared(self) -> Any:
        schema = config_class(self.section, self.target)
        names = key_names(schema)
        return self._convert(schema, {k: v for k, v in self.keys.items() if k in names})

    @property
    def without_dropout(self) -> bool:
        return False  # whatever it calls its keys, it switches nothing else off

    def imports(self) -> Iterator[str]:
        yield self.target
        yield from self.declared.imports()

    def _construct(self, base: type, **offered: Any) -> tuple[Any, dict[str, Any]]:
        """Call the class. Also return the keys that `Config` declares and the call did not take."""
        factory = import_object(self.target, f"{self.section}._target_")
        signature, declared = inspect.signature(factory), self.declared.arguments()
        parameters = signature.parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        arguments = {
            name: value for name, value in offered.items() if takes_any or name in parameters
        }
        arguments |= {name: value for name, value in self.keys.items() if name not in declared}
        left_over = {}
        for name, value in declared.items():
            required = name in parameters and parameters[name].default is inspect.Parameter.empty
            if required or (name in self.keys and (takes_any or name in parameters)):
                arguments[name] = value
            elif name in self.keys:
                left_over[name] = value
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise UserError(
                f"{self.section}: the keys do not fit {self.target}: {error}."
            ) from None
        made = factory(**arguments)
        if not isinstance(made, base):
            raise UserError(f"{self.section}._target_: {self.target} has to be a {base.__name__}.")
        return made, left_over


class ModelPlugin(Plugin):
    def build(self, config: Config, vocabulary: Vocabulary, stored: Path | None) -> Any:
        from torch import nn

        model, left_over = self._construct(nn.Module, vocabulary=vocabulary)
        if left_over:
            raise UserError(f"model.{next(iter(left_over))}: {self.target} does not take it.")
        return model


class TaskPlugin(Plugin):
    def direction_of(self, metric: str) -> bool:
        own = getattr(import_object(self.target, "task._target_"), "higher_is_better", ())
        return (isinstance(own, Collection) and metric in own) or self.declared.direction_of(metric)

    def build(self, model: Any, vocabulary: Vocabulary, decoding: Decoding) -> Any:
        from seqtrain.tasks.task import Task

        task, left_over = self._construct(
            Task, model=model, vocabulary=vocabulary, decoding=decoding
        )
        self.declared.configure(task, left_over)
        return task


PLUGINS: dict[str, type[Plugin]] = {"model": ModelPlugin, "task": TaskPlugin}


def config_class(section: str, target: str) -> type[Section]:
    """The `Config` that a class declares or inherits, or else the plain one of its section."""
    declared = getattr(import_object(target, f"{section}._target_"), "Config", None)
    is_ours = isinstance(declared, type) and issubclass(declared, PLUGGABLE[section])
    return declared if declared and is_ours else PLUGGABLE[section]


def key_names(schema: type[Section]) -> set[str]:
    return {field.name for field in fields(schema)} - {"kind"}
