"""What needs no second process: the order of buckets, and what FSDP does to a recurrent layer."""

import types
from pathlib import Path

import pytest
import torch
from torch import nn

from seqtrain.distributed import data_parallel
from seqtrain.distributed.fsdp import FullySharded
from seqtrain.distributed.group import Parallel
from seqtrain.engine.trial import try_everything
from tests.jobs import job_of
from tests.support import trainer_for


class Alone(Parallel):
    """Rank 0 of two, the other of which has the same values."""

    def __init__(self):
        super().__init__(torch.device("cpu"), 0, 2)
        self.on_send = lambda: None

    def sum(self, values):
        return dict(values)

    def gather(self, value, patient=False):
        return [value, value]

    def start_sum(self, tensor):
        self.on_send()
        return types.SimpleNamespace(wait=lambda: None)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["transformer", "speech", "supervised"])
def test_after_the_trial_each_bucket_goes_as_soon_as_its_gradients_have_arrived(
    tmp_path, monkeypatch, name
):
    monkeypatch.setattr(data_parallel, "_BUCKET_ELEMENTS", 1)
    monkeypatch.setattr("seqtrain.engine.trial._try_evaluation", lambda *_: ["loss", "spearman"])
    monkeypatch.setattr(Parallel, "gather_rows", lambda self, rows: (rows, 0))
    parallel, sent_after = Alone(), []
    trainer = trainer_for([*job_of(name, tmp_path), "optim=sgd"], parallel)
    try_everything(trainer, Path())
    parallel.on_send = lambda: sent_after.append(len(trainer.replica._arrivals))
    trainer._update()
    arrivals = len(trainer.replica._arrivals)
    assert arrivals > 10
    assert sent_after[:arrivals] == list(range(1, arrivals + 1))


def test_fsdp_keeps_cudnn_from_moving_a_recurrent_layers_weights(tmp_path, monkeypatch):
    task, flattened = trainer_for(job_of("lstm", tmp_path)).replica.task, []
    monkeypatch.setattr("torch.distributed.fsdp.fully_shard", lambda *_, **__: None)
    monkeypatch.setattr("torch.distributed.device_mesh.init_device_mesh", lambda *_: None)
    monkeypatch.setattr("torch.distributed.broadcast", lambda *_: None)
    FullySharded(task, Parallel(torch.device("cpu")), torch.float32)
    monkeypatch.setattr(nn.RNNBase, "flatten_parameters", lambda self: flattened.append(self))
    layers = [module for module in task.modules() if isinstance(module, nn.LSTM)]
    for layer in layers:
        layer._init_flat_weights()  # as torch does whenever FSDP has swapped the weights
    assert layers
    assert not flattened
