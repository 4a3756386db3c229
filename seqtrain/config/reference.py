"""Write the config reference, and the comments in conf/, from the components' config classes."""

import textwrap
from collections.abc import Iterator
from dataclasses import MISSING, Field, fields, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

from seqtrain.config.loader import Loader, hydra_in_use
from seqtrain.config.recipes import GROUPS
from seqtrain.config.schema import KINDS, Config
from seqtrain.config.tree import describe, to_config
from seqtrain.data.config import Split, TrainingCorpus
from seqtrain.resources import CONF, summaries

_INTRODUCTION = """\
# Config reference

<!-- Generated from the components' config classes by `make docs`. -->

[Recipes](recipes.md) explains how these keys are layered. `seqtrain +recipe=NAME --cfg job` prints
the values of a run, and `seqtrain check` prints what each `auto` becomes.
"""
_COMMENT: dict[str, Any] = dict.fromkeys(["initial_indent", "subsequent_indent"], "#     ")
_HEAD = "| Key | Default | Takes | Meaning |\n|---|---|---|---|"


_GENERATED = (
    "\n# Its keys, as `make docs` writes them. Set them in a recipe or on the command line.\n"
)


def _shown(value: object) -> str:
    text = "null" if value is None else str(value).lower().replace("'", "")
    return text.replace("\n", "\\n") or '""'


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
    cell = "" if default == {} else f"`{_shown(default)}`"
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


def described_options() -> dict[Path, str]:
    """Return what each file of a group should hold: its own lines, and then all its keys."""
    files = {}
    with hydra_in_use():
        loader = Loader()
        for path in sorted(CONF.glob("*/*.yaml")):
            group = path.parent.name
            section = getattr(to_config(loader.option(group, path.stem)), group)
            lines = []
            for field in fields(section):
                value = getattr(section, field.name)
                if field.name != "kind":
                    lines.append(
                        f"# {field.name}: {'{}' if is_dataclass(value) else _shown(value)}"
                    )
                    lines += textwrap.wrap(field.metadata["doc"], 100, **_COMMENT)
            own = path.read_text("utf-8").partition(_GENERATED)[0]
            files[path] = own + _GENERATED + "\n".join(lines) + "\n"
    return files


if __name__ == "__main__":
    Path("docs/config.md").write_text(reference(), "utf-8")
    for file, text in described_options().items():
        file.write_text(text, "utf-8")
