"""Filter a corpus, and write the rejects with their reasons."""

import sys
from pathlib import Path

from seqtrain.cli.shell import run_command
from seqtrain.cli.tools import add_corpus_arguments, at_least, corpus_files, tool_parser

_CHECKS = ["garbled", "language", "placeholders", "numbers", "near-duplicate"]
_MODEL_KEYS = ("decode.tag", "batch.valid_tokens", "parallel.device", "parallel.precision")


def main(arguments: list[str]) -> None:
    parser = tool_parser(__file__, __doc__)
    add_corpus_arguments(parser, "".join(f"{key}, " for key in _MODEL_KEYS))
    add = parser.add_argument
    add("--min-length", type=at_least(1), default=1, help="characters on either side (1)")
    add("--max-length", type=at_least(1), default=1000, help="characters on either side (1000)")
    add(
        "--max-ratio",
        type=at_least(1.0),
        default=3.0,
        help="of the lengths, against the corpus's usual ratio (3)",
    )
    add("--keep-copies", action="store_true", help="keep pairs whose sides are equal")
    add("--keep-duplicates", action="store_true", help="keep pairs that have occurred before")
    add(
        "--exclude", type=Path, action="append", default=[], metavar="FILE",
        help="reject pairs with a side that is in this test file or table; may be repeated",
    )  # fmt: skip
    add(
        "--keep", choices=_CHECKS, action="append", default=[], metavar="REASON",
        help=f"leave out this check, of {', '.join(_CHECKS)}; may be repeated",
    )  # fmt: skip
    add("--score-with", type=Path, metavar="RUN", help="reject what this model finds implausible")
    parser.add_trust()
    options = parser.parse_intermixed_args(arguments)
    from seqtrain.inference.files import GivenFiles
    from seqtrain.inference.loading import key_of, load_systems, open_runner
    from seqtrain.preparation.cleaning import Filters, clean

    scorer = None
    if options.score_with:
        keys = [key for key in options.keys if key_of(key).startswith(_MODEL_KEYS)]
        options.keys = [key for key in options.keys if key not in keys]
        (loaded,) = load_systems([[options.score_with]], keys, GivenFiles(None, []), options.trust)
        scorer = open_runner(loaded)
    filters = Filters(**{name: getattr(options, name) for name in Filters.__annotations__})
    for fate, number in clean(*corpus_files(options), filters, options.output, scorer).items():
        print(f"{fate}: {number:,}")


if __name__ == "__main__":
    sys.exit(run_command(lambda: main(sys.argv[1:])))
