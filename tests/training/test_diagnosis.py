"""A run that did not learn says so."""

import re

import pytest

import seqtrain
from tests.support import SCRIPTED, rows, toy_pairs, write_split


@pytest.fixture
def job(job):
    return [*job, "run.dir=run"]


def test_a_warm_up_that_outlasts_the_run_is_named_before_and_after(job, cli):
    job = [*job, "schedule=inverse_sqrt", "train.max_updates=20"]
    advice = re.search(r"Set (schedule.warmup_updates=\d+)", cli("check", *job).err)[1]
    assert "warm-up" not in cli("check", *job, advice).err
    assert "ended inside its warm-up" in cli(*job).err


def test_a_score_at_its_floor_and_capped_outputs_are_named(job, cli):
    keys = ["optim.lr=0", "train.max_updates=1", "train.best_by=bleu", "decode.max_length=1"]
    last = "".join(cli(*job, *keys).err.splitlines()[-3:])
    assert "bleu never left its floor" in last
    assert "hit the length cap" in last


def test_validation_that_gets_worse_from_the_start_is_named(tmp_path, job, cli):
    sources, targets = zip(*toy_pairs(20), strict=True)
    write_split(tmp_path, "valid", list(zip(sources[1:], targets, strict=False)))  # misaligned
    keys = ["task.metrics=[]", "train.best_by=loss", "train.max_updates=60", "train.valid_every=20"]
    assert "got worse from the start" in cli(*job, *keys, "optim.lr=0.03").err


def test_a_run_that_has_learnt_gets_no_such_warning(trained):
    assert not re.search("floor|warm-up|length cap|got worse", (trained / "train.log").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    "metric",
    [
        ["task.metrics=[bleu]", "train.best_by=bleu", "decode.max_length=1"],
        [SCRIPTED, f"task.scores={[7] * 9}", "train.best_by=scripted"],
    ],
)
def test_patience_waits_while_the_score_is_at_its_floor_and_the_loss_falls(job, cli, metric):
    job = [*job, *metric, "train.max_updates=6", "train.valid_every=1", "train.patience=2"]
    cli(*job, "optim.lr=1e-3")
    assert rows("run", "valid")[-1]["update"] == 6
    cli(*job, "optim.lr=0", "run.dir=stuck")
    assert rows("stuck", "valid")[-1]["update"] == 3


def test_extending_a_models_vocabulary_leaves_known_text_alone(tmp_path, trained, cli):
    pairs = [(f"{s} redfox лиса", f"{t} REDFOX ЛИСА") for s, t in toy_pairs(60)]
    keys = [f"train.init_from={trained}", "vocab.extend=40", "optim.lr=0", "train.max_updates=1"]
    cli("+recipe=translation", *write_split(tmp_path, "train", pairs), *keys, "run.dir=new")
    old, new = (seqtrain.load(run).score(["redfox"], ["REDFOX"]) for run in (trained, "new"))
    assert new == pytest.approx(old, abs=0.5)
    tokens = seqtrain.load("new").n_best(["x"], 1, prefix="ЛИСА REDFOX ")[0][0].tokens
    assert tokens[0] == "▁ЛИСА" and tokens[1] != "▁REDFOX"

    write_split(tmp_path, "train", toy_pairs(60))
    job = [
        "+recipe=translation",
        "data.train.source=train.source",
        "data.train.target=train.target",
    ]
    assert "vocab.extend has added nothing" in cli("check", *job, *keys).err
