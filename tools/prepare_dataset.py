"""Download, verify and convert a public data set that a recipe uses."""

import shutil
import sys
from pathlib import Path

from seqtrain.cli.shell import run_command
from seqtrain.cli.tools import tool_parser
from seqtrain.data.datasets import DATASETS, prepare_dataset
from seqtrain.store.outputs import Outputs


def main(arguments: list[str]) -> None:
    parser = tool_parser(__file__, __doc__)
    parser.add_argument("name", choices=DATASETS)
    parser.add_argument("--language", help="as in data.language")
    parser.add_argument("--output", type=Path, metavar="DIR", help="default: only fill the cache")
    options = parser.parse_args(arguments)
    if options.output:
        Outputs().check_folder(options.output)
    folder = prepare_dataset(options.name, options.language)
    if options.output:
        with Outputs().folder(options.output) as partial:
            for path in folder.iterdir():
                copy = shutil.copytree if path.is_dir() else shutil.copyfile
                copy(path, partial / path.name)
    print(*sorted((options.output or folder).iterdir()), sep="\n")
    print(f"Credit and terms: {DATASETS[options.name].terms}.", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(run_command(lambda: main(sys.argv[1:])))
