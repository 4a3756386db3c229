"""seqtrain as a Hydra application, which leaves Hydra as it found it: the caller may be one too."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import hydra
import yaml
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from seqtrain.config.options import DEFAULT_OPTIONS, not_yaml
from seqtrain.config.overrides import translated
from seqtrain.config.recipes import RecipeSource
from seqtrain.errors import UserError, install_hint, suggestion
from seqtrain.resources import CONF

PRIMARY = "config"
_VERSION = "1.3"
_FULL_ERROR = "HYDRA_FULL_ERROR"
_EXTRAS = {"joblib": "joblib", "optuna": "optuna", "submitit": "slurm"}


class _SearchPath(SearchPathPlugin):
    config_dirs: ClassVar[Sequence[Path] | None] = None  # None outside `App`

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.config_dirs is not None:
            folders = os.pathsep.join(map(str, self.config_dirs))
            search_path.prepend("seqtrain", f"{RecipeSource.scheme()}://{folders}")
            for folder in self.config_dirs:
                search_path.append("command-line", f"file://{folder}")


@dataclass(frozen=True)
class App:
    config_dirs: tuple[Path, ...] = ()
    config_name: str = PRIMARY

    def overrides(self, arguments: Sequence[str], is_sweep: bool = False) -> list[str]:
        """Return the user's arguments in Hydra's grammar."""
        groups = [path.name for folder in self.config_dirs for path in folder.glob("*/")]
        listed = list(DEFAULT_OPTIONS)
        if self.config_name != PRIMARY:
            with self.loader() as loader:
                defaults = loader.compute_defaults_list(self.config_name, [], RunMode.RUN)
            listed = list(defaults.overrides.known_choices)
        return translated(arguments, groups, listed, is_sweep)

    @contextmanager
    def loader(self) -> Iterator[ConfigLoader]:
        with self._in_use(), hydra.initialize_config_dir(str(CONF), "seqtrain", _VERSION):
            yield GlobalHydra.instance().config_loader()

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        with self.loader():
            return hydra.compose(self.config_name, list(overrides), return_hydra_config=True)

    def main(self, arguments: Sequence[str], job: Callable[[DictConfig], Any]) -> None:
        """Hand a command line to Hydra, which calls `job` for each of its jobs."""

        def task(config: DictConfig) -> Any:
            return job(config)

        command = [sys.argv[0], f"--config-name={self.config_name}", *arguments]
        with self._in_use(), _raising_errors(), _set_for_now(sys, "argv", command):
            hydra.main(str(CONF), self.config_name, _VERSION)(task)()

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        Plugins.instance().register(RecipeSource)
        Plugins.instance().register(_SearchPath)
        root = logging.getLogger()  # --info has it print everything
        level = root.level
        with (
            _set_for_now(_SearchPath, "config_dirs", self.config_dirs),
            _set_for_now(GlobalHydra.instance(), "hydra", None),
            _set_for_now(HydraConfig.instance(), "cfg", None),
            _set_for_now(hydra.version.VersionBase.instance(), "version_base", None),
            _set_for_now(root, "handlers", list(root.handlers)),
            hydras_errors(),
        ):
            try:
                yield
            finally:
                root.setLevel(level)


@contextmanager
def _raising_errors() -> Iterator[None]:
    """Or else Hydra prints an error, and exits."""
    before = os.environ.get(_FULL_ERROR)
    os.environ[_FULL_ERROR] = "1"
    try:
        yield
    finally:
        del os.environ[_FULL_ERROR]
        if before is not None:
            os.environ[_FULL_ERROR] = before


@contextmanager
def _set_for_now(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def as_current(composed: DictConfig) -> Iterator[None]:
    """Let `${hydra:...}` refer to this config, as it does inside a job."""
    with _set_for_now(HydraConfig.instance(), "cfg", None), hydras_errors():
        HydraConfig.instance().set_config(composed)
        yield


@contextmanager
def hydras_errors() -> Iterator[None]:
    try:
        yield
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise not_yaml(error, mark.name if mark else "a config") from None
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_one_line(error)) from None


def _one_line(error: BaseException) -> str:
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        if group.startswith("hydra/") and (extra := _EXTRAS.get(option.partition("_")[0])):
            return str(install_hint(f"{group}={option}", extra))
        if error.options:
            return f"unknown option {group}={option}. {suggestion(option, error.options)}"
    lines = str(error).strip().partition("\n\n")[0].partition("\n    full_key")[0].splitlines()
    key = f"{error.full_key}: " if getattr(error, "full_key", None) else ""  # type: ignore[attr-defined]
    cause = f" {_one_line(error.__cause__)}" if error.__cause__ else ""
    return key + " ".join(line.strip() for line in lines[:4]) + cause
