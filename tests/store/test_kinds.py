"""What each command does with each kind of folder."""

import errno
import os
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

import seqtrain
from seqtrain.store.files import FORMAT
from seqtrain.store.kinds import Kind, kind_of
from tests.support import after_update, assert_same_run, rows, snapshot, toy_pairs, write_split

WEIGHTS = Path("run/model/model.safetensors")


@pytest.fixture
def job(tmp_path, job):
    test = write_split(tmp_path, "test", toy_pairs(2, 3))
    return [*job, *test, "train.max_updates=6", "train.valid_every=2", "train.best_by=loss"]


@pytest.fixture
def finished(job, cli):
    cli(*job, "run.dir=run")


@pytest.mark.slow
def test_each_kind_is_told_apart(job, cli, crash):
    Path("data").mkdir()
    Path("data/notes.txt").touch()
    assert kind_of(Path("absent")) is kind_of(Path("data")) is Kind.EMPTY
    crash(3, *job, "run.dir=run")
    assert kind_of(Path("run")) is Kind.UNDER_WAY
    cli("resume", "run")
    assert (kind_of(Path("run")), kind_of(Path("run/model"))) == (Kind.FINISHED, Kind.MODEL)
    others = ["run/checkpoints", "run/tensorboard/new", "run/vocab", "train.source"]
    assert {kind_of(Path(name)) for name in others} == {Kind.OTHER}
    shutil.rmtree("run/checkpoints")
    assert kind_of(Path("run")) is Kind.WITHOUT_CHECKPOINTS
    Path("run/config.yaml").write_text("{")
    assert kind_of(Path("run")) is Kind.DAMAGED


@pytest.mark.parametrize("gone", [["checkpoints"], ["checkpoints", "model"], ["config.yaml"]])
def test_a_run_that_cannot_go_on_is_refused_untouched(finished, job, refused, gone):
    for name in gone:
        os.rename(f"run/{name}", name)
    before = snapshot(".")
    for command in ([*job, "run.dir=run"], ["resume", "run"]):
        assert ("train.init_from=" in refused(*command)) == ("model" not in gone)
    assert snapshot(".") == before


def test_a_model_is_not_trained_into_or_written_over(finished, job, refused):
    shutil.copytree("run/model", "copy")
    before = snapshot(".")
    for folder in ("copy", "run/model"):
        assert "is a model, not a run" in refused(*job, f"run.dir={folder}")
        for name in ("model.safetensors", "config.yaml", "shared.json"):
            output = f"--output={folder}/{name}"
            assert "belongs to" in refused("predict", "run", "--input=valid.source", output)
    assert "part of the run" in refused(
        "tool", "average_checkpoints", "run", "--output=run/checkpoints/a"
    )
    assert snapshot(".") == before
    assert not Path("copy/.lock").exists()


@pytest.mark.parametrize("gone", ["model", "model/model.safetensors", "model/vocab.json", "vocab"])
def test_what_has_gone_from_a_finished_run_is_written_again(finished, cli, gone):
    before = snapshot("run/model"), rows("run")
    os.rename(f"run/{gone}", "moved")
    cli("resume", "run")
    assert (snapshot("run/model"), rows("run")) == before


@pytest.mark.parametrize("update", [3, 5])
@pytest.mark.parametrize(
    "gone", ["model", "checkpoints", "tensorboard", "outputs", "metrics.jsonl"]
)
@pytest.mark.slow
def test_a_run_goes_on_when_a_part_is_taken_away_under_it(job, cli, gone, update):
    cli(*job, "run.dir=unbroken")
    with after_update(update, lambda: os.rename(f"run/{gone}", "moved")):
        assert "warning: TensorBoard" not in cli(*job, "run.dir=run").err
    assert_same_run("run", "unbroken")
    assert Path("run", gone).exists()
    assert WEIGHTS.read_bytes() == Path("unbroken/model/model.safetensors").read_bytes()
    assert seqtrain.load("run").predict("fox")


