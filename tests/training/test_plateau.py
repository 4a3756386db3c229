"""A run holds its learning rate while validation gains, and then anneals."""

import re
import shlex
from dataclasses import replace

import pytest

import seqtrain
from seqtrain.engine.plateau import Hold, has_stopped_gaining, was_still_gaining
from seqtrain.engine.state import Validations
from seqtrain.engine.trainer import Trainer
from tests.support import assert_same_run, prepared, rows

CEILING = ["train.until_plateau=true", "train.max_updates=60", "train.valid_every=4"]


@pytest.fixture
def gains_until(monkeypatch):
    """Validation improves with each update up to the given one."""
    evaluate = Trainer._evaluate

    def script(last):
        def scripted(self, *sets):
            found = evaluate(self, *sets)
            gained = min(self.state.update, last)
            return replace(found, metrics=found.metrics | {"loss": 100.0 - gained, "chrf": gained})

        monkeypatch.setattr(Trainer, "_evaluate", scripted)

    return script


def follow(cli, said):
    command = re.search(r"To train on: seqtrain (.*)", said)[1]
    return cli(*shlex.split(command))


@pytest.mark.parametrize(
    ("scores", "losses", "expected"),
    [
        ([10, 10], [3, 3], False),
        ([10, 10, 10], [3, 3, 3], True),
        ([0, 0, 0], [3, 3, 2.9], False),
        ([10, 9, 10.2], [3, 3.1, 3.2], False),
        ([50, 20, 50.2, 50.4], [3, 3.1, 3.2, 2.99], True),
    ],
)
def test_a_gain_in_the_score_or_in_the_loss_counts(scores, losses, expected):
    history = [[n, *pair] for n, pair in enumerate(zip(scores, losses, strict=True))]
    assert has_stopped_gaining(Validations(history=history, maximizes=True)) == expected


@pytest.mark.slow
@pytest.mark.parametrize(("gains", "held", "end"), [(4, 12, 24), (12, 20, 40), (99, 30, 60)])
def test_it_anneals_for_as_long_as_it_has_gained(job, cli, gains_until, gains, held, end):
    gains_until(gains)
    said = cli(*job, *CEILING, "optim.lr=0.01", "run.dir=run").err
    rates = [row["lr"] for row in rows("run", "train")]
    assert rates[:held] == [0.01] * held
    assert rates[held:] == pytest.approx([0.01 * (1 - n / held) for n in range(held)])
    assert len(rates) == end == rows("run", "valid")[-1]["update"]
    assert "length: while validation gains, and at most" in said
    assert ("was still improving" in said) == (end == 60)


@pytest.mark.slow
@pytest.mark.parametrize("update", [11, 12, 17])
def test_a_resume_decides_as_the_unbroken_run_does(job, cli, crash, gains_until, update):
    gains_until(4)
    cli(*job, *CEILING, "run.dir=unbroken")
    crash(update, *job, *CEILING, "run.dir=run")
    cli("resume", "run")
    assert_same_run("run", "unbroken")


@pytest.mark.slow
def test_an_annealed_run_is_finished_and_says_how_to_go_on(job, cli, gains_until):
    gains_until(4)
    cli(*job, *CEILING, "run.dir=run")
    said = cli(*job, *CEILING, "run.dir=run").err
    assert "has annealed" in said and len(rows("run", "train")) == 24
    follow(cli, said)
    assert len(rows("run", "train")) == 48


@pytest.mark.slow
def test_a_limit_that_cuts_the_gains_short_comes_with_the_command_to_go_on(job, cli, gains_until):
    gains_until(9)
    said = cli(*job, "train.max_updates=8", "train.valid_every=2", "run.dir=run").err
    assert "chrf was still improving when train.max_updates ended the run" in said
    assert "still improving" not in follow(cli, said).err
    assert len(rows("run", "train")) == 16


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ([], True),
        (["train.max_epochs=50"], False),
        (["train.max_minutes=5"], False),
        (["train.patience=3"], False),
        (["schedule=cosine"], False),
        (["train.valid_every=null"], False),
    ],
)
def test_it_is_chosen_only_where_nothing_else_says_when_to_end(job, keys, expected):
    assert prepared([*job, *keys]).stored.config.train.until_plateau is expected


def test_a_limit_that_is_typed_in_a_resume_is_the_end(job, cli, crash):
    crash(3, *job, "train.save_every=2", "run.dir=run")
    cli("resume", "run", "train.max_updates=10")
    rates = [row["lr"] for row in rows("run", "train")]
    assert len(rates) == 10 and rates[4] > rates[5]


def test_the_ceiling_cannot_move_under_a_run(job, cli, crash, refused):
    crash(5, *job, *CEILING, "run.dir=run")
    raised = [*job, *CEILING, "run.dir=run", "train.max_updates=9"]
    assert "train.until_plateau=false" in refused(*raised)
    cli(*raised, "train.until_plateau=false")
    assert len(rows("run", "train")) == 9


def test_a_model_loads_without_the_optimizer_that_has_trained_it(job, cli):
    own = ["optim._target_=torch.optim.RAdam", "optim.lr=1e-3", "train.max_updates=2"]
    cli(*job, *CEILING, *own, "run.dir=run")
    assert len(seqtrain.load("run").predict(["red fox"])) == 1


@pytest.mark.parametrize(("start", "expected"), [(60, True), (65, False)])
def test_a_run_that_is_below_its_starting_model_is_not_gaining(start, expected):
    history = [[0, start, 1], [50, 61, 1], [100, 63, 1]]
    assert was_still_gaining(Validations(history=history, maximizes=True), 100) == expected


def test_a_run_that_has_fallen_from_a_late_peak_is_not_gaining():
    history = [[50, 60, 1], [80, 70, 1], [100, 60, 1]]
    assert not was_still_gaining(Validations(history=history, maximizes=True), 100)


@pytest.mark.parametrize(("plateau", "share"), [(None, 0.25), (0.25, 0.5)])
def test_the_bar_moves_while_the_rate_is_held(plateau, share):
    assert Hold(0.3).share_done(0.25, plateau) == share
