"""One run in one process, as its user sees it."""

import json
import math
import os
import pty
import re
import signal
import subprocess
import sys
import time
from importlib.metadata import version

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from seqtrain import progress
from seqtrain.engine.evaluation import Evaluator
from seqtrain.store.files import FORMAT
from tests.support import SCRIPTED, final_weights, finish, rows, start, toy_pairs, write_split


def kept(run):
    return sorted(int(path.name[7:]) for path in run.glob("checkpoints/update-*"))


def test_the_toy_job_is_learnt(trained):
    assert rows(trained, "test")[0]["chrf"] > 90
    assert rows(trained, "valid")[-1]["accuracy"] > 95


def test_the_run_folder_holds_what_it_promises_and_no_pickles(trained):
    names = {
        "config.yaml",
        "train.log",
        "metrics.jsonl",
        "data_report.json",
        "tensorboard",
        "checkpoints",
        "model",
    }
    assert names <= {path.name for path in trained.iterdir()}
    stored = [*trained.glob("model/*"), *trained.glob("checkpoints/*/*")]
    assert {path.suffix for path in stored} == {".safetensors", ".json", ".yaml", ".spm"}
    config = yaml.safe_load((trained / "config.yaml").read_text())
    assert config["versions"]["torch"] == version("torch")
    assert set(config["fingerprints"]) == {"data.train", "data.valid", "data.test"}
    assert all(json.loads(path.read_text())["format"] == FORMAT for path in trained.rglob("*.json"))
    assert "sentences per update" in (trained / "train.log").read_text()


def test_tensorboard_mirrors_the_metrics(trained):
    board = EventAccumulator(str(trained / "tensorboard")).Reload()
    for split, key in [
        ("train", "loss"),
        ("train", "lr"),
        ("train", "memory_mib"),
        ("valid", "bleu"),
    ]:
        points = {event.step: event.value for event in board.Scalars(f"{split}/{key}")}
        assert points == pytest.approx({row["update"]: row[key] for row in rows(trained, split)})
    assert board.PluginTagToContent("hparams")


def test_bleu_equals_sacrebleus_own_command_on_the_written_files(tmp_path, job, cli):
    valid = write_split(tmp_path, "valid", [(s, f"{t}, ½ m²") for s, t in toy_pairs(9, 1)])
    cli(*job, *valid, "run.dir=run", "train.max_updates=60", "optim.lr=0.02")
    command = ["sacrebleu", "valid.target", "-i", "run/outputs/valid.txt", "-w", "6"]
    theirs = json.loads(subprocess.check_output([sys.executable, "-m", *command]))
    (ours,) = rows("run", "valid")
    assert 0 < ours["bleu"] == pytest.approx(theirs["score"], abs=1e-5)
    assert ours["bleu_signature"] == theirs["signature"]


def test_every_example_is_trained_on_once_an_epoch(job, cli):
    cli(*job, "run.dir=run", "train.max_epochs=2")
    last = rows("run", "train")[-1]
    tokens = sum(len(target.split()) + 1 for _, target in toy_pairs(60))
    assert (last["epoch"], last["examples"], last["target_tokens"]) == (2, 120, 2 * tokens)


@pytest.mark.slow
@pytest.mark.parametrize("vocab", ["sentencepiece", "char", "word"])
def test_odd_text_in_validation_is_counted_and_stays_text(tmp_path, job, cli, vocab):
    valid = write_split(tmp_path, "valid", [("😀 <img src=x> **a** \x1b[2J", "😀"), ("", "a")])
    result = cli(*job, *valid, f"vocab={vocab}", "run.dir=run", "train.max_updates=2")
    report = json.loads((tmp_path / "run/data_report.json").read_text())["splits"]
    assert report["valid"]["fields"]["target"]["unknown_tokens"] > 0
    assert rows("run", "valid")[0]["examples"] == 2
    assert "\x1b" not in result.err
    board = EventAccumulator("run/tensorboard").Reload()
    text = board.Tensors("valid/samples/text_summary")[0].tensor_proto.string_val[0].decode()
    assert text.startswith("<pre>source: 😀 &lt;img src=x&gt; **a**")


