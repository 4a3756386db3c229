"""The commands that train, and the one that compares runs."""

import os
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from seqtrain.allocator import tune_memory
from seqtrain.cli.shell import Parser
from seqtrain.config.app import PRIMARY, App
from seqtrain.config.compose import Request, single_request
from seqtrain.config.overrides import literally, quoted
from seqtrain.config.tree import to_tree
from seqtrain.errors import RunError, UserError
from seqtrain.progress import printable
from seqtrain.store.config_file import as_yaml, read_config_file
from seqtrain.store.kinds import require_trainable
from seqtrain.store.outputs import Outputs
from seqtrain.sweeps.compare import Columns, comparison
from seqtrain.sweeps.results import runs_in
from seqtrain.sweeps.sweep import Sweep
from seqtrain.sweeps.tables import ENDINGS, FORMATS
from seqtrain.training import stages
from seqtrain.training.named_files import named_files
from seqtrain.training.start import new_folder

_INFO = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]


def _parse(parser: Parser, arguments: list[str]) -> Namespace:
    """Hydra's flags, which here may also stand between the overrides."""
    add = parser.add_argument
    add("overrides", nargs="*", metavar="key=value", help="+recipe=NAME, and keys")
    add("--cfg", "-c", choices=["job", "hydra", "all"], help="print the config and stop")
    add("--package", "-p", help="with --cfg: only this section")
    add("--resolve", action="store_true", help="with --cfg; that of a job is always resolved")
    add("--multirun", "-m", action="store_true", help="one job for each of key=a,b")
    add("--config-dir", "-cd", "--config-path", "-cp", type=Path, action="append", default=[],
        metavar="DIR", help="a folder of your own configs")  # fmt: skip
    add("--config-name", "-cn", default=PRIMARY, help="a primary config in it")
    add("--info", "-i", nargs="?", const="all", metavar="WHAT", help=", ".join(_INFO))
    add("--shell-completion", "-sc", action="store_true", help="with install=bash, zsh or fish")
    add("--hydra-help", action="store_true", help="list Hydra's own config groups")
    options = parser.parse_intermixed_args(arguments)
    if options.info and "=" in options.info:  # a bare --info has taken an override for its value
        options.overrides = [options.info, *options.overrides]
        options.info = "all"
    if options.info not in (None, *_INFO):
        parser.error(f"--info takes one of {', '.join(_INFO)}")
    for folder in options.config_dir:
        if not folder.expanduser().is_dir():
            raise UserError(f"--config-dir: {folder} is not a folder. Check the path.")
    return options


def _app(options: Namespace) -> App:
    folders = (Path(os.path.abspath(folder.expanduser())) for folder in options.config_dir)
    return App(tuple(folders), options.config_name.removesuffix(".yaml"))


def _sweep(app: App, options: Namespace) -> Sweep | None:
    """One of the user's own configs may ask for a sweep, too."""
    is_asked_for = options.multirun or "hydra.mode=MULTIRUN" in options.overrides
    has_own_configs = app.config_dirs or Path("recipes").is_dir()
    if not (is_asked_for or has_own_configs):
        return None
    sweep = Sweep(app, app.overrides(options.overrides, is_sweep=True))
    return sweep if is_asked_for or sweep.first.hydra.mode == RunMode.MULTIRUN else None


def _requests(app: App, options: Namespace) -> list[Request]:
    if sweep := _sweep(app, options):
        return list(sweep.requests())
    return [single_request(app, app.compose(app.overrides(options.overrides)))]


def _show(app: App, options: Namespace) -> bool:
    """Answer a flag that only prints, and return whether there was one."""
    if options.cfg == "job":
        trees: Iterable[Any] = (to_tree(request.config) for request in _requests(app, options))
        if options.package not in (None, "_global_"):
            trees = [_section(tree, options.package) for tree in trees]
        print("---\n".join(map(as_yaml, trees)), end="")
        return True
    if options.shell_completion:
        arguments = ["--shell-completion", *options.overrides]
    elif options.hydra_help or options.info or options.cfg:
        switches = {"--hydra-help": options.hydra_help, "--resolve": options.resolve}
        switches["--multirun"] = options.multirun
        values = {"--info": options.info, "--cfg": options.cfg, "--package": options.package}
        arguments = app.overrides(options.overrides, options.multirun)
        arguments += [flag for flag, is_on in switches.items() if is_on]
        arguments += [f"{flag}={value}" for flag, value in values.items() if value]
    else:
        return False
    with suppress(SystemExit):  # with which Hydra ends its help
        app.main(arguments, print)
    return True


