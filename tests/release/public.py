"""List all that seqtrain offers. Run as a program, it adds what is new to public.txt."""

import contextlib
import dataclasses
import inspect
import io
import re
import typing
from pathlib import Path

import seqtrain
from seqtrain.cli.main import _COMMANDS, main
from seqtrain.config import schema
from seqtrain.data.datasets import DATASETS
from seqtrain.nn.packed import Layout
from seqtrain.resources import CONF, RECIPES, TOOLS
from seqtrain.vocab.symbols import Symbols

SNAPSHOT = Path(__file__).with_name("public.txt")
_MADE_BY_SEQTRAIN = ("Model", "Stepper", "Update", "Vocabulary")
_INTERNAL = {
    "Vocabulary": ("digests", "tag_ids", "save", "load", "supplied"),
    "Seq2Seq": (
        "output_metrics",
        "statistics",
        "is_at_floor",
        "token_scores",
        "candidates",
        "decoding_gap",
        "read_sources",
        "labels_of",
        "search",
        "learn_from",
        "references",
        "has_search",
        "collates_ahead",
        "direction_of",
        "heatmap",
        "count_notable",
    ),
    "EncoderDecoder": (
        "next_log_probs",
        "least_size",
        "normalizer",
        "cpu_tokens",
        "perplexity_names",
        "validation_sums",
        "measure_inputs",
        "start_search",
        "source_attention",
    ),
    "Task": (
        "output_metrics",
        "statistics",
        "is_at_floor",
        "cpu_tokens",
        "cost",
        "decoding_gap",
        "learn_from",
        "least_size",
        "has_search",
        "has_vectors",
        "collates_ahead",
        "direction_of",
        "heatmap",
        "count_notable",
    ),
    "Example": ("spelling", "update_seed", "label_names", "text", "__init__"),
    "TaskConfig": (
        "kind",
        "build",
        "configure",
        "warnings",
        "check_updates",
        "teachers",
        "learns_teachers_outputs",
        "needs_dropout",
        "uses_chat_template",
        "direction_of",
        "__init__",
    ),
    "ModelConfig": (
        "kind",
        "build",
        "export",
        "position_limits",
        "advice_to_shrink",
        "advice_to_train_less",
        "own_vocabulary",
        "audio_field",
        "automatic_for_vocabulary",
        "control_characters",
        "describe",
        "frozen_weights_can_be_fetched",
        "is_trained",
        "has_plain_loss",
        "brings_vocabulary",
        "can_replace_unk",
        "can_read_blocks",
        "without_dropout",
        "idle_keys",
        "__init__",
    ),
}
_ONLY_MADE = ("Audio", "Number", "Text")  # a task declares these, and never calls them


def _arguments(name, function):
    yield f"python {name}"
    for place, (argument, kind) in enumerate(inspect.signature(function).parameters.items()):
        if argument != "self":
            position = "" if kind.kind >= kind.KEYWORD_ONLY else f"{place}: "
            yield f"python {name}({position}{argument})"


def _handed_over():
    """The manual's members of what a plugged-in class gets from public types."""
    layout, tokenizer = Layout.of([1]), Symbols.train(["a"], "char", 9, [], False)
    for label, value, members in (
        ("Packed.layout", layout, "lengths offsets positions mask pad unpad"),
        ("Vocabulary[side]", tokenizer, "__len__ encode decode bos_id eos_id"),
    ):
        yield from (f"python {label}.{name}" for name in members.split() if hasattr(value, name))


def _python():
    for name in seqtrain.__all__:
        value = getattr(seqtrain, name)
        if inspect.isfunction(value):
            yield from _arguments(name, value)
            continue
        yield f"python {name}"
        if name in _ONLY_MADE:
            continue
        for member in [*vars(value), *inspect.get_annotations(value)]:
            built = member == "__init__" and name not in _MADE_BY_SEQTRAIN
            if (built or not member.startswith("_")) and member not in _INTERNAL.get(name, ()):
                found = vars(value).get(member)
                label = f"{name}.{member}"
                yield from (
                    _arguments(label, found) if inspect.isfunction(found) else [f"python {label}"]
                )


def _commands():
    tools = [["tool", path.stem] for path in TOOLS.glob("*.py")]
    for command in [*([name] for name in _COMMANDS), *tools]:
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            main([*command, "--help"])
        for option in re.findall(r"^  (?:-\w[^,]*, )?(--[\w-]+)", text.getvalue(), re.MULTILINE):
            yield f"command {' '.join(command)} {option}"


def _keys(prefix, hint):
    if typing.get_origin(hint) is dict:
        yield from _keys(f"{prefix}.*", typing.get_args(hint)[1])
    elif dataclasses.is_dataclass(hint):
        for field in dataclasses.fields(hint):
            yield from _keys(f"{prefix}.{field.name}", field.type)
    else:
        yield f"key {prefix}"


def offered():
    found = {*_python(), *_handed_over(), *_commands()}
    for section in dataclasses.fields(schema.Config):
        for kind, hint in schema.KINDS.get(section.name, {"": section.type}).items():
            found |= {f"{key} {kind}".strip() for key in _keys(section.name, hint)}
    found |= {f"option {path.parent.name}={path.stem}" for path in CONF.glob("*/*.yaml")}
    found |= {f"recipe {path.stem}" for path in RECIPES.glob("*.yaml")}
    return found | {f"dataset {name}" for name in DATASETS}


def recorded():
    return set(SNAPSHOT.read_text().splitlines())


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(offered() | recorded())))
