"""What needs CUDA. tests/gpu/test_simulated.py runs all that is not `real_gpu` on its stand-in."""

from pathlib import Path

import pytest
import torch

import seqtrain
from seqtrain.distributed.group import Parallel
from seqtrain.engine.memory import failing_allocations
from seqtrain.engine.trial import try_everything
from tests.jobs import JOBS, job_of
from tests.programs.measure import assert_same, measure
from tests.programs.on_gpus import on_gpus, train
from tests.support import hungry, rows, trainer_for

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda", 0)


@pytest.mark.parametrize("name", JOBS)
def test_every_job_trains_resumes_and_predicts_and_follows_the_cpu(tmp_path, name):
    job = job_of(name, tmp_path, valid=2)
    train(job, tmp_path / "cpu", "train.max_updates=3")
    on_gpus(name, [*job, "parallel.devices=1"], tmp_path)
    losses = [[row["loss"] for row in rows(run, "train")] for run in (name, "cpu")]
    assert losses[0] == pytest.approx(losses[1], rel=0.05, abs=0.02)


@pytest.mark.parametrize("name", ["transformer", "lstm", "speech", "dialogue", "t5"])
def test_in_float32_a_gpu_has_the_masks_and_gradients_of_a_cpu(tmp_path, name):
    job = [*job_of(name, tmp_path, train=4, valid=1), "batch.sentences=3", "model.dropout=0.2"]
    job.append("parallel.precision=float32")
    pieces = ["batch.micro_tokens=30", "parallel.activation_checkpointing=true"]
    assert_same(measure(job + pieces, Parallel(CUDA)), measure(job), tolerance=1e-4)


def test_cudnn_has_no_attention_and_no_tf32_inside_a_pass_and_the_settings_come_back(job):
    def settings():
        cudnn = torch.backends.cudnn
        attention = torch.backends.cuda.cudnn_sdp_enabled()
        return attention, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision

    before, seen = settings(), set()
    trainer = trainer_for([*job, "parallel.precision=float32"], Parallel(CUDA))
    trainer.replica.task.model.encoder.register_forward_hook(lambda *_: seen.add(settings()))
    try_everything(trainer, Path())
    assert seen == {(False, "ieee", "ieee")}
    assert settings() == before


def test_under_bfloat16_a_recurrent_layer_does_not_fall_to_float16(tmp_path):
    trainer = trainer_for(job_of("lstm", tmp_path), Parallel(CUDA))
    autocasting = set()
    layer = trainer.replica.task.model.encoder[0].ahead
    layer.register_forward_hook(lambda *_: autocasting.add(torch.is_autocast_enabled("cuda")))
    trainer._update()
    assert autocasting == {trainer.step.precision.dtype == torch.float16}


def test_the_trial_has_the_batch_with_the_most_sequences(job):
    trainer = trainer_for([*job, "batch.tokens=200", "batch.micro_tokens=30"], Parallel(CUDA))
    sequences = []
    trainer.replica.task.register_forward_pre_hook(
        lambda _, inputs: sequences.append(len(inputs[0].target.layout.lengths))
    )
    try_everything(trainer, Path())
    tried = max(sequences)
    trainer._update()
    assert max(sequences) == tried > 10


def test_a_loaded_model_can_have_float32_and_then_samples_as_on_a_cpu(job, cli):
    cli(*job, "train.max_updates=2", "run.dir=run")
    cpu, gpu = (seqtrain.load("run", device=d, precision="float32") for d in ("cpu", "cuda"))
    sources = ["red fox", "owl sings here"]
    assert gpu.score(sources, ["RED", "OWL"]) == pytest.approx(
        cpu.score(sources, ["RED", "OWL"]), rel=1e-4
    )
    assert gpu.predict(sources, sample=True, seed=4) == cpu.predict(sources, sample=True, seed=4)


@pytest.mark.real_gpu
@pytest.mark.parametrize(
    "keys",
    [
        [],
        ["parallel.precision=float16"],
        ["parallel=fsdp"],
        ["parallel.compile=true"],
        ["parallel.cuda_graphs=true"],
    ],
)
def test_all_gpus_follow_the_cpu(job, cli, keys):
    job = [*job, "train.max_updates=6", "model.dim=64", "model.dropout=0.1"]
    cli(*job, "run.dir=cpu")
    cards = f"parallel.devices={torch.cuda.device_count()}"
    assert (
        "goes on without" not in cli(*job, *keys, cards, "parallel.device=cuda", "run.dir=cuda").err
    )
    assert [r["loss"] for r in rows("cuda")] == pytest.approx(
        [r["loss"] for r in rows("cpu")], rel=0.03
    )


@pytest.mark.real_gpu
def test_a_sharded_lstm_learns_as_an_unsharded_one(tmp_path):
    job = [*job_of("lstm", tmp_path), "parallel.precision=float32", "train.max_updates=6"]
    for kind in ("ddp", "fsdp"):
        train(job, tmp_path / kind, f"parallel={kind}", "parallel.device=cuda", "optim.lr=1e-2")
    sharded, whole = ([row["loss"] for row in rows(kind)] for kind in ("fsdp", "ddp"))
    assert sharded == pytest.approx(whole, rel=1e-3)


def test_an_automatic_precision_gives_way_when_the_model_overflows(job, cli):
    job = hungry(job, "model._target_=tests.programs.faulty.Overflowing", "train.max_updates=3")
    cli(*job, "run.dir=cpu")
    cli(*job, "parallel.device=cuda", "parallel.devices=1", "run.dir=gpu")
    losses = [[row["loss"] for row in rows(run)] for run in ("gpu", "cpu")]
    assert losses[0] == pytest.approx(losses[1], rel=0.05)
    scores = [
        seqtrain.load("cpu", device=d, trust=True).score("owl", "OWL") for d in ("cuda", "cpu")
    ]
    assert scores[0] == pytest.approx(scores[1], rel=0.05)


def test_in_float32_muon_takes_the_step_that_it_takes_on_a_cpu(job):
    job = [*job, "optim=muon", "parallel.precision=float32"]
    ours, expected = measure(job, Parallel(CUDA))["step"], measure(job)["step"]
    assert (ours - expected).norm() < 2e-3 * expected.norm()


def test_memory_is_capped_at_what_the_card_has_free_during_a_run():
    free, total = torch.cuda.mem_get_info(0)
    with failing_allocations(CUDA):
        allowed = torch.cuda.get_per_process_memory_fraction(0) * total
        assert 0.9 * free < allowed < free + torch.cuda.memory_reserved(0)
    assert torch.cuda.get_per_process_memory_fraction(0) == 1


def test_attention_does_without_flash_where_torch_has_none(job, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "can_use_flash_attention", lambda _: False)
    monkeypatch.setattr("seqtrain.nn.attention._attend_flash", pytest.fail)
    outcome, _ = trainer_for([*job, "model.heads=2"], Parallel(CUDA))._update()
    assert outcome.finite
