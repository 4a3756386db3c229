import os

import pytest
from omegaconf import OmegaConf

from seqtrain.config.compose import default_config
from seqtrain.distributed import devices
from seqtrain.errors import UserError
from seqtrain.sweeps.slurm import take_own_gpu, task_for_each_gpu

EIGHT = {"tasks_per_node": 8}
BY_NODE = {**EIGHT, "gpus_per_node": 8, "gpus_per_task": "null"}


def changes(keys):
    defaults = ["nodes=1", "tasks_per_node=1"]
    return task_for_each_gpu(OmegaConf.from_dotlist([*defaults, *keys.split()]))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("nodes=2 gpus_per_node=8", EIGHT),
        ("nodes=2 gres=gpu:8", EIGHT),
        ("nodes=2 gres=tmp:100,gpu:a100:8", EIGHT),
        ("nodes=2 gres=gpu:a100", {"tasks_per_node": 1}),
        ("nodes=2 additional_parameters.gpus-per-node=h100:8", EIGHT),
        ("nodes=2 additional_parameters.gpus=16", EIGHT),
        ("gpus_per_task=1 tasks_per_node=8", BY_NODE),
        ("tasks_per_node=8 additional_parameters.gpus-per-task=1", EIGHT),
        ("gres=gpu:8", {}),
        ("nodes=2 tasks_per_node=4", {}),
    ],
)
def test_each_gpu_gets_a_task_however_it_was_asked_for(keys, expected):
    assert changes(keys) == expected


@pytest.mark.parametrize("keys", ["gres=gpu:8 tasks_per_node=2", "nodes=2 gpus_per_task=8"])
def test_tasks_that_would_leave_gpus_idle_are_refused(keys):
    with pytest.raises(UserError, match="gpus_per_node=8"):
        changes(keys)


@pytest.mark.parametrize(("visible", "own"), [(1, "0"), (4, "3"), (8, None)])
def test_a_task_takes_the_gpu_that_slurm_shows_it(monkeypatch, visible, own):
    for name, value in {"RANK": 7, "WORLD_SIZE": 8, "LOCAL_RANK": 3, "LOCAL_WORLD_SIZE": 4}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(devices, "visible_gpus", lambda: visible)
    if own is None:
        with pytest.raises(UserError, match="only 4 would train"):
            take_own_gpu(default_config().parallel)
        return
    take_own_gpu(default_config().parallel)
    assert os.environ["LOCAL_RANK"] == own
    assert devices.find_hardware(default_config().parallel) == devices.Hardware("cuda", 8)
