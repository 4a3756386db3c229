"""Write the manual's config reference from the schema: python -m seqtrain.config.reference"""

from collections.abc import Iterator
from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any, get_args, get_origin

from seqtrain.config.groups import GROUPS
from seqtrain.config.schema import KINDS, Config
from seqtrain.config.tree import describe
from seqtrain.data.config import Split, TrainingCorpus
from seqtrain.resources import CONF, summaries

_INTRODUCTION = """\
# Config reference

<!-- Generated from the components' config classes by `make docs`. -->

[Recipes](recipes.md) explains how these keys are layered. `seqtrain +recipe=NAME --cfg job` prints
the values of a run, and `seqtrain check` prints what each `auto` becomes.
"""
_HEAD = "| Key | Default | Takes | Meaning |\n|---|---|---|---|"


def _row(prefix: str, field: Field[Any], only: str = "") -> str:
    default = field.default if field.default_factory is MISSING else field.default_factory()
    name, hint = prefix + field.name, field.type
    if get_origin(hint) is dict:
        hint = get_args(hint)[1]
        if get_origin(hint) is dict:
            return f"| `{name}.NAME` | | keys | {field.metadata['doc']} |"
        name += ".NAME" if is_dataclass(hint) else ".FIELD"
    if is_dataclass(hint):
        return f"| `{name}` | | [files](#files) | {field.metadata['doc']} |"
    shown = "null" if default is None else str(default).lower().replace("'", "")
    shown = shown.replace("\n", "\\n") or '""'
    cell = "" if default == {} else f"`{shown}`"
    return f"| `{name}` | {cell} | {describe(hint)} | {only}{field.metadata['doc']} |"


def _section(name: str, schema: Any) -> Iterator[str]:
    yield f"\n## {name}\n"
    if name in GROUPS:
        for option, line in summaries(CONF / name, "*.yaml").items():
            yield f"- `{name}={option}`: {line}"
        yield ""
    yield _HEAD
    kinds = KINDS.get(name, {"": schema})
    owners: dict[Field[Any], list[str]] = {}
    for kind, section in kinds.items():
        for field in fields(section):
            owners.setdefault(field, []).append(kind)
    for field, having in owners.items():
        if field.name != "kind":
            only = f"({', '.join(having)}) " if len(having) < len(kinds) else ""
            yield _row(f"{name}.", field, only)


def reference() -> str:
    seed, *sections = fields(Config)
    lines = [_INTRODUCTION, _HEAD, _row("", seed)]
    for section in sections:
        lines += _section(section.name, section.type)
    lines += ["\n## Files\n", _HEAD]
    for field in fields(TrainingCorpus):
        lines.append(_row(".", field, "" if field in fields(Split) else "(`data.corpora`) "))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
