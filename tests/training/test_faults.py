"""Real ranks, real signals and real limits."""

import os
import random
import resource
import signal
import threading
import time
import types

import psutil
import pytest
import torch

import seqtrain
from seqtrain import allocator
from seqtrain.engine import memory
from seqtrain.nn.linear import prefers_onednn
from tests.support import (
    SCRIPTED,
    assert_same_run,
    final_weights,
    finish,
    free_port,
    hungry,
    limited,
    logged_updates,
    memory_beside_torch,
    rows,
    start,
    toy_pairs,
    wait_until,
    write_split,
)

pytestmark = pytest.mark.slow
LONG = ["train.max_updates=90", "train.valid_every=30", "train.save_every=7"]


def ranks_of(process):
    children = psutil.Process(process.pid).children()
    return sorted(children, key=lambda child: child.environ()["RANK"])


def assert_gone(processes):
    _, alive = psutil.wait_procs(processes, timeout=20)
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("devices", [1, 2])
def test_random_kills_end_in_the_same_weights_bit_for_bit(tmp_path, job, devices):
    job = [*job, *LONG, "model.dropout=0.2", "train.save_every=2", f"parallel.devices={devices}"]
    finish(start(*job, "run.dir=unbroken"))
    chance, checkpoints = random.Random(devices), tmp_path / "run/checkpoints"
    for number, update in enumerate(sorted(chance.sample(range(3, 70), 4))):
        process = start(*job, "run.dir=run")
        wait_until(lambda at=update: logged_updates("run") >= max(at, 3), process)
        ranks = ranks_of(process)
        if number % 2:  # during a save
            writer = (ranks or [process])[0].pid
            wait_until(
                lambda pid=writer: any(checkpoints.glob(f".update-*.{pid}.partial")), process
            )
        else:
            time.sleep(chance.random() / 50)
        process.kill()
        finish(process, -signal.SIGKILL)
        assert_gone(ranks)
    finish(start("resume", "run"))
    assert_same_run("run", "unbroken")
    assert not list(tmp_path.glob("run/**/*.partial"))


@pytest.mark.parametrize("optim", ["muon", "adamw", "sgd"])
def test_signals_save_and_the_run_moves_from_2_ranks_to_3_sharded_to_1(tmp_path, job, cli, optim):
    job = [*job, f"optim={optim}", "optim.lr=1e-3", "train.max_updates=48", "train.valid_every=5"]
    cli(*job, "run.dir=unbroken")
    legs = [
        (signal.SIGTERM, [*job, "run.dir=run", "parallel.devices=2"]),
        (signal.SIGUSR1, ["resume", "run", "parallel.devices=3", "parallel=fsdp"]),
        (signal.SIGINT, ["resume", "run", "parallel.devices=1", "parallel=ddp"]),
        (signal.SIGHUP, ["resume", "run"]),
    ]
    for number, arguments in legs:
        target = logged_updates("run") + 6
        # The suite itself may be running under nohup.
        process = start(*arguments, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
        wait_until(lambda at=target: logged_updates("run") >= at, process)
        process.send_signal(number)
        assert f"seqtrain resume {tmp_path / 'run'}" in finish(process, 128 + number)
        assert (tmp_path / f"run/checkpoints/update-{logged_updates('run'):08d}").is_dir()
    cli("resume", "run")
    assert_same_run("run", "unbroken", tolerance=2e-4)


def test_under_nohup_a_closed_terminal_stops_nothing_and_any_temporary_folder_serves(tmp_path, job):
    (tmp_path / "my tmp %41").mkdir()
    process = start(
        *job, *LONG, "parallel.devices=2", "run.dir=run",
        env={"TMPDIR": str(tmp_path / "my tmp %41")},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN),
    )  # fmt: skip
    wait_until(lambda: logged_updates("run") > 2, process)
    for member in (process, *ranks_of(process)):
        member.send_signal(signal.SIGHUP)
    finish(process)
    assert logged_updates("run") == 90


