"""The real cause is the one that is shown."""

import errno
import os
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from seqtrain.distributed import group, interface
from seqtrain.distributed.failures import lost_contact, may_pass
from seqtrain.distributed.launcher import first_cause
from seqtrain.distributed.rendezvous import meet, restarting_in_place
from seqtrain.errors import UserError, is_out_of_memory


@pytest.mark.parametrize(
    ("text", "memory"),
    [
        ("cuDNN error: CUDNN_STATUS_ALLOC_FAILED", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("CUDA error: out of memory", True),
        ("could not create a primitive", True),
        ("could not create a primitive descriptor for the LSTM forward propagation", False),
        ("my cache ran out of memory slots", False),
        ("cuDNN error: CUDNN_STATUS_BAD_PARAM", False),
    ],
)
def test_only_a_failed_allocation_counts_as_out_of_memory(text, memory):
    assert is_out_of_memory(RuntimeError(text)) is memory


def test_only_a_collectives_error_counts_as_a_lost_rank():
    assert lost_contact(RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer"))
    assert lost_contact(dist.DistStoreError("wait timeout after 300000ms"))
    assert not lost_contact(RuntimeError("my server's timeout has passed"))
    assert not lost_contact(dist.DistBackendError("NCCL error: invalid usage"))


def test_a_rank_that_nccls_watchdog_ends_is_not_blamed_for_the_one_that_stalled(tmp_path):
    (tmp_path / "0").touch()
    codes = [-signal.SIGABRT, None]
    assert "rank 0 was killed by SIGABRT" in first_cause(codes, tmp_path, 60).message
    os.utime(tmp_path / "0", (0, 0))
    assert "rank 1 stalled" in first_cause(codes, tmp_path, 60).message


def test_ranks_meet_afresh_in_a_store_that_earlier_attempts_have_used():
    store, names = dist.HashStore(), []

    def rank(number):
        attempt = meet(store, number, 3, timedelta(seconds=60))
        names.append(attempt.compare_set("name", "", os.urandom(8).hex()))

    for order in ([0, 1, 2], [2, 1, 0], [0, 2, 1]):
        threads = [threading.Thread(target=rank, args=[number]) for number in order]
        for thread in threads:
            thread.start()
            thread.join(0.05)
        for thread in threads:
            thread.join()
    assert len(names) == 9
    assert [len(set(names[start : start + 3])) for start in (0, 3, 6)] == [1, 1, 1]
    assert len(set(names)) == 3


@pytest.mark.parametrize(
    ("error", "is_restarted"),
    [
        (RuntimeError("CUDA error: uncorrectable ECC error encountered"), True),
        (RuntimeError("[gloo/transport/tcp/pair.cc:144] No route to host"), True),
        (OSError(errno.ESTALE, "Stale file handle"), True),
        (RuntimeError("CUDA error: device-side assert triggered"), False),
        (FileNotFoundError(errno.ENOENT, "No such file"), False),
        (KeyError("mine"), False),
    ],
)
def test_only_an_error_that_may_pass_is_restarted(error, is_restarted):
    assert may_pass(error) is is_restarted


def test_an_error_under_nccl_is_raised_without_a_collective(monkeypatch):
    exits = []
    monkeypatch.setattr(group, "_end_group", pytest.fail)
    monkeypatch.setattr(group.atexit, "register", lambda *call: exits.append(call))
    group._leave_after(UserError("mine"), torch.device("cuda"))
    assert exits == [(signal.alarm, 15)]


def test_where_the_masters_name_is_a_loopback_gloo_faces_another_host(monkeypatch):
    routes = {"master": "127.0.1.1", "192.0.2.2": "192.0.2.1"}
    monkeypatch.setattr(interface, "_address_towards", routes.get)
    monkeypatch.setattr(interface, "_interface_with", {"192.0.2.1": "eth0"}.get)
    monkeypatch.setenv("MASTER_ADDR", "master")
    monkeypatch.delenv("GLOO_SOCKET_IFNAME")
    store = dist.HashStore()
    store.set("address/1", "192.0.2.2")
    with interface.gloo_interface(store, 0, 2):
        assert os.environ["GLOO_SOCKET_IFNAME"] == "eth0"
    assert "GLOO_SOCKET_IFNAME" not in os.environ


def test_a_rank_does_not_exit_while_it_asks_a_slow_store(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_USE_AGENT_STORE", "True")
    asked, answered = threading.Event(), threading.Event()

    class SlowStore:
        def check(self, keys):
            asked.set()
            time.sleep(0.2)
            answered.set()

    with restarting_in_place(None, SlowStore()):
        assert asked.wait(30)
    assert answered.is_set()
