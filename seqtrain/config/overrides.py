"""Put `key=value` arguments into Hydra's grammar.

seqtrain asks less of its users than Hydra does: strings and paths need no quotes, `+` is optional,
and `~key` sets a key to null.
"""

import functools
import glob
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from seqtrain.config.options import DEFAULT_OPTIONS
from seqtrain.config.recipes import recipe_option
from seqtrain.config.schema import Config
from seqtrain.config.tree import alternatives, known_keys
from seqtrain.errors import UserError, refuse_carriage_return
from seqtrain.keys import flatten

_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_ITEM = re.compile(r"""(?:'[^']*'|"[^"]*"|\[[^\]]*\]|\{[^}]*\}|[^,])+""")
_SWEEP_FUNCTION = re.compile(r"(range|choice|sort|shuffle|int|float|interval|tag|glob)\(.*\)")
_KEY = re.compile(r"([A-Za-z_][\w/@-]*|\d+)(\.([A-Za-z_][\w/@-]*|\d+))*", re.ASCII)


def split_override(argument: str) -> tuple[str, str]:
    """Return the key, without any `+`, and the text of its value."""
    refuse_carriage_return(argument)
    key, equals, text = argument.partition("=")
    if key.startswith("~"):
        key = key[1:]
        text = "null"
    elif not equals or not key.strip("+"):
        raise UserError(f"cannot understand {argument!r}. Write key=value, or see seqtrain --help.")
    key = key.lstrip("+")
    if (group := key.removesuffix(".kind")) != key and group in DEFAULT_OPTIONS:
        raise UserError(f"{key} comes with an option. Write {group}={text}.")
    parent = key.rpartition(".")[0]
    if "." in parent and list[str] in _types_of(parent) and not key.rpartition(".")[2].isdecimal():
        raise UserError(f"{parent} has no keys. It takes a list, as in {parent}=[a,b].")
    if key in DEFAULT_OPTIONS and text == "null":
        raise UserError(f"{key} needs an option, such as {key}={DEFAULT_OPTIONS[key]}.")
    return key, text


def unquoted(text: str) -> str:
    return text[1:-1] if _QUOTED.fullmatch(text) else text


def swept_values(text: str) -> list[str] | None:
    """The values that a `--multirun` argument lists, or None for one of Hydra's functions."""
    if _SWEEP_FUNCTION.fullmatch(text):
        return None
    return [text] if os.path.exists(text) else _ITEM.findall(text) or [text]


def in_grammar(key: str, text: str) -> str:
    """Return one value as Hydra has to be given it."""
    types = _types_of(key)
    if text == "null" or (bool in types and text.lower() in ("true", "false")):
        return text
    if list[str] in types and re.fullmatch(r"\[.*\]", text) and not os.path.exists(text):
        items = _ITEM.findall(text[1:-1].replace(", ", ","))
        return f"[{','.join(quoted(unquoted(item.strip())) for item in items)}]"
    if str in types or list[str] in types:
        return quoted(unquoted(text))
    try:
        is_sweep = parse(f"key={text}").is_sweep_override()
    except HydraException:
        return quoted(text)
    if is_sweep:
        raise UserError(
            f"{key}={text} gives several values. Add --multirun, or write [a,b] for a list."
        )
    return text


@functools.lru_cache(1024)
def parse(override: str) -> Override:
    return OverridesParser.create().parse_override(override)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


@functools.cache
def _types_of(key: str) -> tuple[Any, ...]:
    """A key has the same type in all the kinds that have it. A plug-in's own keys have none."""
    if key.endswith("._target_"):
        return (str,)
    hints = (hint for name, hint in known_keys(Config, key.split(".")) if name == key)
    return alternatives(next(hints, Any))


def literally(text: str) -> str:
    """Keep `${` in a path from starting an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _as_a_name(value: str) -> str:
    """What names existing files is taken as it is, also in a list."""
    for name in {unquoted(item.strip()) for item in (value, *_ITEM.findall(value.strip("[]")))}:
        if "${" in name and (os.path.exists(name) or glob.glob(name)):
            return value.replace(name, literally(name))
    return value


def translated(
    arguments: Sequence[str], groups: Collection[str], listed: Collection[str], is_sweep: bool
) -> list[str]:
    """Return the user's arguments as Hydra's overrides.

    Hydra wants a `+` before those `groups` that are not `listed` in the primary config's defaults.
    """
    overrides: dict[str, str] = {}  # of a key that is given twice, the later value counts
    for argument in arguments:
        key, text = split_override(argument)
        if not _KEY.fullmatch(key):
            raise UserError(
                f"{key}: on the command line, a name has only ASCII letters, digits, _ and -, and "
                "no digit first. Rename it, or set it in a recipe."
            )
        values = swept_values(text) if is_sweep else [text]
        if key == "recipe" and key in overrides:
            raise UserError("name one recipe. It can extend others in its defaults.")
        if key == "recipe" or key in DEFAULT_OPTIONS:
            spell = recipe_option if key == "recipe" else str
            choices = ",".join(spell(unquoted(value)) for value in values) if values else text
            overrides[key] = f"{'' if key in listed else '+'}{key}={choices}"
        elif key in ("hydra.run.dir", "hydra.sweep.dir") and "${" not in text:
            overrides[key] = f"{key}={quoted(unquoted(text))}"
        elif key.startswith(("hydra.", "hydra/")) or key.partition("@")[0] in groups:
            overrides[argument] = argument
        else:
            spelt = (in_grammar(key, _as_a_name(value)) for value in values or ())
            choices = ",".join(spelt) or text
            overrides[key] = f"++{key}={choices}"
    return list(overrides.values())


def as_arguments(values: Mapping[str, Any]) -> list[str]:
    """Spell keys and Python's values as a command line does. A class stands for its path."""

    def spelt(value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{','.join(map(spelt, value))}]"
        if isinstance(value, str | os.PathLike):
            return quoted(os.fspath(value))
        return "null" if value is None else str(value)

    arguments = []
    for key, value in flatten(values).items():
        value = f"{value.__module__}.{value.__qualname__}" if callable(value) else value
        takes_text = key in DEFAULT_OPTIONS or {str, list[str]} & {*_types_of(key.lstrip("+"))}
        is_raw = takes_text and isinstance(value, str | os.PathLike)
        arguments.append(f"{key}={os.fspath(value) if is_raw else spelt(value)}")
    return arguments
