"""The commands that train, and the one that compares runs."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from hydra._internal.hydra import Hydra
from hydra.types import RunMode
from omegaconf import OmegaConf

from seqtrain.allocator import tune_memory
from seqtrain.cli.shell import Parser
from seqtrain.config.compose import Request, override, single_request
from seqtrain.config.loader import PRIMARY, Loader, hydra_in_use
from seqtrain.config.overrides import in_grammar
from seqtrain.config.stored import as_yaml, read_config
from seqtrain.config.tree import to_tree
from seqtrain.distributed.devices import under_torchrun
from seqtrain.errors import RunError, UserError
from seqtrain.store.files import text_output
from seqtrain.store.kinds import find_run, refuse_overwriting, require_trainable
from seqtrain.sweeps.compare import FORMATS, comparison
from seqtrain.sweeps.results import runs_in
from seqtrain.sweeps.sweep import Sweep
from seqtrain.training import start
from seqtrain.training.resume import relocated

_INFO = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]


def _parse(parser: Parser, arguments: list[str]) -> Namespace:
    """Hydra's flags, which here may also stand between the overrides."""
    add = parser.add_argument
    add("overrides", nargs="*", metavar="key=value", help="+recipe=NAME, and keys")
    add("--cfg", "-c", choices=["job", "hydra", "all"], help="print the config and stop")
    add("--package", "-p", help="with --cfg: only this section")
    add("--resolve", action="store_true", help="with --cfg; that of a job is always resolved")
    add("--multirun", "-m", action="store_true", help="one job for each of key=a,b")
    add("--run", "-r", action="store_true", help="one job, which is the default")
    add("--config-dir", "-cd", "--config-path", "-cp", type=Path, action="append", default=[],
        metavar="DIR", help="a folder of your own configs")  # fmt: skip
    add("--config-name", "-cn", default=PRIMARY, help="a primary config in it")
    add("--info", "-i", nargs="?", const="all", metavar="WHAT", help=", ".join(_INFO))
    add("--shell-completion", "-sc", action="store_true", help="with install=bash, zsh or fish")
    add("--hydra-help", action="store_true", help="list Hydra's own config groups")
    options = parser.parse_intermixed_args(arguments)
    if options.info and "=" in options.info:  # a bare --info has taken an override for its value
        options.overrides, options.info = [options.info, *options.overrides], "all"
    if options.info not in (None, *_INFO):
        parser.error(f"--info takes one of {', '.join(_INFO)}")
    options.config_name = options.config_name.removesuffix(".yaml")
    return options


class _Command:
    """The jobs that a command line asks for."""

    def __init__(self, options: Namespace) -> None:
        self.loader, self.name = Loader(options.config_dir), options.config_name
        self.hydra, self._arguments = Hydra("seqtrain", self.loader), options.overrides
        is_sweep = options.multirun or "hydra.mode=MULTIRUN" in options.overrides
        if not is_sweep and (options.config_dir or Path("recipes").is_dir()):
            is_sweep = self._sets_multirun()
        self.mode = RunMode.MULTIRUN if is_sweep else RunMode.RUN

    def _sets_multirun(self) -> bool:
        """One of the user's own configs may."""
        overrides = self.loader.translated(self._arguments, self.name, RunMode.MULTIRUN)
        return bool(self.hydra.get_mode(self.name, overrides) == RunMode.MULTIRUN)

    @property
    def overrides(self) -> list[str]:
        return self.loader.translated(self._arguments, self.name, self.mode)

    def sweep(self) -> Sweep:
        return Sweep(self.loader, self.name, self.overrides)

    def load(self) -> Any:
        return self.loader.load_configuration(self.name, self.overrides, self.mode)

    def requests(self) -> list[Request]:
        if self.mode is RunMode.MULTIRUN:
            return list(self.sweep().requests())
        return [single_request(self.load())]


def _show(command: _Command, options: Namespace, parser: Parser) -> bool:
    """Answer a flag that only prints, and return whether there was one."""
    hydra, name = command.hydra, command.name
    if options.shell_completion:
        hydra.shell_completion(name, options.overrides)
    elif options.hydra_help:
        hydra.hydra_help(name, parser, Namespace(overrides=command.overrides))
    elif options.info:
        hydra.show_info(options.info, name, command.overrides, command.mode)
    elif options.cfg == "job":
        trees: Iterable[Any] = (to_tree(request.config) for request in command.requests())
        if options.package not in (None, "_global_"):
            trees = [_section(tree, options.package) for tree in trees]
        print("---\n".join(map(as_yaml, trees)), end="")
    elif options.cfg:
        hydra.show_cfg(name, command.overrides, options.cfg, options.package, options.resolve)
    else:
        return False
    return True


def _section(tree: Any, package: str) -> Any:
    for name in package.split("."):
        if not isinstance(tree, dict) or name not in tree:
            raise UserError(f"--package: the config has no {package}.")
        tree = tree[name]
    return tree


def train(arguments: list[str]) -> None:
    parser = Parser(prog="seqtrain")
    options = _parse(parser, arguments)
    with hydra_in_use():
        command = _Command(options)
        if _show(command, options, parser):
            return
        if command.mode is RunMode.MULTIRUN:
            for line in command.sweep().run():
                print(line, flush=True)
            return
        loaded = command.load()
        request = single_request(loaded)
    tune_memory()
    if _needs_hydras_job(loaded.hydra):
        _train_as_hydras_job(command, request)
    else:
        start.start(request)


def _needs_hydras_job(hydra: Any) -> bool:
    """Hydra's job makes its folder before any check, so it is used only where it counts."""
    has_logging = OmegaConf.select(hydra, "job_logging.root") is not None
    job = hydra.job
    return bool(hydra.callbacks or job.env_set or job.chdir or hydra.output_subdir or has_logging)


def _train_as_hydras_job(command: _Command, request: Request) -> None:
    run = request.config.run
    run.dir = run.dir or str(start.new_folder(request.config))
    require_trainable(Path(run.dir))

    def job(_: object) -> Exception | None:
        try:
            start.start(request)
        except (UserError, RunError) as error:
            return error  # Hydra would add lines of its own to it
        return None

    overrides = [*command.overrides, f"hydra.run.dir={in_grammar('run.dir', run.dir)}"]
    with hydra_in_use():
        error = command.hydra.run(command.name, job, overrides).return_value
    if error:
        raise error


def check(arguments: list[str]) -> None:
    """Do everything that comes before the first update, print the plan, and stop."""
    parser = Parser(prog="seqtrain check", description=check.__doc__)
    options = _parse(parser, arguments)
    with hydra_in_use():
        command = _Command(options)
        requests = [] if _show(command, options, parser) else command.requests()
    tune_memory()
    for request in requests:
        start.check(request)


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


def compare(arguments: list[str]) -> None:
    """Print one table of runs, best first: the keys that differ, and each saved model's scores."""
    parser = Parser(prog="seqtrain compare", description=compare.__doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="or a sweep's folder")
    parser.add_argument("--format", choices=list(FORMATS), help="default: by --output, or a table")
    parser.add_argument("--output", type=Path, help="default: stdout")
    options = parser.parse_intermixed_args(arguments)
    refuse_overwriting([], [options.output])
    ending = options.output.suffix[1:].lower() if options.output else ""
    format = options.format or (ending if ending in FORMATS else "table")
    lines = list(comparison([run for path in options.runs for run in runs_in(path)], format))
    with text_output(options.output) if options.output else nullcontext(sys.stdout) as stream:
        stream.writelines(f"{line}\n" for line in lines)
