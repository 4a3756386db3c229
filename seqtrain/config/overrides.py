"""Read `key=value` arguments in Hydra's grammar, but take paths and other texts as typed."""

import itertools
import os
import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from seqtrain.config.tree import alternatives
from seqtrain.errors import UserError, refuse_carriage_return

_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_ITEM = re.compile(r"""(?:'[^']*'|"[^"]*"|\[[^\]]*\]|\{[^}]*\}|[^,])+""")


def split_override(argument: str) -> tuple[str, str]:
    refuse_carriage_return(argument)
    key, equals, text = argument.partition("=")
    if key.startswith("~"):
        return key[1:], "null"
    if not equals or not key.strip("+"):
        raise UserError(f"cannot understand {argument!r}. Write key=value, or see seqtrain --help.")
    if key.lstrip("+").startswith(("hydra.", "hydra/")):
        raise UserError(f"{key}: Hydra's own settings do not apply. run.dir names the run folder.")
    return key.lstrip("+"), text


def unquoted(text: str) -> str:
    return text[1:-1] if _QUOTED.fullmatch(text) else text


def parse_value(key: str, text: str, hint: Any) -> Any:
    options = alternatives(hint)
    if text == "null":
        return None
    if list[str] in options and re.fullmatch(r"\[.*\]", text) and not os.path.exists(text):
        return [unquoted(item.strip()) for item in _ITEM.findall(text[1:-1].replace(", ", ","))]
    if str in options or list[str] in options:
        return unquoted(text)
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        return text
    if override.is_sweep_override():
        raise UserError(
            f"{key}={text} gives several values. Add --multirun, or write [a,b] for a list."
        )
    return override.value()


def sweep(arguments: Sequence[str]) -> list[list[str]]:
    """Every combination of the values that `--multirun` arguments list."""
    choices = []
    for argument in arguments:
        key, text = split_override(argument)
        choices.append([f"{key}={value}" for value in _swept_values(text)])
    return [list(job) for job in itertools.product(*choices)]


def _swept_values(text: str) -> list[str]:
    if re.fullmatch(r"(range|choice|sort|shuffle|int|float)\(.*\)", text):
        try:
            override = OverridesParser.create().parse_override(f"key={text}")
            return list(override.sweep_string_iterator())
        except HydraException as error:
            raise UserError(f"cannot sweep over {text}: {str(error).splitlines()[0]}") from None
    return [text] if os.path.exists(text) else _ITEM.findall(text) or [text]