def _section(tree: Any, package: str) -> Any:
    for name in package.split("."):
        if not isinstance(tree, dict) or name not in tree:
            raise UserError(f"--package: the config has no {package}.")
        tree = tree[name]
    return tree


def train(arguments: list[str]) -> None:
    options = _parse(Parser(prog="seqtrain"), arguments)
    app = _app(options)
    if _show(app, options):
        return
    if sweep := _sweep(app, options):
        for line in sweep.run():
            print(line, flush=True)
        return
    overrides = app.overrides(options.overrides)
    composed = app.compose(overrides)
    request = single_request(app, composed)
    tune_memory()
    if _needs_hydras_job(composed.hydra):
        _train_as_hydras_job(app, overrides, request)
    else:
        stages.start(request)


def _needs_hydras_job(hydra: Any) -> bool:
    """Hydra's job makes its folder before any check, so it is used only where it counts."""
    has_logging = OmegaConf.select(hydra, "job_logging.root") is not None
    job = hydra.job
    return bool(hydra.callbacks or job.env_set or job.chdir or hydra.output_subdir or has_logging)


def _train_as_hydras_job(app: App, overrides: list[str], request: Request) -> None:
    folder = Path(request.config.run.dir or new_folder(request.config))
    require_trainable(folder)
    errors: list[Exception] = []

    def job(_: DictConfig) -> None:
        try:
            stages.start(request.into(folder))
        except (UserError, RunError) as error:
            errors.append(error)  # Hydra would add lines of its own to it

    app.main([*overrides, f"hydra.run.dir={quoted(literally(str(folder)))}"], job)
    if errors:
        raise errors[0]


def check(arguments: list[str]) -> None:
    """Do everything that comes before the first update, print the plan, and stop."""
    options = _parse(Parser(prog="seqtrain check", description=check.__doc__), arguments)
    app = _app(options)
    if not _show(app, options):
        tune_memory()
        for request in _requests(app, options):
            stages.check(request)


def resume(arguments: list[str]) -> None:
    """Go on from a run's newest whole checkpoint."""
    parser = Parser(prog="seqtrain resume", description=resume.__doc__)
    parser.add_argument("run", type=Path, metavar="RUN", help="the run folder")
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="hardware, logging, limits"
    )
    parser.add_trust()
    options = parser.parse_intermixed_args(arguments)
    tune_memory()
    stages.start(stages.resumption(options.run, options.overrides, options.trust))


def compare(arguments: list[str]) -> None:
    """Print one table of runs, best first: the keys that differ, and each saved model's scores."""
    parser = Parser(prog="seqtrain compare", description=compare.__doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="or a sweep's folder")
    parser.add_argument("--format", choices=list(FORMATS), help="default: by --output, or a table")
    parser.add_argument("--output", type=Path, help="default: stdout")
    parser.add_argument("--over", metavar="KEY", help="average over it, as over seed, and test")
    parser.add_argument("--metrics", metavar="A,B", help="the scores to show")
    parser.add_argument("--all", action="store_true", help="every column, as in CSV and JSON")
    options = parser.parse_intermixed_args(arguments)
    ending = options.output.suffix.lower() if options.output else ""
    format = options.format or ENDINGS.get(ending, "table")
    metrics = options.metrics.split(",") if options.metrics else []
    columns = Columns(metrics, is_full=options.all or format in ("csv", "json"))
    runs = [run for path in options.runs for run in runs_in(path)]
    lines = list(comparison(runs, format, columns, options.over))
    data = [file for run in runs for file in named_files(read_config_file(run)[0])]
    with Outputs(others=data).text(options.output) as stream:
        stream.writelines(f"{line if options.output else printable(line)}\n" for line in lines)
