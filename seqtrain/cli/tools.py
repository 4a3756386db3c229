"""The arguments that the tools share."""

from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from seqtrain.cli.shell import Parser
from seqtrain.data.files import READING_KEYS
from seqtrain.errors import UserError

if TYPE_CHECKING:
    from seqtrain.config.schema import Config
    from seqtrain.data.files import Files, Format

N = TypeVar("N", int, float)
_READING_KEYS = (*READING_KEYS, "data.normalize")


def at_least(least: N) -> Callable[[str], N]:
    def number(text: str) -> N:
        value = type(least)(text)
        if not least <= value < float("inf"):
            raise ArgumentTypeError(f"it must be at least {least}")
        return value

    return number


def tool_parser(file: str, doc: str | None) -> Parser:
    return Parser(prog=f"seqtrain tool {Path(file).stem}", description=doc)


def add_corpus_arguments(parser: Parser, more_keys: str = "") -> None:
    """A corpus, read just as training reads it, and a folder to write to."""
    parser.add_argument(
        "--source", action="append", help="line-aligned file or glob; may be repeated"
    )
    parser.add_argument("--target", action="append", help="the files that go with --source")
    parser.add_argument("--path", action="append", help="or a table, in any format")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "keys", nargs="*", metavar="key=value", help=more_keys + ", ".join(_READING_KEYS)
    )


def corpus_config(options: Namespace, more_keys: tuple[str, ...] = ()) -> "Config":
    from seqtrain.config.checks import with_values
    from seqtrain.config.compose import default_config, override
    from seqtrain.config.overrides import split_override

    given = {
        name: value for name in ("source", "target", "path") if (value := getattr(options, name))
    }
    if set(given) not in ({"source", "target"}, {"path"}):
        raise UserError("give line-aligned files as --source and --target, or a table as --path.")
    config = with_values(
        default_config(), {f"data.train.{name}": value for name, value in given.items()}
    )
    config = override(config, options.keys).config
    for key, _ in map(split_override, options.keys):
        if not key.startswith(_READING_KEYS + more_keys):
            raise UserError(f"{key} has no effect on this tool. Remove it.")
    return config


def corpus_files(options: Namespace) -> tuple["Files", "Format"]:
    from seqtrain.training.sources import files_of

    config = corpus_config(options)
    files = files_of(config.data.train, "--", config.fields("train"))
    return files, config.data.format()
