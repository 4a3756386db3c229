import json
import os
import threading
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from seqtrain.engine.loggers import background, trackers
from seqtrain.engine.loggers.logger import Ending, Logger
from tests.support import assert_same_run, finish, rows, start

pytestmark = pytest.mark.usefixtures("local_trackers")


@pytest.fixture
def job(job):
    return [*job, "train.max_updates=4", "train.valid_every=2", "run.dir=run"]


def test_tensorboard_has_hyperparameters_attention_and_changing_outputs(job, cli, crash):
    crash(3, *job)
    cli(*job)
    events = EventAccumulator("run/tensorboard").Reload()
    assert b"optim.lr" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    assert [image.step for image in events.Images("attention/1")] == [2, 4]
    assert events.Scalars("best/loss")
    changes = events.Tensors("valid/changes/text_summary")[-1].tensor_proto.string_val[0].decode()
    assert "source: " in changes
    assert "       2  " in changes  # from before the interruption


@pytest.mark.slow
def test_mlflow_has_one_run_across_a_resume_on_two_ranks(job, crash):
    import mlflow

    client = mlflow.MlflowClient()  # makes its tables, which an interrupted run does not wait for
    job = [*job, "run.loggers=[mlflow]"]
    crash(3, *job)
    assert "logger has failed" not in finish(start(*job, "parallel.devices=2"))
    (run,) = client.search_runs(client.get_experiment_by_name("translation").experiment_id)
    assert (run.info.status, run.data.params["model.dim"]) == ("FINISHED", "16")
    history = client.get_metric_history(run.info.run_id, "valid/loss")
    assert [(point.step, point.value) for point in history] == [
        (row["update"], row["loss"]) for row in rows("run", "valid")
    ]
    assert len(client.list_artifacts(run.info.run_id, "valid")) == 2


@pytest.mark.slow
def test_wandb_has_one_run_across_a_resume(job):
    job = [*job, "run.loggers=[wandb]"]
    errors = finish(start(*job, "train.max_updates=2")) + finish(start(*job))
    assert "logger has failed" not in errors
    id = json.loads(Path("run/trackers.json").read_text())["wandb"]
    logs = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"), key=os.path.getmtime)
    assert [log.name for log in logs] == [f"run-{id}.wandb"] * 2
    for expected in (b"model.dim", b"valid/bleu", b"valid/samples"):
        assert expected in logs[-1].read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("where", ["__init__", "row", "samples", "close"])
def test_a_logger_that_fails_warns_once_and_changes_nothing(job, cli, monkeypatch, where):
    def fail(*_):
        raise ConnectionError("the server is down")

    failing = type("Failing", (Logger,), {"__init__": lambda *_: None, where: fail})
    monkeypatch.setitem(trackers.TRACKERS, "mlflow", failing)
    assert cli(*job, "run.loggers=[mlflow]").err.count("the server is down") == 1
    cli(*job, "run.dir=plain")
    assert_same_run("run", "plain")


def test_a_server_that_never_answers_holds_up_no_update(job, cli, monkeypatch):
    run_has_ended = threading.Event()
    stuck = {"__init__": lambda *_: None, "row": lambda *_: run_has_ended.wait()}
    monkeypatch.setitem(trackers.TRACKERS, "mlflow", type("Stuck", (Logger,), stuck))
    monkeypatch.setattr(background, "_PATIENCE_SECONDS", 0.1)
    errors = cli(*job, "run.loggers=[mlflow]").err
    run_has_ended.set()
    assert "does not answer" in errors and "done." in errors


@pytest.mark.slow
def test_mlflow_is_told_that_a_run_was_stopped_or_has_failed(job, crash):
    import mlflow

    def status():
        id = json.loads(Path("run/trackers.json").read_text())["mlflow"]
        return mlflow.MlflowClient().get_run(id).info.status

    job = [*job, "run.loggers=[mlflow]", "task._target_=tests.programs.faulty.Buggy"]
    crash(1, *job)
    assert status() == "KILLED"
    finish(start(*job, "parallel.devices=2"), 1)
    assert status() == "FAILED"


def test_records_outlast_an_outage(monkeypatch):
    outage, rows_sent, all_sent = iter([True, True, False, True]), [], threading.Event()

    class Flaky(Logger):
        def __init__(self):
            self.row(None)

        def row(self, row):
            if next(outage, False):
                raise ConnectionError
            rows_sent.append(row)
            if row == 3:
                all_sent.set()

    monkeypatch.setattr(background, "_PAUSES", (0, 0, 0))
    logger = background.Background("flaky", Flaky)
    for number in (1, 2, 3):
        logger.row(number)
    assert all_sent.wait(60)
    logger.close(Ending.FINISHED)
    assert rows_sent == [None, 1, 2, 3]
