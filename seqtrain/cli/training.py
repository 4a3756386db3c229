"""The commands that train: the default one, `check` and `resume`."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from seqtrain.allocator import tune_memory
from seqtrain.cli.shell import Parser
from seqtrain.config.compose import Request, compose, override
from seqtrain.config.overrides import sweep
from seqtrain.config.schema import Config
from seqtrain.config.stored import as_yaml, read_config
from seqtrain.config.tree import to_tree
from seqtrain.distributed.devices import under_torchrun
from seqtrain.errors import UserError
from seqtrain.folders.kinds import find_run, require_trainable
from seqtrain.progress import log
from seqtrain.run import start
from seqtrain.run.resume import relocated


def train(arguments: list[str]) -> None:
    _run_jobs(Parser(prog="seqtrain"), arguments, start.start)


def check(arguments: list[str]) -> None:
    """Do everything that comes before the first update, print the plan, and stop."""
    _run_jobs(Parser(prog="seqtrain check", description=check.__doc__), arguments, start.check)


def _run_jobs(parser: Parser, arguments: list[str], run: Callable[[Request], object]) -> None:
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="+recipe=NAME, and keys")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print the config and stop")
    parser.add_argument("--resolve", action="store_true", help="accepted; --cfg always resolves")
    parser.add_argument("-m", "--multirun", action="store_true", help="one job for each of key=a,b")
    options = parser.parse_intermixed_args(arguments)
    jobs = sweep(options.overrides) if options.multirun else [options.overrides]
    requests = [compose(job) for job in jobs]  # a mistake in the last job shows before the first
    if options.cfg:
        print("---\n".join(as_yaml(to_tree(request.config)) for request in requests), end="")
        return
    tune_memory()
    if options.multirun:
        _give_each_a_folder([request.config for request in requests])
    for number, (job, request) in enumerate(zip(jobs, requests, strict=True)):
        if options.multirun:
            swept = [argument for argument in job if any(argument not in other for other in jobs)]
            log.info("job %d of %d: %s", number + 1, len(jobs), " ".join(swept))
        run(request)


def _give_each_a_folder(configs: list[Config]) -> None:
    sharing = Counter(config.run.dir for config in configs)
    default = start.new_folder(configs[0])
    for number, config in enumerate(configs):
        if config.run.dir is None or sharing[config.run.dir] > 1:
            config.run.dir = str(Path(config.run.dir or default) / str(number))


def resume(arguments: list[str]) -> None:
    """Go on from a run's newest whole checkpoint."""
    parser = Parser(prog="seqtrain resume", description=resume.__doc__)
    parser.add_argument("run", type=Path, metavar="RUN", help="the run folder")
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="hardware, logging, limits"
    )
    parser.add_trust()
    options = parser.parse_intermixed_args(arguments)
    folder = find_run(Path(os.path.abspath(options.run)))
    require_trainable(folder.path)
    config = relocated(read_config(folder.path, options.trust), folder).config
    config.run.dir = str(folder.path)
    if under_torchrun():
        config.parallel.devices = "auto"
    request = override(config, options.overrides)
    if request.config.run.dir != str(folder.path):
        raise UserError("run.dir cannot change in a resume. Move the folder, and resume it there.")
    tune_memory()
    start.start(request)
