"""Put `key=value` arguments into Hydra's grammar.

seqtrain asks less of its users than Hydra does: strings and paths need no quotes, `+` is optional,
and `~key` sets a key to null.
"""

import os
import re
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from seqtrain.config.schema import KINDS
from seqtrain.config.tree import alternatives, hint_of
from seqtrain.errors import UserError, refuse_carriage_return

_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_ITEM = re.compile(r"""(?:'[^']*'|"[^"]*"|\[[^\]]*\]|\{[^}]*\}|[^,])+""")
_SWEEP_FUNCTION = re.compile(r"(range|choice|sort|shuffle|int|float|interval|tag|glob)\(.*\)")
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")


def split_override(argument: str) -> tuple[str, str]:
    """Return the key, without any `+`, and the text of its value."""
    refuse_carriage_return(argument)
    key, equals, text = argument.partition("=")
    if key.startswith("~"):
        return key[1:], "null"
    if not equals or not key.strip("+"):
        raise UserError(f"cannot understand {argument!r}. Write key=value, or see seqtrain --help.")
    return key.lstrip("+"), text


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
    if text == "null":
        return text
    if list[str] in types and re.fullmatch(r"\[.*\]", text) and not os.path.exists(text):
        items = _ITEM.findall(text[1:-1].replace(", ", ","))
        return f"[{','.join(_quoted(unquoted(item.strip())) for item in items)}]"
    if str in types or list[str] in types:
        return _quoted(unquoted(text))
    try:
        is_sweep = parse(f"key={text}").is_sweep_override()
    except HydraException:
        return _quoted(text)
    if is_sweep:
        raise UserError(
            f"{key}={text} gives several values. Add --multirun, or write [a,b] for a list."
        )
    return text


def parse(override: str) -> Override:
    return OverridesParser.create().parse_override(override)


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _types_of(key: str) -> tuple[Any, ...]:
    """A key has the same type in all the kinds that have it. A plug-in's own keys have none."""
    section = key.partition(".")[0]
    if key.endswith("._target_"):
        return (str,)
    for kind in KINDS.get(section, [None]):
        try:
            return alternatives(hint_of(key, {section: {"kind": kind}} if kind else {}))
        except UserError:
            continue
    return ()


def escaped(key: str) -> str:
    """Hydra's keys are ASCII identifiers, but a corpus or a field may have any name."""
    names = key.split(".")
    return ".".join(n if _PLAIN_NAME.fullmatch(n) else f"${os.fsencode(n).hex()}" for n in names)


def unescaped(key: str) -> str:
    return re.sub(r"\$((?:[0-9a-f]{2})*)", lambda name: os.fsdecode(bytes.fromhex(name[1])), key)
