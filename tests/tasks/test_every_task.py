"""What every kind of job has to pass."""

import json
import shutil

import pytest

from tests.jobs import JOBS, job_of
from tests.programs.measure import assert_same, measure, measure_on_ranks
from tests.support import assert_same_run, close_to, rows

SLOW_JOBS = [pytest.param(name, marks=pytest.mark.slow) for name in JOBS if name != "transformer"]
every_job = pytest.mark.parametrize("name", ["transformer", *SLOW_JOBS])
SETUPS = {
    "whole": [],
    "singles": ["batch.micro_tokens=1", "batch.valid_tokens=1"],
    "sharded": ["parallel=fsdp", "batch.micro_tokens=40", "parallel.activation_checkpointing=true"],
}


@pytest.mark.slow
def test_one_two_and_three_ranks_get_the_same_gradients_and_metrics(tmp_path, subtests):
    jobs = {name: [*job_of(name, tmp_path), "model.dropout=0.2"] for name in JOBS}
    expected = {name: measure(job) for name, job in jobs.items()}
    assert all(found["last"]["examples"] == 1 for n, found in expected.items() if n != "blocks")
    cases = {
        f"{n}/{setup}": job + keys for n, job in jobs.items() for setup, keys in SETUPS.items()
    }
    by_rank = measure_on_ranks(tmp_path, cases, (2, 3))
    assert len(by_rank) == 5
    for case in cases:
        with subtests.test(case):
            for results in by_rank.values():
                assert_same(results[case], expected[case.partition("/")[0]])


@every_job
def test_batching_changes_neither_gradients_nor_validation(tmp_path, name):
    job = job_of(name, tmp_path, train=41, valid=35)  # enough for attention to work in bands
    job += ["batch.sentences=40", "model.dropout=0.2"]
    expected = measure(job)
    assert expected["first"]["grad_norm"] > 0
    assert_same(
        measure([*job, *SETUPS["singles"], "parallel.activation_checkpointing=true"]), expected
    )
    without_dropout = measure([*job, "model.dropout=0", "data.valid.limit=2"])
    assert without_dropout["first"]["sums"] != pytest.approx(expected["first"]["sums"], rel=1e-5)


@every_job
def test_a_resume_with_dropout_is_bit_identical_and_the_model_stands_alone(tmp_path, cli, name):
    keys = ["model.dropout=0.2", "batch.micro_tokens=60", "train.max_updates=5"]
    cli(
        *job_of(name, tmp_path),
        *keys,
        "train.valid_every=2",
        "train.keep_checkpoints=9",
        "run.dir=a",
    )
    for source in tmp_path.glob("tiny-*"):
        shutil.rmtree(source)
    shutil.copytree("a", "b")
    for later in sorted((tmp_path / "b/checkpoints").glob("update-*"))[1:]:
        shutil.rmtree(later)
    assert "resuming after update 2" in cli("resume", "b").err
    assert_same_run("b", "a")

    shutil.move("b/model", "moved")
    scores = json.loads(cli("evaluate", "moved", "--path", f"{name}.valid.jsonl").out)
    assert any(
        {key: row[key] for key in scores} == close_to(scores, 1e-5) for row in rows("a", "valid")
    )


@every_job
def test_bfloat16_gives_about_the_same_loss_and_a_gradient_for_the_same_weights(tmp_path, name):
    job = job_of(name, tmp_path, valid=2)
    half, full = (
        measure([*job, f"parallel.precision={p}"])["first"] for p in ("bfloat16", "float32")
    )
    assert half["sums"] == pytest.approx(full["sums"], rel=0.05)
    assert (half["gradient"] - full["gradient"]).norm() < 0.3 * full["gradient"].norm()


@pytest.mark.slow
@every_job
def test_it_learns_its_toy_problem(tmp_path, cli, name):
    keys = ["batch.sentences=32", "train.max_updates=300", "train.max_epochs=null", "optim=muon"]
    keys += ["optim.lr=1e-2", "train.log_every=20", "train.valid_every=null"]
    job = job_of(name, tmp_path, train=800, valid=100)
    cli(*job, *keys, *["model.dropout=0.1"] * (name == "unsupervised"), "run.dir=run")
    losses, valid = [row["loss"] for row in rows("run", "train")], rows("run", "valid")[-1]
    if name == "lora":  # its frozen, random output layer lets the loss fall only to 0.92
        assert losses[-1] < 0.95 * losses[0]
    elif name == "unsupervised":  # it has no labels to score
        assert losses[-1] < 0.9 * losses[0]
    elif name == "blocks":
        assert valid["ppl"] < 15
    elif name == "supervised":
        assert valid["spearman"] > 80
    else:
        # The tiny T5 is the slowest learner: after these 300 updates it still gets 10% wrong.
        assert valid["sequence_error"] <= (15 if name == "t5" else 5)