def test_the_save_comes_before_validation_and_a_resume_makes_it_up(tmp_path, job, cli, monkeypatch):
    original = Evaluator.__call__

    def failing(self, task, corpus, label, indices=None):
        if indices is None:
            raise ZeroDivisionError
        return original(self, task, corpus, label, indices)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Evaluator, "__call__", failing)
        cli(*job, "run.dir=run", "train.max_updates=4", "train.valid_every=2")
    assert kept(tmp_path / "run") == [2]
    cli("resume", "run")
    assert [row["update"] for row in rows("run", "valid")] == [2, 4]


def test_check_prints_the_plan_and_writes_nothing(tmp_path, job, cli):
    plan = cli("check", *job, "batch.sentences=8", "train.max_updates=20").out
    assert "7.5 sentences per update (batch.sentences=8), 8 updates per epoch" in plan
    assert "2.5 epochs in all" in plan
    assert re.search(r"model: [\d,]+ parameters", plan)
    assert not (tmp_path / "runs").exists()


def test_a_budget_of_a_sentence_or_two_is_warned_of(job, cli):
    assert "warning: batch.tokens=8 holds only" in cli("check", *job, "batch.tokens=8").err


def test_a_phase_without_a_terminal_reports_even_while_it_is_blocked(monkeypatch, capsys):
    monkeypatch.setattr(progress, "HEARTBEAT_SECONDS", 0.01)
    shown = ""
    with progress.console(), progress.Progress("encoding", 10, "lines") as phase:
        phase.advance(5)
        for _ in range(2000):
            time.sleep(0.01)
            if "50%" in (shown := shown + capsys.readouterr().err):
                break
    assert re.search(r"encoding: 50%, 5 lines, \S+ so far, \S+ left", shown)


@pytest.mark.slow
def test_a_terminal_gets_a_bar_with_the_time_left(job):
    reader, writer = pty.openpty()
    process = start(
        *job,
        "train.max_minutes=0.03",
        "train.log_every=1000",
        stderr=writer,
        env={"COLUMNS": "120"},
    )
    os.close(writer)
    shown = b""
    with pytest.raises(OSError, match="Input/output"):
        while True:
            shown += os.read(reader, 1 << 16)
    finish(process)
    assert re.search(r"\rtraining +\d+% \|.*left", shown.decode())


@pytest.mark.slow
def test_a_timed_run_anneals_towards_its_end(job, cli):
    cli(*job, "run.dir=run", "train.max_minutes=0.02")
    rates = [row["lr"] for row in rows("run", "train")]
    assert 0 < rates[-1] < max(rates)


@pytest.mark.slow
def test_best_and_newest_checkpoints_survive_and_patience_stops_the_run(tmp_path, job, cli):
    keys = ["task.scores=[5,1,2,3,4,6,7,8,9]", "train.best_by=scripted", "train.valid_every=1"]
    test = write_split(tmp_path, "test", toy_pairs(7, 1))
    cli(*job, *test, SCRIPTED, *keys, "train.patience=4", "train.max_updates=9", "run.dir=run")
    run = tmp_path / "run"
    assert kept(run) == [2, 5, 6]
    best = run / "checkpoints/update-00000002/model.safetensors"
    assert (run / "model/model.safetensors").read_bytes() == best.read_bytes()
    assert rows(run, "test")[0]["loss"] == rows(run, "valid")[1]["loss"]


def test_a_named_validation_set_can_choose_the_model(tmp_path, job, cli):
    news = write_split(tmp_path, "valid_sets.news", toy_pairs(3, 4))
    cli(*job, *news, "train.best_by=news/loss", "train.max_updates=1", "run.dir=run")
    main, named = rows("run", "valid")
    assert ("set" not in main, named["set"], named["examples"]) == (True, "news", 3)
    state = json.loads((tmp_path / "run/checkpoints/update-00000001/state.json").read_text())
    assert state["state"]["validations"]["best"] == named["loss"]


def test_clipping_bounds_the_step_and_the_logged_norm_is_the_raw_one(job, cli):
    job = [*job, "optim=sgd", "schedule=constant", "train.max_updates=1", "optim.clip_norm=0.01"]
    cli(*job, "optim.lr=0", "run.dir=before")
    cli(*job, "optim.lr=1", "run.dir=after")
    before, after = final_weights("before"), final_weights("after")
    step = torch.cat([(after[name] - before[name]).flatten() for name in before])
    assert step.norm().item() == pytest.approx(0.01, rel=1e-3)
    assert rows("after", "train")[0]["grad_norm"] > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_skips_nothing_and_follows_float32(job, cli, precision):
    job = [*job, "train.max_updates=4"]
    cli(*job, "run.dir=full")
    cli(*job, "run.dir=half", f"parallel.precision={precision}")
    for half, full in zip(rows("half", "train"), rows("full", "train"), strict=True):
        assert half["skipped"] == 0
        assert half["grad_norm"] == pytest.approx(full["grad_norm"], rel=0.05)
        assert half["grad_norm"] != full["grad_norm"]


