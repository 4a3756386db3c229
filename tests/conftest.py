import copy
import functools
import os
import re
import socket
from dataclasses import dataclass

import pytest
import torch
from hypothesis import settings
from omegaconf import OmegaConf, open_dict, read_write

from seqtrain.cli.main import main
from seqtrain.config.app import App
from seqtrain.config.overrides import parse
from tests.support import ROOT, after_update, die, toy_job, toy_pairs, write_split

os.environ["HF_HUB_OFFLINE"] = "1"  # before any test imports transformers
os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1,localhost"
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
HYDRAS_COMPOSE = App.compose


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs CUDA"))


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory, closed_port):
    os.environ.pop("SEQTRAIN_DATA_MIRROR", None)
    os.environ.update(
        SEQTRAIN_CACHE=str(tmp_path_factory.mktemp("cache")),
        PYTHONPATH=str(ROOT),
        OMP_NUM_THREADS="1",
        GLOO_SOCKET_IFNAME="lo",
        https_proxy=f"http://127.0.0.1:{closed_port}",  # so that no download leaves the machine
    )
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@functools.cache
def composed_options(options):
    return HYDRAS_COMPOSE(App(), options)


@pytest.fixture(autouse=True)
def compose_options_once(request, monkeypatch):
    """Hydra takes as long as a tiny run. Outside tests/config, keys go onto a kept composition."""

    def compose(app, overrides):
        options = tuple(override for override in overrides if not override.startswith("++"))
        if app != App() or os.path.exists("recipes") or re.search("%|hydra", " ".join(options)):
            return HYDRAS_COMPOSE(app, overrides)
        config = copy.deepcopy(composed_options(options))
        with read_write(config), open_dict(config):
            for key in map(parse, (override for override in overrides if override not in options)):
                OmegaConf.update(config, key.key_or_group, key.value(), force_add=True)
            config.hydra.overrides.task = list(overrides)
            config.hydra.runtime.cwd = os.getcwd()
        return config

    if request.path.parent.name != "config":
        monkeypatch.setattr(App, "compose", compose)


@pytest.fixture
def job(tmp_path):
    return toy_job(tmp_path)


@pytest.fixture(scope="session")
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def local_trackers(tmp_path, monkeypatch, closed_port):
    settings = {
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "WANDB_MODE": "offline",
        "WANDB_BASE_URL": f"http://127.0.0.1:{closed_port}",  # some versions call it even offline
        "WANDB_ERROR_REPORTING": "false",
        **{f"WANDB_{name}_DIR": str(tmp_path / "wandb") for name in ("CONFIG", "CACHE", "DATA")},
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


@dataclass
class Result:
    out: str
    err: str


@pytest.fixture
def cli(capfd):
    """Run a command in this process, and check its exit status."""

    def run(*arguments, status=0):
        capfd.readouterr()
        found = main([str(argument) for argument in arguments])
        result = Result(*capfd.readouterr())
        assert found == status, result.err
        assert "Traceback" not in result.err
        return result

    return run


@pytest.fixture
def refused(cli):
    """Run a command that has to end with one message, and return that."""

    def run(*arguments):
        errors = [
            line
            for line in cli(*arguments, status=2).err.splitlines()
            if line.startswith("error: ")
        ]
        assert len(errors) == 1
        return errors[0]

    return run


@pytest.fixture
def crash(cli):
    """Run a command that ends abruptly after some update."""

    def run(update, *arguments):
        with after_update(update, die):
            cli(*arguments, status=137)

    return run


@pytest.fixture(scope="session")
def trained(tmp_path_factory, environment):
    """A run that has learnt the toy job, with a SentencePiece vocabulary."""
    folder = tmp_path_factory.mktemp("trained")
    arguments = [
        *toy_job(folder, train=1500, valid=30),
        *write_split(folder, "test", toy_pairs(20, seed=2)),
        "vocab=sentencepiece", "vocab.size=420", "model.dim=48", "model.heads=2",
        "batch.tokens=300",
        "optim.lr=1e-2", "train.max_updates=300", "train.valid_every=100", "train.log_every=50",
        "train.keep_checkpoints=3", f"run.dir={folder / 'run'}",
    ]  # fmt: skip
    assert main(arguments) == 0
    return folder / "run"


@pytest.fixture(scope="session")
def exported(trained):
    folder = trained.parent / "export"
    assert main(["export", str(trained), "--format=ctranslate2", f"--output={folder}"]) == 0
    return folder
