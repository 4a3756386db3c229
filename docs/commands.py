"""Write docs/commands.md from the help of each command and tool."""

import io
import os
from contextlib import redirect_stdout, suppress
from pathlib import Path
from unittest import mock

from seqtrain.cli.main import COMMANDS, dispatch
from seqtrain.resources import TOOLS

_INTRODUCTION = """\
# Commands

<!-- Generated from each command's --help by `make docs`. -->
"""


def help_of(words: list[str]) -> str:
    printed = io.StringIO()
    with mock.patch.dict(os.environ, COLUMNS="102"), redirect_stdout(printed), suppress(SystemExit):
        dispatch([*words, "--help"])
    return printed.getvalue()


def page() -> str:
    tools = (["tool", path.stem] for path in sorted(TOOLS.glob("*.py")))
    sections = (
        f"## {' '.join(words) or 'seqtrain'}\n\n```text\n{help_of(words)}```\n"
        for words in [[], *([name] for name in COMMANDS), *tools]
    )
    return "\n".join([_INTRODUCTION, *sections])


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(page(), "utf-8")