def test_a_hundred_corpora_fit_under_the_usual_limit_of_open_files(tmp_path, job):
    job = [key for key in job if not key.startswith("data.")]
    for number in range(100):
        job += write_split(tmp_path, f"corpora.c{number}", toy_pairs(8, number))
    finish(start("tool", "encode_corpus", *job, preexec_fn=limited(resource.RLIMIT_NOFILE, 1024)))
    few = start("tool", "encode_corpus", *job, preexec_fn=limited(resource.RLIMIT_NOFILE, 128))
    assert "ulimit -n" in finish(few, 2)


@pytest.mark.parametrize(("closed", "status"), [(0, 2), (1, 2), (2, 0)])
def test_a_closed_stream_is_an_error_only_if_it_is_needed(tmp_path, trained, closed, status):
    (tmp_path / "in").write_text("red fox runs\n")
    arguments = ["predict", trained, "decode.max_length=1", *["--input=in"] * (closed > 0)]
    process = start(*arguments, preexec_fn=lambda: os.close(closed))
    output, errors = process.communicate(timeout=240)
    assert process.returncode == status
    assert len(output.splitlines()) == (status == 0)  # and no warning among the outputs
    assert errors.startswith("error: stdin or stdout is closed") == (status == 2)


def test_a_dead_rank_is_named_and_restarted_a_bounded_number_of_times(job):
    job = [*job, *LONG, "model.dropout=0.2", "parallel.devices=2", "parallel.max_restarts=1"]
    finish(start(*job, "run.dir=unbroken"))
    process = start(*job, "run.dir=run")
    for update, rank in ((10, 1), (45, 0)):
        wait_until(lambda at=update: logged_updates("run") >= at, process)
        ranks = ranks_of(process)
        ranks[rank].kill()
    errors = finish(process, 1)
    assert "warning: rank 1 was killed by SIGKILL" in errors
    assert "error: rank 0 was killed by SIGKILL" in errors
    assert "Traceback" not in errors
    assert_gone(ranks)
    finish(start("resume", "run"))
    assert_same_run("run", "unbroken")


def test_a_stalled_rank_ends_in_a_message_and_a_second_run_is_refused(job, refused):
    keys = ["parallel.devices=2", "parallel.max_restarts=0", "parallel.timeout_minutes=0.25"]
    process = start(*job, *keys, "train.max_updates=100000", "run.dir=run")
    wait_until(lambda: logged_updates("run") > 2, process)
    ranks = ranks_of(process)
    ranks[1].suspend()
    assert "in use by another run" in refused(*job, "run.dir=run")
    assert "error: rank 1 stalled" in finish(process, 1)
    assert_gone(ranks)


def test_all_ranks_skip_one_ranks_bad_gradient_and_a_streak_stops_the_run(tmp_path, job):
    poison = [3, *range(6, 30)]
    keys = [
        f"task.poison={poison}".replace(" ", ""),
        "task.rank=1",
        "train.save_every=1",
        "train.keep_checkpoints=20",
    ]
    errors = finish(
        start(*job, SCRIPTED, *keys, "batch.sentences=10", "parallel.devices=2", "run.dir=run"), 1
    )
    assert "10 updates in a row. The last good checkpoint" in errors
    assert [row["skipped"] for row in rows("run", "train")][:6] == [0, 0, 1, 1, 1, 2]
    saved = [
        (tmp_path / f"run/checkpoints/update-{n:08d}/model.safetensors").read_bytes()
        for n in (2, 3, 4)
    ]
    assert saved[0] == saved[1] != saved[2]
    assert all(tensor.isfinite().all() for tensor in final_weights("run").values())


def test_all_ranks_stop_early_together_while_rank_0_is_slow(job):
    keys = [
        "task.scores=[1,2,3,4,5]",
        "task.nap=2",
        "schedule.warmup_updates=0",  # patience begins after it
        "train.best_by=scripted",
        "train.valid_every=1",
    ]
    errors = finish(
        start(*job, SCRIPTED, *keys, "train.patience=2", "parallel.devices=2", "run.dir=run")
    )
    assert "stopping early" in errors
    assert "Restarting" not in errors
    assert logged_updates("run") == 3


def test_a_run_that_the_real_clock_ends_is_saved_on_two_ranks(job):
    keys = ["train.max_minutes=0.1", "train.save_every=5", "parallel.devices=2"]
    assert "done. The best model" in finish(start(*job, *keys, "run.dir=run"))


