"""A user's plug-in is as good as a built-in."""

import ast
import ctypes
import logging
import os
import random
from pathlib import Path

import numpy as np
import pytest
import torch

import seqtrain
from tests.jobs import job_of, write_table
from tests.programs.measure import assert_same, measure, measure_on_ranks
from tests.support import (
    ROOT,
    assert_same_run,
    final_weights,
    finish,
    prepared,
    rows,
    start,
    toy_job,
    toy_pairs,
)  # fmt: skip
from tests.tiny_models import tiny_model

pytestmark = pytest.mark.slow

METRIC = "tests.plugins.brevity.METRIC"
SPEECH = "task._target_=tests.plugins.length_loss.WithSpeakingRate"
REGRESSION = "task._target_=tests.plugins.regression.Regression"


def reviews(folder, split, number):
    pairs = toy_pairs(number, number)
    table = [{"review": text, "stars": 1 + 3 * ("fox" in text)} for text, _ in pairs]
    return f"data.{split}.path={write_table(folder / f'reviews.{split}.jsonl', table)}"


def regression(folder):
    job = [key for key in toy_job(folder) if not key.startswith(("data.", "decode."))]
    return [
        *job,
        REGRESSION,
        "train.best_by=loss",
        reviews(folder, "train", 61),
        reviews(folder, "valid", 7),
    ]


def joined(folder):
    keys = ["_target_=tests.plugins.noise.Joined", "rate=0.5"]
    return [*toy_job(folder), *(f"augment.transforms.join.{key}" for key in keys)]


PLUGGED = {
    "metric": lambda f: [*toy_job(f), f"task.metrics=[chrf,{METRIC}]", "train.best_by=same_length"],
    "speech": lambda f: [*job_of("speech", f), SPEECH, "task.weight=0.1"],
    "regression": regression,
    "transform": joined,
}


def test_they_import_public_names_only():
    for name in ("brevity", "length_loss", "regression", "noise"):
        for node in ast.walk(ast.parse((ROOT / f"tests/plugins/{name}.py").read_text())):
            assert not (isinstance(node, ast.ImportFrom) and "seqtrain" in node.module)
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "seqtrain":
                assert node.attr in seqtrain.__all__


def test_each_trains_the_same_on_one_and_three_ranks(tmp_path):
    jobs = {name: [*make(tmp_path), "model.dropout=0.2"] for name, make in PLUGGED.items()}
    cases = jobs | {f"{name}/sharded": [*job, "parallel=fsdp"] for name, job in jobs.items()}
    expected = {name: measure(job) for name, job in jobs.items()}
    for results in measure_on_ranks(tmp_path, cases, [3]).values():
        for case in cases:
            assert_same(results[case], expected[case.partition("/")[0]])


@pytest.mark.parametrize("name", PLUGGED)
def test_each_resumes_and_predicts_and_needs_trust(tmp_path, cli, crash, refused, name):
    job = [
        *PLUGGED[name](tmp_path),
        "model.dropout=0.2",
        "train.max_updates=5",
        "train.valid_every=2",
    ]
    cli(*job, "run.dir=unbroken")
    crash(3, *job, "run.dir=run")
    cli("resume", "run", "--trust")
    assert_same_run("run", "unbroken")
    source = next(tmp_path.glob("*.wav"), "red fox")
    Path("input").write_text(f"{source}\n")
    assert "--trust" in refused("predict", "run", "--input=input")
    (line,) = cli("predict", "run", "--trust", "--input=input").out.splitlines()
    answer = seqtrain.load("run", trust=True).predict(source)
    assert line == (f"{answer:.2f}" if name == "regression" else answer)


def test_adding_a_metric_changes_nothing_else(tmp_path, cli):
    job = [key for key in job_of("speech", tmp_path) if not key.startswith("task.metrics")]
    job.append("train.max_updates=2")
    cli(*job, "run.dir=plain")
    assert "wer" in rows("plain", "valid")[0]
    cli(*job, "task._target_=seqtrain.Seq2Seq", "run.dir=subclass")
    assert_same_run("subclass", "plain")
    cli(*job, f"task.metrics=[cer,wer,{METRIC}]", "run.dir=declared")
    (valid,) = rows("declared", "valid")
    assert valid.pop("same_length") >= 0
    assert [valid] == rows("plain", "valid")


def test_a_tasks_own_parameter_is_trained_stored_and_loaded(tmp_path, cli):
    job = [key for key in PLUGGED["speech"](tmp_path) if not key.startswith("task.metrics")]
    cli(*job, "train.max_updates=3", "run.dir=run")
    assert {"ctc", "length"} <= rows("run", "train")[0].keys()
    assert {"cer", "wer"} <= rows("run", "valid")[0].keys()  # the recipe's
    rate = final_weights("run")["task.rate"].item()
    assert rate > 1e-3
    output = seqtrain.load("run", trust=True).predict(next(tmp_path.glob("*.wav")))
    assert output.endswith(f"({rate:.6f})")