def test_weights_that_are_not_finite_never_become_a_checkpoint(tmp_path, job, cli):
    keys = [
        "optim=sgd",
        "optim.lr=1e38",
        "optim.weight_decay=100",
        "train.save_every=1",
        "schedule=constant",
        "schedule.warmup_updates=0",
    ]
    assert "optim.lr" in cli(*job, *keys, "run.dir=run", status=1).err
    assert kept(tmp_path / "run") == []


@pytest.mark.parametrize("keys", [["optim.lr=1e30"], ["optim.lr=1e38"], ["optim.lr=1e4"]])
def test_a_run_that_diverges_ends_with_an_error_and_no_model(tmp_path, job, cli, keys):
    errors = cli(*job, *keys, "train.max_updates=3", "run.dir=run", status=1).err
    assert "lower optim.lr" in errors
    assert not (tmp_path / "run/model").exists()


def test_a_file_name_that_is_not_utf8_works_for_data_and_is_refused_for_a_run(job, cli, refused):
    name = os.fsdecode(b"caf\xe9")
    os.rename("train.source", name)
    job = [*job, f"data.train.source={name}", "train.max_updates=1"]
    cli(*job, "run.dir=run")
    cli("resume", "run", "train.max_updates=2")
    assert "not UTF-8" in refused(*job, f"run.dir=run-{name}")


def test_a_signal_while_the_vocabulary_is_built_is_not_blamed_on_the_text(job, cli, monkeypatch):
    def interrupted(texts):
        yield from texts
        os.kill(os.getpid(), signal.SIGTERM)
        yield from texts

    monkeypatch.setattr("seqtrain.vocab.subwords._short_lines", interrupted)
    assert (
        "stopped by SIGTERM" in cli(*job, "vocab=sentencepiece", "vocab.size=333", status=143).err
    )


@pytest.mark.slow
def test_a_sweep_gives_each_job_a_folder(tmp_path, job, cli):
    cli("--multirun", *job, "train.max_updates=1", "optim=sgd,adamw", "run.dir=sweep")
    kinds = [
        yaml.safe_load((tmp_path / f"sweep/{n}/config.yaml").read_text())["optim"]["kind"]
        for n in (0, 1)
    ]
    assert kinds == ["sgd", "adamw"]


def test_a_table_alone_is_enough(tmp_path, cli):
    (tmp_path / "päirs, v2.csv").write_text("".join(f"{s};{t}\n" for s, t in toy_pairs(40)))
    result = cli("+recipe=translation", "data.train.path=päirs, v2.csv", "train.max_updates=1")
    assert "held out" in result.err
    (run,) = tmp_path.glob("runs/translation/*")
    assert math.isfinite(rows(run, "valid")[0]["loss"])


def loss_scale(run):
    newest = max(run.glob("checkpoints/update-*"))
    return json.loads((newest / "state.json").read_text())["state"]["loss_scale"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["task.nan=[20]", f"task.poison={list(range(20, 37))}"])
def test_one_bad_batch_leaves_the_float16_scale_alone(tmp_path, job, cli, fault):
    job = [*job, "parallel.precision=float16", "train.max_updates=22", SCRIPTED]
    cli(*job, fault.replace(" ", ""), "run.dir=run")
    assert rows("run", "train")[-1]["skipped"] >= 1
    assert loss_scale(tmp_path / "run") >= 2**12


def test_a_float32_run_that_goes_on_in_float16_gets_a_scale(tmp_path, job, cli):
    cli(*job, "train.max_updates=1", "run.dir=run")
    cli("resume", "run", "train.max_updates=2", "parallel.precision=float16")
    assert loss_scale(tmp_path / "run") >= 2**12


def test_validation_has_no_dropout(job, cli):
    for dropout in (0, 0.5):
        keys = [f"model.dropout={dropout}", "optim.lr=0", "train.max_updates=1"]
        cli(*job, *keys, f"run.dir={dropout}")
    assert rows("0.5", "train")[0]["loss"] != rows("0", "train")[0]["loss"]
    assert rows("0.5", "valid") == rows("0", "valid")
