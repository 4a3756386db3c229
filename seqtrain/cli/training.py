"""The commands that train: the default one, `check` and `resume`."""

from collections import Counter
from pathlib import Path

from seqtrain.allocator import tune_memory
from seqtrain.cli.shell import Parser
from seqtrain.config.compose import compose, override
from seqtrain.config.overrides import sweep
from seqtrain.config.schema import Config
from seqtrain.config.stored import as_yaml, read_config
from seqtrain.config.tree import to_tree
from seqtrain.distributed.devices import under_torchrun
from seqtrain.errors import UserError
from seqtrain.progress import log
from seqtrain.run.start import new_folder, start
from seqtrain.run_folder import CONFIG


def train(arguments: list[str], only_check: bool = False) -> None:
    # `seqtrain --help` has its own text, so only `check` shows this parser's.
    parser = Parser(prog="seqtrain check" if only_check else "seqtrain", description=check.__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="+recipe=NAME, and keys")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print the config and stop")
    parser.add_argument("--resolve", action="store_true", help="accepted; --cfg always resolves")
    parser.add_argument("-m", "--multirun", action="store_true", help="one job for each of key=a,b")
    options = parser.parse_intermixed_args(arguments)
    jobs = sweep(options.overrides) if options.multirun else [options.overrides]
    configs = [compose(job) for job in jobs]  # a mistake in the last job shows before the first
    if options.cfg:
        print("---\n".join(as_yaml(to_tree(config)) for config in configs), end="")
        return
    tune_memory()
    if options.multirun:
        _give_each_a_folder(configs)
    for number, (job, config) in enumerate(zip(jobs, configs, strict=True)):
        if options.multirun:
            swept = [argument for argument in job if any(argument not in other for other in jobs)]
            log.info("job %d of %d: %s", number + 1, len(jobs), " ".join(swept))
        start(config, only_check)


def _give_each_a_folder(configs: list[Config]) -> None:
    sharing = Counter(config.run.dir for config in configs)
    default = new_folder(configs[0])
    for number, config in enumerate(configs):
        if config.run.dir is None or sharing[config.run.dir] > 1:
            config.run.dir = str(Path(config.run.dir or default) / str(number))


def check(arguments: list[str]) -> None:
    """Do everything that comes before the first update, print the plan, and stop."""
    train(arguments, only_check=True)


def resume(arguments: list[str]) -> None:
    """Go on from a run's newest whole checkpoint."""
    parser = Parser(prog="seqtrain resume", description=resume.__doc__)
    parser.add_argument("run", type=Path, metavar="RUN", help="the run folder")
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="hardware, logging, limits"
    )
    parser.add_trust()
    options = parser.parse_intermixed_args(arguments)
    folder = options.run.absolute()
    if folder.name == "model" and (folder.parent / "data_report.json").is_file():
        folder = folder.parent
    if not (folder / CONFIG).is_file() or not (folder / "vocab").is_dir():
        raise UserError(f"{options.run} is not a run folder. A model alone needs train.init_from.")
    config = read_config(folder, options.trust).config
    config.run.dir = str(folder)
    if under_torchrun():
        config.parallel.devices = "auto"
    config = override(config, options.overrides)
    if config.run.dir != str(folder):
        raise UserError("run.dir cannot change in a resume. Move the folder, and resume it there.")
    tune_memory()
    start(config)
