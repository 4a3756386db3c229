"""The hardware never changes the result: real ranks against one process."""

import pytest
import torch
import torch.nn.functional as F

from seqtrain.cli.main import main
from seqtrain.store.cache import cache_folder
from tests.programs.measure import assert_same, measure, measure_on_ranks
from tests.support import (
    TINY,
    assert_same_run,
    hungry,
    toy_job,
    toy_pairs,
    trainer_for,
    write_split,
)

SETUPS = {
    "whole": [],
    "pieces": ["batch.micro_tokens=13", "batch.valid_tokens=30"],
    "singles": ["batch.micro_tokens=1", "batch.valid_tokens=1"],
    "sharded": ["parallel=fsdp", "batch.micro_tokens=13"],
    "recomputed": ["parallel=fsdp", "parallel.activation_checkpointing=true"],
}
FAULTS = ["forward", "backward", "validation"]


def make_jobs(folder):
    """Each job's last update has one example, and so has one of its validation sets."""
    uneven = ["batch.sentences=10", *write_split(folder, "valid_sets.one", toy_pairs(1, 5))]
    plain = [*toy_job(folder, train=21), *uneven, "model.dropout=0.3"]
    lopsided = [("fox", "FOX " * 20), ("owl", "OWL OWL")] * 2 + [("a", "b")]
    mixed = [
        "+recipe=translation", *TINY, *uneven, "vocab.algorithm=unigram", "vocab.sampling=0.2",
        "model.dropout=0.1", "data.temperature=3", "decode.tag=a",
        *write_split(folder, "corpora.a", toy_pairs(16)), "data.corpora.a.tag=a",
        *write_split(folder, "corpora.b", lopsided),
    ]  # fmt: skip
    teacher = folder / "teacher"
    assert main([*plain, "train.max_updates=2", f"run.dir={teacher}"]) == 0
    student = [
        *plain,
        f"task.teacher={teacher}",
        "task.teacher_outputs=false",
        "task.consistency=2",
    ]
    student += ["model.activation=swiglu", "model.norm=rms"]
    return {
        "student": student,
        "transformer": plain,
        "frozen": [*plain, "train.freeze=[encoder]"],
        "mixture": mixed,
    }


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exact")
    jobs = make_jobs(folder)
    expected = {name: measure(job) for name, job in jobs.items()}
    expected["hungry"] = measure(hungry(jobs["transformer"]))
    cases = {
        f"{name}/{setup}": job + keys
        for name, job in jobs.items()
        for setup, keys in SETUPS.items()
    }
    for where in FAULTS:
        cases[f"hungry/{where}"] = hungry(
            jobs["transformer"], "model.room=8", f"model.where={where}"
        )
    return expected, measure_on_ranks(folder, cases, (1, 2, 3))


@pytest.mark.slow
def test_every_rank_of_any_number_gets_one_processs_gradients_and_metrics(measured, subtests):
    expected, by_rank = measured
    assert list(by_rank) == ["1-0", "2-0", "2-1", "3-0", "3-1", "3-2"]
    assert all(
        job["last"]["examples"] == job["valid"]["one"]["examples"] == 1 for job in expected.values()
    )
    for case in by_rank["1-0"]:
        with subtests.test(case):
            for results in by_rank.values():
                assert_same(results[case], expected[case.partition("/")[0]])
    for where in FAULTS:  # memory ran out on rank 0 alone, and all ranks keep the smaller size
        budget = "valid_tokens" if where == "validation" else "micro_tokens"
        assert by_rank["2-1"][f"hungry/{where}"]["budgets"][budget] < 60


@pytest.mark.slow
def test_ranks_that_share_muons_work_take_one_processs_step(measured):
    expected, by_rank = measured
    step = expected["transformer"]["step"]
    for results in by_rank.values():
        for setup in SETUPS:
            assert (results[f"transformer/{setup}"]["step"] - step).norm() < 1e-2 * step.norm()


def test_the_gradient_is_that_of_the_mean_loss_over_all_tokens(tmp_path, job):
    job = [*job, *write_split(tmp_path, "train", [("fox", "FOX"), ("owl", "OWL " * 19)])]
    trainer = trainer_for(job)
    task, logits, labels = trainer.replica.task, [], []
    for example in trainer.step.corpus.examples([0, 1]):
        batch = task.collate([example])
        logits.append(task.model(batch.source, batch.target) @ task.model.output_weight().T)
        labels.append(batch.labels)
    loss = F.cross_entropy(torch.cat(logits), torch.cat(labels), label_smoothing=0.1)
    plain = torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(task.parameters()))])
    for micro_tokens in (100, 1):
        found = measure([*job, f"batch.micro_tokens={micro_tokens}"])["first"]["gradient"]
        assert (found - plain).norm() <= 1e-5 * plain.norm()


def test_recomputing_activations_repeats_the_dropout_masks(job):
    job = [*job, "model.dropout=0.3"]
    assert_same(measure([*job, "parallel.activation_checkpointing=true"]), measure(job))


@pytest.mark.slow
def test_generated_code_trains_as_the_plain_code_and_is_cached(job, cli):
    job = [*job, "model.dropout=0.3", "optim=sgd", "train.max_updates=3", "model.encoder_layers=4"]
    cli(*job, "run.dir=plain")
    torch.compiler.reset()
    counts = torch._dynamo.utils.counters["stats"]
    counts.clear()
    assert "fast paths: compiled layers" in cli(*job, "parallel.compile=true", "run.dir=fast").err
    assert_same_run("fast", "plain", 1e-4)
    assert 2 <= counts["unique_graphs"] <= 4  # for five layers
    assert any((cache_folder() / "compiled").rglob("*.so"))
