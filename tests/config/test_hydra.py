"""What comes with Hydra: a user's own groups and configs, its flags and its settings."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import rows, start

RECIPE = "+recipe=translation"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.fixture
def config_of(cli):
    return lambda *arguments: yaml.safe_load(cli(*arguments, "--cfg", "job").out)


def test_an_option_of_ones_own_extends_a_shipped_one(config_of, refused):
    write("mine/optim/gentle.yaml", "defaults: [adamw]\nlr: 1e-5\n")
    optim = config_of("--config-dir", "mine", RECIPE, "optim=gentle", "optim.beta1=0.5")["optim"]
    assert (optim["kind"], optim["lr"], optim["beta1"]) == ("adamw", 1e-5, 0.5)
    assert "Did you mean gentle?" in refused("--config-dir", "mine", RECIPE, "optim=gentel")

    write("mine/optim/gentle.yaml", "defaults: [adamw]\nlrr: 1e-5\n")
    message = refused("--config-dir", "mine", RECIPE, "optim=gentle")
    assert "optim/gentle.yaml" in message
    assert "Did you mean optim.lr?" in message


def test_a_group_of_ones_own_sets_keys_of_any_section(config_of):
    write(
        "mine/experiment/small.yaml",
        "# @package _global_\ndefaults:\n  - override /optim: sgd\nseed: 7\nmodel: {dim: 64}\n",
    )
    config = config_of("-cd", "mine", RECIPE, "+experiment=small", "seed=8")
    assert (config["optim"]["kind"], config["model"]["dim"], config["seed"]) == ("sgd", 64, 8)


def test_a_primary_config_of_ones_own(config_of):
    write("mine/job.yaml", "defaults: [config, {recipe: quickstart}, _self_]\nseed: 3\n")
    config = config_of("--config-dir=mine", "--config-name=job", "optim=sgd")
    expected = config_of("+recipe=quickstart", "optim=sgd", "seed=3")
    assert config == expected


def test_a_file_that_a_shipped_option_hides_is_refused(job, refused):
    write("mine/optim/sgd.yaml", "kind: sgd\nlr: 5\n")
    assert "sgd.yaml is not used" in refused("-cd", "mine", *job, "optim=sgd")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--info", "defaults"], "recipe/translation"),
        (["--info", "searchpath"], "pkg://hydra.conf"),
        (["--info", "defaults-tree"], "optim: "),
        (["--info"], "Installed Hydra Plugins"),
        (["--cfg", "hydra"], "BasicSweeper"),
        (["--cfg", "all", "--resolve"], "beam_size"),
        (["--cfg", "job", "--package", "vocab"], "kind: sentencepiece"),
    ],
)
def test_flags_that_print_create_nothing(tmp_path, cli, flags, expected):
    assert expected in cli(RECIPE, *flags).out
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_hydras_help(tmp_path):
    """It closes all logging handlers, so it gets a process of its own."""
    assert "hydra/launcher: basic, joblib" in start("--hydra-help").communicate()[0]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("optim=m", "optim=muon"),
        ("+recipe=quick", "+recipe=quickstart"),
        ("train.max_ep", "train.max_epochs="),
    ],
)
def test_tab_completion(cli, monkeypatch, line, expected):
    assert "complete -o" in cli("-sc", "install=bash").out
    monkeypatch.setenv("COMP_LINE", f"seqtrain {line}")
    assert cli("-sc", "query=bash").out.split() == [expected]


def test_hydras_run_folder_applies_unless_run_dir_is_set(tmp_path, job, cli):
    before = set(tmp_path.iterdir())
    job = [*job, "train.max_updates=1", "hydra.run.dir=by-hydra/${seed}"]
    cli(*job)
    cli(*job, "run.dir=typed")
    assert rows("by-hydra/1") and rows("typed")
    assert {path.name for path in set(tmp_path.iterdir()) - before} == {"by-hydra", "typed"}


@pytest.mark.slow
def test_hydras_job_settings_apply(job, cli, monkeypatch):
    job = [*job, "train.max_updates=1", "run.dir=run", "hydra.output_subdir=.hydra"]
    cli(*job)
    assert "max_updates=1" in Path("run/.hydra/overrides.yaml").read_text()
    assert "is finished" in cli(*job).err


def test_help_imports_neither_torch_nor_hydra():
    command = [sys.executable, "-X", "importtime", "-m", "seqtrain", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not {"torch", "hydra"} & {line.split("|")[-1].strip() for line in imports.splitlines()}