def test_sharded_ranks_restart_smaller_when_one_runs_out_of_memory(job, cli):
    job = hungry(job, "train.max_updates=6", "optim=sgd")
    cli(*job, "run.dir=unbroken")
    keys = [
        "model.room=20",
        "model.rank=1",
        "model.where=backward",
        "parallel=fsdp",
        "parallel.devices=2",
    ]
    assert "restarting with batch.micro_tokens" in finish(start(*job, *keys, "run.dir=run"))
    assert_same_run("run", "unbroken", tolerance=1e-4)


@pytest.mark.parametrize(("where", "file"), [("forward", "train"), ("validation", "valid")])
def test_an_example_too_large_for_memory_is_named_before_update_1(
    tmp_path, job, refused, where, file
):
    long = write_split(tmp_path, file, [*toy_pairs(20), ("fox " * 50, "FOX")])
    message = refused(*hungry(job, *long, "model.room=40", f"model.where={where}", "run.dir=run"))
    assert f"{file}.source, line 21" in message
    assert logged_updates("run") == 0


def test_auto_finds_sizes_that_fit_under_a_real_memory_limit(tmp_path, job):
    pairs = toy_pairs(150, longest=60)
    data = write_split(tmp_path, "train", pairs) + write_split(tmp_path, "valid", pairs)
    keys = [
        "model.ffn_dim=50000",
        "batch.tokens=4000",
        "train.max_updates=1",
        "task.metrics=[]",
        "train.best_by=loss",
        "decode.beam_size=1",
    ]
    process = start(*job, *data, *keys, "run.dir=run", preexec_fn=memory_beside_torch(624))
    trials, _, training = finish(process).partition("hardware:")
    assert "again with batch.micro_tokens" in trials
    assert "going on with batch.valid_tokens" in trials
    assert "train, update 1" in training
    assert rows("run", "valid")[0]["examples"] == 150


def test_a_full_disk_gives_a_clear_error_and_the_previous_checkpoint_loads(job, cli):
    job = [
        *job,
        "model.dim=64",
        "schedule=constant",
        "schedule.warmup_updates=1",
        "train.valid_every=2",
    ]
    cli(*job, "train.max_updates=4", "run.dir=unbroken")
    cli(*job, "train.max_updates=2", "run.dir=run")
    process = start(
        "resume", "run", "train.max_updates=4", preexec_fn=limited(resource.RLIMIT_FSIZE, 100_000)
    )
    errors = finish(process, 1)
    assert "error: cannot write to" in errors
    assert "Traceback" not in errors
    assert "resuming after update 2" in cli("resume", "run").err
    assert_same_run("run", "unbroken")


@pytest.mark.parametrize(
    ("room", "cause", "kept"),
    [
        (1 << 20, "bad_alloc", False),
        (1 << 30, "bad_alloc", True),
        (1 << 30, "could not create a primitive", False),
    ],
)
def test_kernels_that_need_fresh_pages_go_when_they_find_none(monkeypatch, room, cause, kept):
    monkeypatch.setattr(allocator, "process_bytes", lambda _: 1 << 30)
    monkeypatch.setattr(resource, "getrlimit", lambda _: ((1 << 30) + room, -1))
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", True)
    memory.release_memory(cause)
    assert torch.backends.mkldnn.enabled is kept
    assert kept or not prefers_onednn()


def test_a_run_goes_on_when_no_thread_can_report_its_progress(job, cli, monkeypatch):
    class Impossible(threading.Thread):
        def start(self):
            raise RuntimeError("can't start new thread")

    threads = types.SimpleNamespace(Thread=Impossible, Event=threading.Event)
    monkeypatch.setattr("seqtrain.progress.threading", threads)
    assert "done." in cli(*job, "train.max_updates=1").err