@pytest.mark.slow
def test_a_run_that_is_moved_while_it_trains_stops_and_resumes_at_its_new_place(job, cli):
    with after_update(3, lambda: os.rename("run", "moved")):
        assert "has been moved" in cli(*job, "run.dir=run", status=1).err
    assert not Path("run").exists()
    assert "resuming after update 2" in cli("resume", "moved").err


def test_the_best_model_outlives_its_checkpoint(job, cli):
    cli(*job, "train.keep_checkpoints=9", "run.dir=run")
    best = WEIGHTS.read_bytes()
    for update in (4, 6):
        shutil.rmtree(f"run/checkpoints/update-0000000{update}")
    assert "from update 6" in cli("resume", "run", "train.max_updates=3").err
    assert WEIGHTS.read_bytes() == best


def test_other_weights_in_the_model_folder_are_set_aside(finished, cli):
    cli("tool", "average_checkpoints", "run", "--output=mean")
    mean = Path("mean/model.safetensors").read_bytes()
    shutil.rmtree("run/model")
    os.rename("mean", "run/model")
    assert "is kept as" in cli("resume", "run", "train.max_updates=8").err
    assert Path("run/model.kept-1/model.safetensors").read_bytes() == mean != WEIGHTS.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_nothing_outside_the_run_changes_through_a_link(tmp_path, job, cli, crash, refused, link):
    crash(3, *job, "run.dir=run")
    os.mkdir("outside")
    folders = ["model", "tensorboard", "outputs"] if link is os.symlink else []
    for name in ["metrics.jsonl", "train.log", "config.yaml", *folders]:
        os.rename(f"run/{name}", f"outside/{name}")
        link(tmp_path / "outside" / name, f"run/{name}")
    before = snapshot("outside")
    cli("resume", "run")
    assert snapshot("outside") == before
    assert [row["update"] for row in rows("run", "train")] == [1, 2, 3, 4, 5, 6]
    os.symlink(Path("run/checkpoints").rename(tmp_path / "elsewhere"), "run/checkpoints")
    assert "is a link" in refused("resume", "run", "train.max_updates=8")


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("config.yaml", "heads: 4", "heads: 3"),
        ("config.yaml", "dim: 16", "dim: auto"),
        ("config.yaml", "dim: 16", "dim: 32"),
        ("config.yaml", "chosen:", "chosen: 5\nother:"),
        ("config.yaml", "kind: word", "kind: [1]"),
        ("config.yaml", f"format: {FORMAT}", "- ["),
        ("vocab.json", '"target"', '"other"'),
        ("vocab.json", '"shared.json"', "7"),
        ("shared.json", "fox", "fix"),
    ],
)
def test_a_damaged_model_is_one_clear_error(finished, refused, name, old, new):
    path = Path("run/model", name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    assert "damaged" in refused("predict", "run", "--input=valid.source")


def test_a_score_that_is_not_a_number_is_an_error(finished, refused):
    save_file({name: tensor * float("nan") for name, tensor in load_file(WEIGHTS).items()}, WEIGHTS)
    pairs = ["--source=test.source", "--target=test.target"]
    for command in (["evaluate"], ["predict", "--input=test.source"], ["score", *pairs]):
        assert "is not finite" in refused(command[0], "run", *command[1:])


def test_an_empty_mount_point_takes_an_output(finished, cli, monkeypatch):
    replace = os.replace

    def busy(source, target):
        if Path(target).name == "mounted":
            raise OSError(errno.EBUSY, "Device or resource busy")
        replace(source, target)

    os.mkdir("mounted")
    monkeypatch.setattr(os, "replace", busy)
    cli("tool", "average_checkpoints", "run", "--output=mounted")
    assert seqtrain.load("mounted").predict("fox")
    assert not list(Path("mounted").glob(".*"))
