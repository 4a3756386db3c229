"""Average a run's checkpoints into a model folder."""

import sys
from pathlib import Path

from seqtrain.cli.shell import run_command
from seqtrain.cli.tools import at_least, tool_parser


def main(arguments: list[str]) -> None:
    parser = tool_parser(__file__, __doc__)
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument(
        "--last", type=at_least(1), metavar="N", help="default: all that it has kept"
    )
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    options = parser.parse_args(arguments)
    from seqtrain.preparation.averaging import average

    updates = average(options.run, options.last, options.output)
    print(f"{options.output}: the mean of updates {', '.join(map(str, updates))}")


if __name__ == "__main__":
    sys.exit(run_command(lambda: main(sys.argv[1:])))
