"""Build a vocabulary for vocab.path, and show how well it covers other files."""

import sys
from pathlib import Path

from seqtrain.cli.shell import run_command
from seqtrain.cli.tools import add_corpus_arguments, corpus_config, tool_parser


def main(arguments: list[str]) -> None:
    parser = tool_parser(__file__, __doc__)
    add_corpus_arguments(parser, more_keys="vocab=KIND, vocab.*, seed, ")
    parser.add_argument(
        "--coverage", type=Path, action="append", default=[], metavar="FILE",
        help="report the unknown tokens of this text file; may be repeated",
    )  # fmt: skip
    options = parser.parse_intermixed_args(arguments)
    from seqtrain.data.files import regular_file
    from seqtrain.preparation.coverage import build
    from seqtrain.progress import printable

    others = [regular_file(path, "--coverage") for path in options.coverage]
    for line in build(corpus_config(options, ("vocab", "seed")), options.output, others):
        print(printable(line))


if __name__ == "__main__":
    sys.exit(run_command(lambda: main(sys.argv[1:])))
