"""Fill the cache for a run ahead of time, so that its GPUs do not wait."""

import sys

from seqtrain.cli.shell import run_command
from seqtrain.cli.tools import tool_parser


def main(arguments: list[str]) -> None:
    parser = tool_parser(__file__, __doc__)
    parser.add_argument(
        "keys", nargs="+", metavar="key=value", help="those of the run, +recipe too"
    )
    options = parser.parse_args(arguments)
    from seqtrain.config.compose import compose
    from seqtrain.data.report import describe_report
    from seqtrain.distributed.devices import Hardware
    from seqtrain.progress import printable
    from seqtrain.store.cache import cache_folder
    from seqtrain.training.prepare import prepare

    prepared = prepare(compose(options.keys).config, Hardware("cpu", 1))
    for line in describe_report(prepared.report):
        print(printable(line))
    print(f"the cache is {cache_folder()}")


if __name__ == "__main__":
    sys.exit(run_command(lambda: main(sys.argv[1:])))
