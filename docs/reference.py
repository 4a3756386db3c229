"""Write docs/config.md: the keys' values and meanings from conf/, their types from the schema."""

import re
from collections.abc import Iterator
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

import yaml

from seqtrain.config.schema import KINDS, Config
from seqtrain.config.tree import describe, hints_of
from seqtrain.data.config import Split
from seqtrain.keys import shown
from seqtrain.resources import CONF, summaries

_INTRODUCTION = """\
# Config reference

<!-- Generated from conf/ by `make docs`. -->

[Recipes](recipes.md) explains how these keys are layered. `seqtrain +recipe=NAME --cfg job` prints
the values of a run, and `seqtrain check` prints what each `auto` becomes.
"""
_HEAD = "| Key | Default | Takes | Meaning |\n|---|---|---|---|"
_COMMENTED_KEY = re.compile(r"((?:^ *# .*\n)+)( *)(\w+):(.*)", re.MULTILINE)
Described = dict[str, tuple[Any, str]]  # by key, its default and its meaning


def described(path: Path) -> Described:
    """The keys of a file, with the comment above each."""
    keys: Described = {}
    section = ""
    text = re.sub(r"^(\w+:)$", r"# \n\1", path.read_text("utf-8"), flags=re.MULTILINE)
    for comment, indent, name, value in _COMMENTED_KEY.findall(text):
        meaning = " ".join(line.strip("# ") for line in comment.splitlines()).strip()
        keys[f"{section}.{name}" if indent else name] = (yaml.safe_load(value), meaning)
        section = section if indent else name
    return keys


def _row(key: str, hint: Any, default: Any, meaning: str) -> str:
    if get_origin(hint) is dict:
        hint = get_args(hint)[1]
        if get_origin(hint) is dict or hint is Any:
            return f"| `{key}.NAME` | | {'any' if hint is Any else 'keys'} | {meaning} |"
        key += ".NAME" if is_dataclass(hint) else ".FIELD"
    if is_dataclass(hint):
        return f"| `{key}` | | [files](#files) | {meaning} |"
    text = shown(default).lower().replace("'", "").replace("\n", "\\n") or '""'
    cell = "" if default == {} else f"`{text}`"
    return f"| `{key}` | {cell} | {describe(hint)} | {meaning} |"


def _group(name: str, schema: Any) -> Iterator[str]:
    for option, line in summaries(CONF / name, "*.yaml").items():
        yield f"- `{name}={option}`: {line}"
    yield f"\n{_HEAD}"
    files = {path.stem: described(path) for path in sorted((CONF / name).glob("*.yaml"))}
    kinds = KINDS.get(name, {"": schema})
    owners: dict[tuple[str, str], list[str]] = {}
    for kind, section in kinds.items():
        for key in section.names():
            keys = next(keys for keys in (files.get(kind, {}), *files.values()) if key in keys)
            default, meaning = keys[key]
            row = _row(f"{name}.{key}", hints_of(section)[key], default, "")
            owners.setdefault((row.removesuffix(" |"), meaning), []).append(kind)
    for (start, meaning), having in owners.items():
        only = f"({', '.join(having)}) " if len(having) < len(kinds) else ""
        yield f"{start}{only}{meaning} |"


def reference() -> str:
    sections = hints_of(Config)
    top = described(CONF / "config.yaml")
    lines = [_INTRODUCTION, _HEAD, _row("seed", sections.pop("seed"), *top["seed"])]
    for name, schema in sections.items():
        lines.append(f"\n## {name}\n")
        if (CONF / name).is_dir():
            lines += _group(name, schema)
        else:
            hints = {f"{name}.{key}": hint for key, hint in hints_of(schema).items()}
            lines += [_HEAD, *(_row(key, hint, *top[key]) for key, hint in hints.items())]
    files = described(CONF / "data" / "files.yaml")
    lines += ["\n## Files\n", _HEAD]
    lines += [
        _row(f".{key}", hint, *files[f"train.{key}"]) for key, hint in hints_of(Split).items()
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("config.md").write_text(reference(), "utf-8")
