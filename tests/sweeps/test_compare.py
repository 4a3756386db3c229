import csv
import json
from pathlib import Path

import pytest

from tests.support import rows, toy_pairs, write_split

pytestmark = pytest.mark.slow


@pytest.fixture
def job(job, tmp_path):
    return [*job, *write_split(tmp_path, "test", toy_pairs(5, 2)), "train.max_updates=4"]


def test_the_table_has_the_saved_models_scores_best_first(job, cli):
    keys = ["optim.lr=1e-5,0.05,3", "train.valid_every=1", "train.best_by=loss"]
    cli("-m", *job, *keys, "run.dir=sweep")
    result = cli("compare", "sweep", "--format", "json")
    table = json.loads(result.out)
    assert not result.err
    assert list(table[0])[:4] == ["run", "optim.lr", "updates", "minutes"]
    assert [row["valid/loss"] for row in table] == sorted(row["valid/loss"] for row in table)
    for row in table:
        assert row["valid/loss"] == min(found["loss"] for found in rows(row["run"], "valid"))
        assert row["test/bleu"] == rows(row["run"], "test")[0]["bleu"]
        assert row["updates"] == 4
    assert any(row["valid/loss"] != rows(row["run"], "valid")[-1]["loss"] for row in table)


def test_users_text_stays_text_in_every_format(job, cli):
    names = ['=SUM(1,"2")', "a\x1b[31m,b"]
    for number, name in enumerate(names):
        cli(*job, f"run.name={name}", f"run.dir=run-{number}")
    runs = ["run-0", "run-1"]
    cli("compare", *runs, "--output", "table.CSV")
    with Path("table.CSV").open(newline="") as stream:
        assert [row["run.name"] for row in csv.DictReader(stream)] == ["'" + names[0], names[1]]
    cli("compare", *runs, "--output", "table.json")
    assert [row["run.name"] for row in json.loads(Path("table.json").read_text())] == names
    assert "\x1b" not in cli("compare", *runs).out
    assert "a\\x1b[31m" in cli("compare", *runs, "--format=csv").out


def test_it_says_when_scores_are_not_comparable(tmp_path, job, cli):
    cli(*job, "run.dir=words")
    cli(*job, "vocab=char", "run.dir=characters")
    cli(*job, *write_split(tmp_path, "valid", toy_pairs(5, 9)), "run.dir=other")
    vocabularies, data = (cli("compare", "words", run).err for run in ("characters", "other"))
    assert "different vocabularies" in vocabularies and "data" not in vocabularies
    assert "different validation data" in data and "vocabularies" not in data
    assert "holds out" not in data


def test_it_says_that_seeds_hold_out_other_examples(job, cli):
    held_out = [key for key in job if not key.startswith("data.valid")]
    for seed in (1, 2):
        cli(*held_out, f"seed={seed}", f"run.dir=runs/{seed}")
    assert "Without data.valid, each seed holds out other examples" in cli("compare", "runs").err


def test_unfinished_and_missing_runs(job, cli, crash, refused):
    cli(*job, "run.dir=done")
    crash(2, *job, "run.dir=begun")
    table = json.loads(cli("compare", "begun", "done", "--format=json").out)
    assert [(row["run"], row["finished"]) for row in table] == [("done", True), ("begun", False)]
    assert "nowhere" in refused("compare", "done", "nowhere")
