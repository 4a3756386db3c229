"""What would go wrong late is found before update 1, and what does go wrong loses nothing."""

import errno
import itertools
import sys
import types
from pathlib import Path

import pytest

import seqtrain
from seqtrain.engine import checkpoints, trainer
from seqtrain.models.pretrained import networks
from tests.jobs import job_of
from tests.support import SCRIPTED, hungry, logged_updates, rows

FAULTY = "tests.programs.faulty"


@pytest.fixture
def job(job):
    return [*job, "train.max_updates=4", "run.dir=run"]


@pytest.mark.parametrize("model", ["StaleStepper", "SeesAhead"])
def test_a_model_that_decodes_otherwise_than_it_trains_is_refused(job, refused, model):
    assert "step by step" in refused(*hungry(job, f"model._target_={FAULTY}.{model}"))
    assert not logged_updates("run")


def test_the_advice_to_decode_with_forward_works(job, cli):
    assert "done." in cli(*hungry(job, f"model._target_={FAULTY}.WithoutStepper")).err


def test_a_loss_that_is_not_finite_is_refused_with_advice_that_works(job, refused, cli):
    job = hungry(job, f"model._target_={FAULTY}.Overflowing")
    message = refused(*job, "parallel.precision=float16")
    assert "train.source, line" in message and "parallel.precision=auto or float32" in message
    assert not logged_updates("run")
    cli(*job, "parallel.precision=float32")


def test_a_checkpoint_that_cannot_be_written_shows_before_update_1(job, cli, monkeypatch):
    def over_quota(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(checkpoints, "save_tensors", over_quota)
    assert "Disk quota exceeded" in cli(*job, status=1).err
    assert "Disk quota exceeded" in Path("run/train.log").read_text()
    assert not logged_updates("run")
    assert not list(Path("run").glob("**/*.partial"))


def test_a_class_of_the_running_script_is_refused_before_any_rank_starts(
    job, refused, cli, monkeypatch
):
    mine = type("Mine", (seqtrain.Seq2Seq,), {})
    monkeypatch.setattr(sys.modules["__main__"], "Mine", mine, raising=False)
    job = [*job, "task._target_=__main__.Mine"]
    assert "or set parallel.devices=1" in refused(*job, "parallel.devices=2")
    assert not Path("run").exists()
    cli(*job, "parallel.devices=1")


def test_a_pretrained_model_that_does_not_fit_gets_advice_that_applies(
    tmp_path, refused, monkeypatch
):
    job = job_of("lm", tmp_path)

    def too_large(*_):
        raise MemoryError

    monkeypatch.setattr("seqtrain.engine.optimizers.AdamW.rehearse", too_large)
    assert "set model.lora_rank=16, or choose a smaller model.name" in refused(*job)
    monkeypatch.setattr(networks, "network", too_large)
    assert refused(*job).endswith("To make room, choose a smaller model.name.")


def test_the_updates_before_a_streak_of_bad_ones_are_saved(job, cli):
    keys = [f"task.nan={list(range(3, 30))}".replace(" ", ""), "train.max_updates=30"]
    assert "not finite in 10 updates" in cli(*job, SCRIPTED, *keys, status=1).err
    assert len(list(Path("run").glob("checkpoints/update-*"))) == 1


def test_the_time_until_the_next_save_counts_from_the_end_of_a_slow_one(job, cli, monkeypatch):
    seconds, saved, save = itertools.count(), [], checkpoints.Checkpoints.save

    def slowly(self, state, *limits):
        saved.append(state.update)
        for _ in range(100):
            next(seconds)
        save(self, state, *limits)

    monkeypatch.setattr(trainer, "time", types.SimpleNamespace(monotonic=seconds.__next__))
    monkeypatch.setattr(checkpoints.Checkpoints, "save", slowly)
    cli(*job, "train.max_updates=30", "train.save_every_minutes=0.5")
    assert len(rows("run", "train")) == 30
    assert saved == [10, 20, 30]


def test_a_run_that_has_had_updates_is_not_refused_for_its_scores(job, cli, crash, monkeypatch):
    crash(3, *job, "train.save_every=2")
    monkeypatch.setattr(seqtrain.Seq2Seq, "decoding_gap", lambda *_: 1.0)
    assert "done." in cli(*job).err
