"""Split a corpus into train, valid and test, keeping equal sources together."""

import sys

from seqtrain.cli.shell import run_command
from seqtrain.cli.tools import add_corpus_arguments, at_least, corpus_files, tool_parser


def main(arguments: list[str]) -> None:
    parser = tool_parser(__file__, __doc__)
    add_corpus_arguments(parser)
    for name in ("--valid", "--test"):
        parser.add_argument(
            name, type=at_least(0.0), default=0.05, help="examples, or a share (0.05)"
        )
    parser.add_argument("--seed", type=at_least(0), default=1)
    options = parser.parse_intermixed_args(arguments)
    from seqtrain.preparation.splitting import split

    sizes = {"valid": options.valid, "test": options.test}
    for name, number in split(*corpus_files(options), sizes, options.seed, options.output).items():
        print(f"{name}: {number:,}")


if __name__ == "__main__":
    sys.exit(run_command(lambda: main(sys.argv[1:])))