def test_too_little_disk_is_refused_before_update_1(job, refused, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": 1000}))
    assert "checkpoints need" in refused(*job)


def test_each_job_of_a_sweep_has_its_own_ranks_and_folder(tmp_path, job):
    finish(start("-m", *job, "train.max_updates=2", "parallel.devices=2", "seed=1,2"))
    first, second = sorted(tmp_path.glob("runs/translation/*/*"))
    assert all("2 ranks" in (run / "train.log").read_text() for run in (first, second))
    assert rows(first)[0]["loss"] != rows(second)[0]["loss"]


def torchrun_nodes(job, rendezvous, restarts=0):
    port = free_port()
    shared = ["--nnodes=2", "--nproc-per-node=1", f"--max-restarts={restarts}"]
    meetings = {
        "static": ["--master-addr=127.0.0.1", f"--master-port={port}"],
        "c10d": [
            "--rdzv-backend=c10d",
            f"--rdzv-endpoint=127.0.0.1:{port}",
            "--local-addr=127.0.0.1",
            "--rdzv-conf=last_call_timeout=1",
        ],
    }
    return [
        start(
            *shared, *meetings[rendezvous], f"--node-rank={number}", "--monitor-interval=0.2",
            "-m", "seqtrain", *job, module="torch.distributed.run",
        )
        for number in range(2)
    ]  # fmt: skip


def test_two_torchrun_nodes_match_one_process(tmp_path, job, cli):
    job = [*job, "train.max_updates=8", "optim=sgd"]
    cli(*job, "run.dir=unbroken")
    for node in torchrun_nodes(job, "static"):
        finish(node)
    (run,) = tmp_path.glob("runs/translation/*")
    assert "2 ranks" in (run / "train.log").read_text()
    assert_same_run(run, "unbroken", tolerance=1e-4)


def test_two_torchrun_nodes_survive_a_killed_rank_while_the_other_cannot_notice(tmp_path, job, cli):
    """Only the node with the dead rank counts a restart. The other is asleep, as in NCCL."""
    job = [*job, *LONG, "optim=sgd", "optim.lr=0.01", "model.dropout=0.2"]
    cli(*job, "run.dir=unbroken")
    nodes = torchrun_nodes(job, "c10d", restarts=1)
    wait_until(lambda: any(tmp_path.glob("runs/*/*/checkpoints/update-*")), nodes[0])
    ranks = sorted(
        (r for node in nodes for r in ranks_of(node)), key=lambda rank: rank.environ()["RANK"]
    )
    ranks[0].suspend()
    ranks[1].kill()
    for node in nodes:
        finish(node)
    (run,) = tmp_path.glob("runs/translation/*")
    assert "resuming after update" in (run / "train.log").read_text()
    assert_same_run(run, "unbroken", tolerance=1e-4)


def test_restarting_smaller_uses_up_none_of_torchruns_restarts(tmp_path, job, cli, trained):
    """It is a student, which is tried out in a folder of its own first."""
    job = hungry(job, "train.max_updates=6", "optim=sgd", f"task.teacher={trained}")
    cli(*job, "run.dir=unbroken")
    keys = ["model.room=20", "model.rank=1", "model.where=backward", "parallel=fsdp"]
    for node in torchrun_nodes([*job, *keys], "static"):
        finish(node)
    (run,) = tmp_path.glob("runs/translation/*")
    assert "batch.micro_tokens=4096" not in (run / "train.log").read_text()
    assert_same_run(run, "unbroken", tolerance=1e-4)


@pytest.mark.parametrize(("drift", "found"), [(2, 2), (11, 16)])
def test_ranks_that_drift_apart_are_found_soon_and_rank_0s_weights_are_kept(
    tmp_path, job, drift, found
):
    keys = ["task.rank=1", f"task.drift={drift}", "train.max_updates=99", "parallel.devices=2"]
    errors = finish(start(*job, SCRIPTED, *keys, "run.dir=run"), 1)
    for text in (errors, (tmp_path / "run/train.log").read_text()):
        assert f"after update {found}. Those of rank 0 are kept" in text
    assert not list(tmp_path.glob("run/checkpoints/update-*"))
    assert len(seqtrain.load("run/model.kept-1", trust=True).predict(["red fox"])) == 1


def test_an_error_that_would_come_again_is_shown_once_logged_and_not_restarted(tmp_path, job):
    keys = ["task._target_=tests.programs.faulty.Buggy", "parallel.devices=2", "run.dir=run"]
    errors = finish(start(*job, *keys), 1)
    for text in (errors, (tmp_path / "run/train.log").read_text()):
        assert "rank 1 failed with KeyError: 'a mistake of mine'" in text
        assert text.count("Traceback") == 1 and "Restarting" not in text
