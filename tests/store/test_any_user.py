"""A state machine plays a user who trains, tidies up and mistypes."""

import contextlib
import hashlib
import io
import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from seqtrain.cli.main import main
from tests.support import after_update, die, rows, snapshot, toy_job

anywhere = st.integers(0, 99)
limits = st.sampled_from(
    [
        [],
        ["train.max_updates=2"],
        ["train.max_updates=5"],
        ["train.max_updates=9"],
        ["train.max_epochs=2"],
    ]
)
stops = st.sampled_from([None, None, 1, 3, 6])


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


class User(RuleBasedStateMachine):
    """It judges models by their bytes and by metrics.jsonl, never by seqtrain's own records."""

    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp(dir=os.getcwd()))
        self.work, self.cache = self.home / "work", self.home / "cache"
        self.work.mkdir()
        os.environ["SEQTRAIN_CACHE"] = str(self.cache)
        self.job = [
            *toy_job(self.work, train=30, valid=2), "vocab=sentencepiece", "task.metrics=[]",
            "train.best_by=loss", "train.valid_every=2", "train.max_updates=4", "optim.lr=0.3",
            "schedule=constant",
        ]  # fmt: skip
        self.names = (self.work / f"folder{number}" for number in itertools.count())
        self.folders, self.losses = [], {}

    def pick(self, number, part=""):
        return self.folders[number % len(self.folders)] / part

    def new(self):
        self.folders.append(next(self.names))
        return self.folders[-1]

    def models(self):
        files = self.work.rglob("model.*")
        return {p: digest(p) for p in files if p.is_file() and not p.parent.match("update-*")}

    def command(self, target, *arguments, stop=None):
        """Run a command that may write inside `target`, and check all that has to hold after it."""
        files, models, errors = snapshot(self.work), self.models(), io.StringIO()
        with (
            after_update(stop, die),
            contextlib.redirect_stderr(errors),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            status = main(list(map(str, arguments)))
        lines = [line for line in errors.getvalue().splitlines() if line.startswith("error: ")]
        assert (status, len(lines)) in [(0, 0), (137, 0), (2, 1)], errors.getvalue()

        now = snapshot(self.work)
        changed = {path for path in files | now if files.get(path) != now.get(path)}
        assert all(path.is_relative_to(target) for path in changed)
        assert status != 2 or not changed, errors.getvalue()
        if changed and (target / "metrics.jsonl").exists():
            self.note_losses(target)
        remaining = self.models()
        for path, old in models.items():
            if old not in remaining.values():
                assert self.losses[remaining[path]] <= self.losses[old]
        return status

    def note_losses(self, run):
        for row in rows(run, "valid"):
            weights = run / f"checkpoints/update-{row['update']:08d}/model.safetensors"
            if weights.exists():
                self.losses[digest(weights)] = row["loss"]

    def training(self, target, *arguments, stop):
        if self.command(target, *arguments, stop=stop) == 0:
            assert self.command(target, "score", target, *self.valid_files()) == 0

    def valid_files(self):
        return [f"--{side}={self.work}/valid.{side}" for side in ("source", "target")]

    @initialize(stop=stops)
    def begin(self, stop):
        folder = self.new()
        self.training(folder, *self.job, f"run.dir={folder}", stop=stop)

    @rule(
        n=anywhere, part=st.sampled_from(["", "", "model", "checkpoints"]), keys=limits, stop=stops
    )
    def train(self, n, part, keys, stop):
        folder = self.pick(n, part)
        self.training(folder, *self.job, *keys, f"run.dir={folder}", stop=stop)

    @rule(n=anywhere, keys=limits, stop=stops)
    def resume(self, n, keys, stop):
        self.training(self.pick(n), "resume", self.pick(n), *keys, stop=stop)

    @rule(
        n=anywhere,
        part=st.sampled_from(["checkpoints", "model", "tensorboard"]),
        keep=st.booleans(),
    )
    def tidy_up(self, n, part, keep):
        if (path := self.pick(n, part)).exists():
            path.rename(self.new()) if keep else shutil.rmtree(path)

    @rule(n=anywhere)
    def delete_the_newest_checkpoint(self, n):
        for path in sorted(self.pick(n).glob("checkpoints/update-*"))[-1:]:
            shutil.rmtree(path)

    @rule()
    def delete_the_cache(self):
        shutil.rmtree(self.cache, ignore_errors=True)

    @rule(n=anywhere, move=st.sampled_from([shutil.copytree, shutil.move]))
    def copy_or_move(self, n, move):
        if (path := self.pick(n)).exists():
            move(path, self.new())

    @rule(
        n=anywhere,
        tool=st.sampled_from([["tool", "average_checkpoints"], ["export", "--format=ctranslate2"]]),
        into=st.sampled_from([None, None, "", "model"]),
        m=anywhere,
    )
    def average_or_export(self, n, tool, into, m):
        source = self.pick(n)
        output = self.new() if into is None else self.pick(m, into)
        self.command(output, *tool, source, f"--output={output}")


@pytest.mark.slow
def test_no_ordinary_mistake_costs_a_model(monkeypatch):
    monkeypatch.setenv("SEQTRAIN_CACHE", "each user has one")
    plan = settings(
        max_examples=25,
        stateful_step_count=14,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    run_state_machine_as_test(User, settings=plan)
