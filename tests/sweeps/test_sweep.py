"""Sweeps under Hydra's own launchers and sweepers."""

import json
import os
import signal
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from seqtrain.config.stored import read_config
from seqtrain.engine.trainer import Trainer
from tests.simulated_gpu import environment, why_unavailable
from tests.support import (
    assert_same_run,
    finish,
    logged_updates,
    rows,
    snapshot,
    start,
    wait_until,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def sweep(job):
    return ["--multirun", *job, "train.max_updates=3"]


@pytest.fixture
def optuna(sweep):
    import optuna

    optuna.logging.disable_default_handler()  # it keeps the stderr of the first test
    return [*sweep, "hydra/sweeper=optuna", "hydra.sweeper.n_jobs=1"]


def seeds(folder):
    runs = sorted(path.parent for path in Path(folder).glob("*/config.yaml"))
    return {run.name: read_config(run).config.seed for run in runs}


def test_a_repeated_sweep_skips_finished_jobs_and_resumes_the_rest(sweep, cli, crash, monkeypatch):
    cli(*sweep, "seed=1,2,3", "run.dir=unbroken")
    sweep = [*sweep, "seed=1,2,3", "run.dir=sweep", "train.save_every=1"]
    with monkeypatch.context() as patch:
        update = Trainer._update

        def interrupted(self):
            if self.state.update == 2 and Path("sweep/1/config.yaml").exists():
                signal.raise_signal(signal.SIGINT)
            return update(self)

        patch.setattr(Trainer, "_update", interrupted)
        cli(*sweep, status=130)
    assert seeds("sweep") == {"0": 1, "1": 2}
    finished = snapshot("sweep/0/model"), rows("sweep/0")

    table = cli(*sweep).out.splitlines()[-4:]
    assert (snapshot("sweep/0/model"), rows("sweep/0")) == finished
    for number in "012":
        assert_same_run(f"sweep/{number}", f"unbroken/{number}")
    assert table[0].split()[:4] == ["run", "seed", "updates", "minutes"]
    assert sorted(line.split()[0] for line in table[1:]) == ["sweep/0", "sweep/1", "sweep/2"]


def test_the_jobs_of_a_sweep_share_the_encoded_corpus(sweep, cli, monkeypatch):
    monkeypatch.setenv("SEQTRAIN_CACHE", str(Path("one").absolute()))
    cli(*sweep, "optim.lr=0.1", "run.dir=a")
    monkeypatch.setenv("SEQTRAIN_CACHE", str(Path("three").absolute()))
    cli(*sweep, "optim.lr=0.1,0.2,0.3", "run.dir=b")
    assert len(snapshot("three")) == len(snapshot("one")) > 0


def test_where_a_sweeps_jobs_go(tmp_path, sweep, cli):
    before = set(tmp_path.iterdir())
    cli(*sweep, "seed=4,5", "hydra.sweep.dir=by-hydra", "hydra.sweep.subdir=seed-${seed}")
    cli(*sweep, "seed=4,5", "run.dir=own/${seed}")
    cli(*sweep, "seed=4,5")
    assert seeds("by-hydra") == {"seed-4": 4, "seed-5": 5}
    assert seeds("own") == {"4": 4, "5": 5}
    assert [seeds(folder) for folder in Path("runs/translation").iterdir()] == [{"0": 4, "1": 5}]
    assert {path.name for path in set(tmp_path.iterdir()) - before} == {"by-hydra", "own", "runs"}


def test_a_mistake_in_the_last_job_shows_before_the_first_starts(sweep, refused):
    assert "model.heads" in refused(*sweep, "model.heads=2,-1", "run.dir=sweep")
    assert not Path("sweep").exists()


def test_a_grid_goes_on_after_a_job_that_diverges(sweep, cli):
    sweep = [*sweep, "optim=sgd", "optim.lr=1e30,0.1", "train.max_updates=30", "run.dir=sweep"]
    result = cli(*sweep, status=1)
    assert "1 job failed" in result.err
    assert rows("sweep/1", "valid")


@pytest.mark.parametrize(("best_by", "pick"), [("loss", min), ("accuracy", max)])
def test_optuna_searches_in_the_direction_of_best_by(optuna, cli, best_by, pick):
    search = ["hydra.sweeper.n_trials=3", "optim.lr=tag(log,interval(1e-3,0.3))"]
    sweep = [*optuna, *search, f"train.best_by={best_by}"]
    cli(*sweep, "run.dir=search")
    scores = [rows(f"search/{number}", "valid")[-1][best_by] for number in range(3)]
    assert len(set(scores)) > 1
    best = Path("search/optimization_results.yaml").read_text()
    assert f"best_value: {pick(scores)}" in best

    before = [rows(f"search/{number}") for number in range(3)]
    cli(*sweep, "run.dir=search")
    assert [rows(f"search/{number}") for number in range(3)] == before


def test_a_trial_that_diverges_does_not_end_the_search(optuna, cli):
    search = [*optuna, "hydra/sweeper/sampler=grid"]
    keys = ["optim=sgd", "optim.lr=choice(1e30,1e29,0.1)", "train.max_updates=30"]
    result = cli(*search, *keys, "train.best_by=loss", "run.dir=search")
    assert result.err.count("has failed") == 2
    assert "optim.lr: 0.1" in Path("search/optimization_results.yaml").read_text()


def test_joblib_gives_the_results_of_one_job_at_a_time(sweep, cli):
    cli(*sweep, "seed=1,2", "run.dir=plain")
    finish(start(*sweep, "seed=1,2", "hydra/launcher=joblib", "run.dir=together"))
    for number in "01":
        assert_same_run(f"together/{number}", f"plain/{number}")


@pytest.mark.skipif(bool(why_unavailable()), reason=str(why_unavailable()))
def test_jobs_side_by_side_never_share_a_gpu(sweep):
    keys = ["seed=1,2,3", "parallel.device=auto", "task._target_=tests.programs.faulty.NotesItsGpu"]
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=3", "run.dir=sweep"]
    finish(start(*sweep, *keys, *launcher, env=environment("H100", "H100")), timeout=900)
    uses = sorted(json.loads(path.read_text()) for path in Path().glob("gpu-*.json"))
    assert len(uses) == 3
    assert {gpu for gpu, _, _ in uses} <= {"0", "1"}
    for (gpu, _, end), (next_gpu, begin, _) in pairwise(uses):
        assert gpu != next_gpu or end < begin


def test_submitit_saves_before_the_time_limit_and_goes_on_exactly(sweep, cli):
    sweep = [*sweep, "train.max_updates=150", "model.dropout=0.1"]
    cli(*sweep, "run.dir=unbroken")
    process = start(*sweep, "hydra/launcher=submitit_local", "run.dir=sweep")
    wait_until(lambda: logged_updates("sweep") >= 3, process)
    children = psutil.Process(process.pid).children(recursive=True)
    (task,) = (c for c in children if "submitit.core._submit" in c.cmdline() and not c.children())
    os.kill(task.pid, signal.SIGUSR2)  # Slurm's warning
    finish(process)
    assert "resuming" in Path("sweep/train.log").read_text()
    assert_same_run("sweep", "unbroken")


def test_more_values_for_a_finished_sweep_run_only_the_new_jobs(sweep, cli):
    sweep = [*sweep, "run.dir=sweep"]
    cli(*sweep, "seed=1,2")
    finished = rows("sweep/0"), rows("sweep/1")
    assert cli(*sweep, "seed=3,1,2").err.count("done. ") == 1
    assert cli(*sweep, "seed=4").err.count("done. ") == 1
    assert seeds("sweep") == {"0": 1, "1": 2, "0_2": 3, "0_3": 4}
    assert (rows("sweep/0"), rows("sweep/1")) == finished
    assert len(cli("compare", "sweep").out.splitlines()) == 5


def test_a_swept_limit_tells_jobs_apart_and_one_for_all_goes_on(sweep, cli):
    cli(*sweep, "train.max_updates=1,2", "run.dir=limits")
    cli(*sweep, "train.max_updates=3,1,2", "run.dir=limits")
    cli(*sweep, "train.max_updates=4", "run.dir=limits")
    assert [logged_updates(f"limits/{name}") for name in ("0", "1", "0_2", "0_3")] == [1, 2, 3, 4]
    for updates in (1, 2):
        cli(*sweep, "seed=1,2", f"train.max_updates={updates}", "run.dir=seeds")
    assert [logged_updates(run) for run in Path("seeds").iterdir()] == [2, 2]


def test_a_sweep_into_a_runs_folder_is_refused(sweep, cli, refused):
    cli(*sweep[1:], "run.dir=run")
    before = snapshot("run")
    assert "is a run" in refused(*sweep, "seed=1,2", "run.dir=run")
    assert snapshot("run") == before


def test_a_database_that_optuna_cannot_use_is_explained(optuna, refused):
    search = [*optuna, "optim.lr=interval(1e-3,1e-2)", "hydra.sweeper.storage=sqlite:///x.db"]
    assert "Remove the key" in refused(*search)