def test_the_regression_learns_on_its_own_fields_and_checks_its_own_keys(tmp_path, cli, refused):
    job = [*regression(tmp_path), reviews(tmp_path, "train", 400)]
    assert "task.dropout=2.0: it must be below 1" in refused(*job, "task.dropout=2")
    cli(*job, "train.max_updates=120", "optim.lr=0.02", "run.dir=run")
    stars = seqtrain.load("run", trust=True).predict(["red fox", "red owl"])
    assert stars == pytest.approx([4, 1], abs=0.7)
    write_table(tmp_path / "bad.jsonl", [{"review": "fox", "stars": "many"}])
    assert "line 1: the stars 'many' is not a number" in refused(*job, "data.valid.path=bad.jsonl")


def test_a_task_with_its_own_fields_runs_on_the_recipe_of_another_job(tmp_path, cli):
    files = [reviews(tmp_path, "train", 20), reviews(tmp_path, "valid", 3)]
    model = f"model.name={tiny_model(tmp_path, 'bert')}"
    cli("check", "+recipe=simcse", model, REGRESSION, *files, "train.best_by=loss")


def test_the_direction_of_a_metric_is_declared_and_shown(job, cli, refused, monkeypatch):
    scores = iter([0, 1, 3, 2])
    rising = seqtrain.Metric("rising", True, lambda *_: next(scores))
    monkeypatch.setattr("tests.plugins.brevity.METRIC", rising)
    keys = ["train.best_by=rising", "train.valid_every=1", "train.max_updates=3"]
    shown = cli(*job, f"task.metrics=[{METRIC}]", *keys).err
    assert "rising (higher is better)" in shown
    assert "The best model, from update 2" in shown
    assert "warning: train.best_by" not in shown

    scripted = ["task._target_=tests.programs.faulty.Scripted", "task.scores=[1]"]
    monkeypatch.setattr("tests.programs.faulty.Scripted.lower_is_better", frozenset())
    assert "has no declared direction" in refused(
        "check", *job, *scripted, "train.best_by=scripted"
    )
    monkeypatch.setattr("tests.programs.faulty.Scripted.higher_is_better", {"scripted"})
    assert "(higher is better)" in cli("check", *job, *scripted, "train.best_by=scripted").out
    assert "Did you mean bleu?" in refused(*job, *scripted, "task.metrics=[blue]")


def test_a_collate_that_draws_is_seeded_and_in_training_mode_after_a_validation(job, cli, crash):
    job = [*job, "train.max_updates=5", "train.valid_every=2", "optim.lr=0"]
    cli(*job, "run.dir=plain")
    job.append("task._target_=tests.plugins.noise.WordDropout")
    cli(*job, "run.dir=unbroken")
    crash(3, *job, "run.dir=run")
    cli(*job, "run.dir=run")
    assert_same_run("run", "unbroken")
    noisy, plain = ([row["loss"] for row in rows(run, "train")] for run in ("run", "plain"))
    assert all(ours != theirs for ours, theirs in zip(noisy, plain, strict=True))


def test_all_ranks_start_from_rank_0s_weights(job):
    job = [key for key in job if not key.startswith("model.")]
    keys = ["model._target_=tests.plugins.noise.FromNumPy", "parallel.devices=2", "optim.lr=0"]
    finish(start(*job, *keys, "train.max_updates=1", "run.dir=run"))  # a save compares the ranks


def test_a_transform_changes_training_examples_by_seed_and_nothing_else(tmp_path):
    data = prepared([*joined(tmp_path), "data.max_length.source=9"]).data

    def sizes(corpus, seed):
        return [example.size for example in corpus.examples(range(len(corpus)), seed)]

    varied = np.array(sizes(data.train, (1, 1, 0)))
    assert varied.tolist() == sizes(data.train, (1, 1, 0)) != sizes(data.train, (1, 1, 1))
    assert 15 < (varied > data.train.sizes).sum() < 35
    assert varied.max() == 10
    assert sizes(data.valid[None], (1, 1, 0)) == data.valid[None].sizes.tolist()


def test_training_from_python_leaves_the_process_as_it_was(tmp_path, caplog, monkeypatch):
    import transformers

    def settings():
        logger, hf = logging.getLogger("seqtrain"), transformers.logging
        generators = (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
        )
        logs = logger.level, logger.propagate, list(logger.handlers)
        return dict(os.environ), generators, logs, hf.get_verbosity(), hf.is_progress_bar_enabled()

    def load_library(name, *args, load=ctypes.CDLL, **options):
        if name is None:  # a CUDA build of torch loads libraries of its own
            pytest.fail("the C library is loaded only to tune its allocator")
        return load(name, *args, **options)

    monkeypatch.setattr("ctypes.CDLL", load_library)
    _, *job = job_of("t5", tmp_path)
    before = settings()
    run = seqtrain.train("finetune_t5", [*job, "train.max_updates=1"])
    seqtrain.load(run).predict("fox")
    assert settings() == before
    ours = [record for record in caplog.records if record.name == "seqtrain"]
    assert any("also occur in training" in record.getMessage() for record in ours)
