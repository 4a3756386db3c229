"""`+recipe=low_resource`: several runs under one command."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

import seqtrain
from seqtrain.engine.trainer import Trainer
from seqtrain.store.config_file import read_config_file
from tests.support import assert_same_run, prepared, rows, toy_pairs, write_lines, write_split

STAGES = ["stages/plain", "stages/reverse", "stages/back-translation", ""]
TEXT = [target for _, target in toy_pairs(40, 9)]


@pytest.fixture
def job(job, tmp_path):
    write_lines(tmp_path / "mono", TEXT)
    keys = ["model.dropout=0.1", "train.max_updates=16", "train.save_every=2", "optim.lr=0.02"]
    return ["+recipe=low_resource", *job[1:], *keys, "data.monolingual=mono"]


@pytest.fixture
def scores(monkeypatch):
    """Give each stage one score for all its own updates. At update 0 it has the best so far."""
    evaluate = Trainer._evaluate

    def script(plain, mixed, last):
        def scripted(self, *sets):
            found = evaluate(self, *sets)
            by_folder = {"plain": [0, plain], "back-translation": [plain, mixed]}
            start, own = by_folder.get(self.checkpoints.folder.path.name, [max(plain, mixed), last])
            return replace(
                found, metrics=found.metrics | {"chrf": own if self.state.update else start}
            )

        monkeypatch.setattr(Trainer, "_evaluate", scripted)

    return script


def weights(run):
    return Path(run, "model/model.safetensors").read_bytes()


def table(name):
    return list(map(json.loads, Path(f"run/stages/corpora/{name}.jsonl").read_text().splitlines()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "winner", "verdicts"),
    [
        ((5, 4, 3), "stages/plain", ["kept", "dropped", "dropped"]),
        ((5, 6, 3), "stages/back-translation", ["kept", "kept", "dropped"]),
        ((5, 4, 7), None, ["kept", "dropped", "kept"]),
    ],
)
def test_a_stage_is_kept_only_if_it_gains(job, cli, scores, given, winner, verdicts):
    scores(*given)
    said = cli(*job, "run.dir=run").err
    assert re.findall(r"(?m)^\w.* +\d+ +[\d.]+ .*, (\w+)$", said) == verdicts
    assert "did not help" not in said
    equal = [name for name in STAGES[:-1] if weights(f"run/{name}") == weights("run")]
    assert equal[:1] == ([winner] if winner else [])
    assert [len(rows(f"run/{name}", "train")) for name in STAGES] == [16, 4, 8, 1]


@pytest.mark.slow
def test_held_out_and_test_lines_are_not_back_translated(job, cli, tmp_path):
    own = [key for key in job if not key.startswith("data.valid")]
    test = write_split(tmp_path, "test", [("owl", TEXT[0].title())])
    targets = [target for _, target in toy_pairs(60)]
    write_lines(Path("mono"), [*TEXT, *targets])
    cli(*own, *test, "train.max_updates=40", "run.dir=run")
    held = {row["target"] for row in table("valid")}
    assert held and not held & {row["target"] for row in table("real")}
    assert {row["target"] for row in table("back")} <= {*TEXT, *targets} - {*held, TEXT[0]}
    assert len(table("back")) > 10 and len(rows("run", "test")) == 1
    assert [(row["target"], row["source"]) for row in table("reverse")] == [
        (row["source"], row["target"]) for row in table("real")
    ]
    assert len(seqtrain.load("run").predict(["red fox"])) == 1


@pytest.mark.slow
def test_it_resumes_in_every_stage(job, cli, crash, refused):
    job = [*job, "train.max_updates=68"]
    cli(*job, "run.dir=unbroken")
    crash(9, *job, "run.dir=run")
    assert "Its plain model is" in refused("predict", "run")
    crash(3, "resume", "run")  # in the reverse model
    assert "train.max_updates cannot change" in refused("resume", "run", "train.max_updates=80")
    assert "would change the training" in refused(*job, "run.dir=run", "seed=5")
    crash(21, "resume", "run/stages/reverse")  # in back-translation
    crash(1, *job, "run.dir=run")
    assert "real pairs" in cli("resume", "run").err
    for name in STAGES:
        assert_same_run(f"run/{name}", f"unbroken/{name}")
    assert "back-translation" in cli(*job, "run.dir=run").err
    cli("resume", "run", "train.max_updates=3")
    assert len(rows("run", "train")) == 3


@pytest.mark.slow
def test_each_stage_starts_at_the_best_score_so_far_on_the_same_held_out_pairs(job, cli, crash):
    own = [key for key in job if not key.startswith("data.valid")] + ["train.best_by=loss"]
    crash(15, *own, "seed=5", "run.dir=run")
    cli(*own, "run.dir=run")  # the stored seed holds
    plain, _, mixed, last = ([r["loss"] for r in rows(f"run/{s}", "valid")] for s in STAGES)
    assert (mixed[0], last[0]) == pytest.approx((min(plain), min(mixed)))


@pytest.mark.slow
def test_what_later_stages_build_on_cannot_change(job, cli, crash, refused):
    cli(*job, "run.dir=run", "data.monolingual=null")
    assert read_config_file(Path("run"))[0]["train.init_from"].endswith("stages/plain")
    assert "data.monolingual is not as it was" in refused(*job, "run.dir=run")
    write_lines(Path("train.target"), [target.lower() for _, target in toy_pairs(60)])
    assert "data.train is not the data" in refused(*job, "run.dir=run", "data.monolingual=null")


def test_an_ordinary_run_keeps_out_of_the_folder(job, crash, refused):
    crash(3, *job, "run.dir=run")
    assert "holds a run in stages" in refused("+recipe=translation", *job[1:-1], "run.dir=run")


@pytest.mark.slow
def test_later_stages_get_a_fitting_schedule_and_what_a_resume_types(job, cli, crash):
    crash(9, *job, "schedule.min_lr=0.015", "schedule.warmup_updates=8", "run.dir=run")
    crash(3, "resume", "run")
    cli("resume", "run", "train.keep_checkpoints=7")
    for name in STAGES[1:]:
        keys = read_config_file(Path("run", name))[0]
        assert keys["train.keep_checkpoints"] == 7
        assert keys["schedule.warmup_updates"] <= keys["train.max_updates"]


@pytest.mark.slow
def test_a_line_that_the_reverse_model_cannot_read_is_left_out(job, cli):
    write_lines(Path("mono"), ["FOX " * 2000, *TEXT[:20]])
    cli(*job, "decode.split_sentences=true", "run.dir=run")
    assert max(len(row["source"]) for row in table("monolingual")) > 7000
    assert {row["target"] for row in table("back")} <= set(TEXT)


def test_minutes_leave_the_plain_model_its_ceiling(job):
    train = prepared([*job, "train.max_updates=null", "train.max_minutes=100"]).stored.config.train
    assert train.until_plateau and train.max_epochs


@pytest.mark.slow
def test_even_a_budget_of_no_time_reaches_every_stage(job, cli):
    cli(*job, "train.max_updates=null", "train.max_minutes=0.002", "run.dir=run")
    assert rows("run/stages/reverse", "train") and rows("run", "valid")


@pytest.mark.slow
def test_the_stages_share_the_minutes(job, cli, crash):
    crash(1, *job, "train.max_minutes=100", "run.dir=run")  # before its first checkpoint
    cli("resume", "run")
    plain, *later = (read_config_file(Path("run", s))[0]["train.max_minutes"] for s in STAGES)
    assert plain == 100 and 80 < sum(later) < 100
    assert "or 50 minutes" in Path("run/stages/plain/train.log").read_text()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["data.monolingual=missing"], "data.monolingual"),
        (["data.monolingual=blank"], "holds no examples"),
        (["data.monolingual=train.source"], "looks like the sources"),
        (["data.monolingual=numbered"], "numbered looks like a table"),
        (["data.monolingual=rows.jsonl"], "looks like JSON Lines"),
        (["data.train.tag=de"], "does not go with tags"),
        (["vocab.shared=false"], "vocab.shared=true"),
        (["vocab.shared=auto", "vocab.target_kind=char"], "vocab.shared=true"),
        (["data.monolingual=valid.target"], "those of the validation"),
        (["train.in_stages=false"], "+recipe=low_resource"),
    ],
)
def test_what_would_fail_later_is_refused_at_once(job, refused, tmp_path, keys, message):
    write_lines(Path("blank"), ["", " "])
    write_lines(Path("numbered"), [f"{number}\t{text}" for number, text in enumerate(TEXT)])
    write_lines(Path("rows.jsonl"), [json.dumps({"text": text}) for text in TEXT])
    write_split(tmp_path, "train", [("The dog is in the garden.", "Der Hund ist im Garten.")] * 9)
    assert message in refused(*job, *keys, "run.dir=run")
    assert not Path("run").exists()


def test_an_ordinary_run_is_not_taken_for_the_last_stage(job, trained, refused):
    assert "without stages" in refused(*job, f"run.dir={trained}")


@pytest.mark.slow
def test_two_ranks_give_the_same_corpus_and_model(job, cli):
    assert "stages: plain, reverse" in cli("check", *job).out
    cli(*job, "run.dir=one")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEQTRAIN_CACHE", "empty-cache")
        cli(*job, "parallel.devices=2", "run.dir=run")
    back = Path("stages/corpora/back.jsonl")
    assert ("run" / back).read_text() == ("one" / back).read_text()
    assert_same_run("run", "one", 2e-3)


@pytest.mark.slow
def test_a_sweep_finds_its_runs_again(job, cli):
    sweep = [*job, "data.monolingual=null", "--multirun", "seed=1,2", "run.dir=sweep"]
    assert cli(*sweep).out == cli(*sweep).out
    assert len(list(Path("sweep").glob("*/stages/plain"))) == 2
    (row,) = json.loads(cli("compare", "sweep", "--over=seed", "--format=json").out)
    assert row["runs"] == 2
    runs = json.loads(cli("compare", "sweep", "--format=json").out)
    assert [run["updates"] for run in runs] == [16 + 1] * 2  # of both stages


@pytest.mark.slow
def test_a_sweep_leaves_an_interrupted_job_its_folder(job, cli, crash):
    sweep = [*job, "data.monolingual=null", "--multirun", "run.dir=sweep"]
    crash(9, *job, "data.monolingual=null", "seed=1", "run.dir=sweep/0")
    cli(*sweep, "seed=2,1")
    assert len(list(Path("sweep").glob("*/stages/plain"))) == 2
    assert "resuming" in Path("sweep/0/stages/plain/train.log").read_text()


@pytest.mark.slow
def test_test_data_that_a_resume_names_is_remembered(job, cli, crash, tmp_path):
    crash(9, *job, "run.dir=run")
    crash(3, "resume", "run")
    crash(5, "resume", "run", *write_split(tmp_path, "test", toy_pairs(3, 7)))
    cli("resume", "run")
    assert len(rows("run", "test")) == 1


@pytest.mark.slow
def test_without_further_text_the_last_stage_has_all_the_minutes_that_are_left(job, cli):
    cli(*job, "data.monolingual=null", "train.max_minutes=100", "run.dir=run")
    assert 95 < read_config_file(Path("run"))[0]["train.max_minutes"] < 100
