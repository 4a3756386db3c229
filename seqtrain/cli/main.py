"""Choose the command."""

import importlib
import runpy
import sys

from seqtrain.cli.shell import run_command
from seqtrain.errors import UserError, refuse_carriage_return, suggestion
from seqtrain.resources import RECIPES, TOOLS, summaries

_USAGE = """\
Train sequence-to-sequence models from a Hydra config.

commands:
  seqtrain +recipe=NAME [key=value ...]   train; takes Hydra's flags, such as --multirun
  seqtrain check +recipe=NAME [...]       try everything before update 1, print the plan, stop
  seqtrain resume RUN [key=value ...]     go on from the newest whole checkpoint
  seqtrain compare RUN...                 print one table of several runs, or of a sweep
  seqtrain predict RUN [...]              write one output for each input line
  seqtrain translate RUN FILE [...]       translate a document into the same kind of file
  seqtrain evaluate RUN [...]             print metrics as one JSON object
  seqtrain score RUN [...]                print the log-probability of given pairs
  seqtrain export RUN [...]               write the model in another format
  seqtrain serve RUN... [...]             answer translation tools, OpenAI clients and browsers
  seqtrain tool NAME [...]                run one of the tools

Each command and tool has its own --help. To train on your own files:
  seqtrain +recipe=translation data.train.source=train.en data.train.target=train.de
"""
COMMANDS = {
    "check": "training",
    "resume": "training",
    "compare": "training",
    "predict": "inference",
    "translate": "inference",
    "evaluate": "inference",
    "score": "inference",
    "export": "inference",
    "serve": "serving",
}


def _listing(title: str, entries: dict[str, str]) -> str:
    return "\n".join([f"{title}:", *(f"  {name:<21}{line}" for name, line in entries.items())])


def _tool(arguments: list[str]) -> None:
    tools = summaries(TOOLS, "*.py")
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_listing("tools", tools))
        return
    name = arguments[0].removesuffix(".py")
    if name not in tools:
        raise UserError(f"there is no tool {name}. {suggestion(name, tools)}")
    runpy.run_path(str(TOOLS / f"{name}.py"))["main"](arguments[1:])


def dispatch(arguments: list[str]) -> None:
    for argument in arguments:
        refuse_carriage_return(argument)
    first = arguments[0] if arguments else "--help"
    if first == "tool":
        _tool(arguments[1:])
    elif first in COMMANDS:
        getattr(importlib.import_module(f"seqtrain.cli.{COMMANDS[first]}"), first)(arguments[1:])
    elif {first, *arguments} & {"-h", "--help"}:
        print(_USAGE, _listing("recipes", summaries(RECIPES, "*.yaml")), "", sep="\n")
        print(_listing("tools", summaries(TOOLS, "*.py")))
    elif first == "--version":
        from importlib.metadata import version

        print("seqtrain", version("seqtrain"))
    elif "=" not in first and not first.startswith(("-", "~")):
        hint = (
            "To train, give only +recipe=NAME and keys."
            if first == "train"
            else suggestion(first, [*COMMANDS, "tool"])
        )
        raise UserError(f"there is no command {first}. {hint}")
    else:
        from seqtrain.cli.training import train

        train(arguments)


def main(arguments: list[str] | None = None) -> int:
    return run_command(lambda: dispatch(sys.argv[1:] if arguments is None else arguments))
