"""Write docs/api.md from the docstrings of what is public."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import seqtrain

_INTRODUCTION = """\
# Python API

<!-- Generated from the docstrings by `make docs`. -->

Public are the commands, the [config keys](config.md), the names of the recipes, and what this page
lists. Everything else may change. [Using a model](using.md#python), [An experiment](research.md)
and [Extending](extending.md) have examples.
"""
# Each public name, with its public methods and properties.
PUBLIC = {
    "train": "",
    "Run": "metrics",
    "load": "",
    "Model": "predict n_best score evaluate attention encode module tokenizer vocabulary",
    "Hypothesis": "",
    "Heatmap": "",
    "UserError": "",
    "RunError": "",
    "Metric": "",
    "Callback": "on_update on_validation state_dict load_state_dict",
    "RunView": "model log stop",
    "Transformer": "encode decode",
    "EncoderDecoder": "forward output_weight start read loss log_probs",
    "Stepper": "step reorder",
    "Packed": "of padded",
    "Dropout": "forward",
    "Vocabulary": "shared",
    "Task": "collate counts forward backward sums predict metrics answers as_line as_python "
    "calibrate target_tokens device to_device",
    "Seq2Seq": "",
    "LanguageModel": "",
    "Update": "forward backward gather together",
    "Example": "sources size seed random",
    "TaskConfig": "inputs labels check check_data",
    "ModelConfig": "check automatic",
    "key": "",
    "Text": "",
    "Number": "",
    "Audio": "",
}
_BUILT_BY_USERS = ("Metric", "Transformer", "Dropout", "Task", "Seq2Seq", "LanguageModel")


def _signature(value: Any) -> str:
    if not callable(value):
        return ""
    parameters = inspect.signature(value).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(plain))


def _as_markdown(value: Any) -> str:
    """A section such as `Args:` becomes a list."""
    text = inspect.getdoc(value)
    if not text:
        raise SystemExit(f"{value} is public, and has no docstring")
    text = re.sub(r"^(Args|Attributes|Raises):$", r"\1:\n", text, flags=re.MULTILINE)
    text = re.sub(r"^ {4}(\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"^ {8}", "  ", text, flags=re.MULTILINE)


def _entry(name: str, members: list[str]) -> Iterator[str]:
    value = getattr(seqtrain, name)
    yield f"## {name}"
    if inspect.isfunction(value) or name in _BUILT_BY_USERS:
        yield f"`seqtrain.{name}{_signature(value)}`"
    yield _as_markdown(value)
    for member in members:
        found = getattr(value, member)
        yield f"**`{name}.{member}{_signature(found)}`**"
        yield _as_markdown(found)


def page() -> str:
    entries = (part for name, members in PUBLIC.items() for part in _entry(name, members.split()))
    return "\n".join([_INTRODUCTION, *(f"{part}\n" for part in entries)])


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), "utf-8")
