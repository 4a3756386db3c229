"""Compiled code and static shapes give what the plain code does, and are used only if they do."""

import copy
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from seqtrain.distributed import devices
from seqtrain.engine import proof
from seqtrain.engine.fast_path import FastPath
from seqtrain.engine.feeder import UpdateSpec
from seqtrain.engine.throughput import ProductCounter
from seqtrain.models.static_decoder import StaticDecoder, advance
from seqtrain.nn import dropout
from seqtrain.nn.buckets import buckets_of, in_buckets
from seqtrain.nn.loss import fusable_loss_and_errors, loss_and_errors
from seqtrain.nn.packed import Layout
from seqtrain.nn.weights import wrap_in_training
from seqtrain.training import fast_paths
from tests import simulated_gpu
from tests.jobs import job_of
from tests.support import ROOT, assert_same_run, finish, rows, start, traced_only, trainer_for

SHORT = ["train.max_updates=3", "task.metrics=[]", "train.best_by=loss", "optim=sgd"]
DROPPING = ["model.dropout=0.3", "model.init=xavier", "model.encoder_layers=2"]
CPU = torch.device("cpu")


def gradient(trainer, step=0):
    epoch = trainer.plan.epoch(1)
    result = trainer.step.compute(UpdateSpec(epoch[step % len(epoch)], (1, 1, step)))
    weights = [p for p in trainer.replica.task.parameters() if p.requires_grad]
    return result.sums, torch.cat([weight.grad.flatten() for weight in weights])


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that are traced. A break in one is an error."""
    found = []

    def backend(graph, _):
        found.append(graph)
        return graph.forward

    def compile_whole(function, **settings):
        return traced_only(function, backend=backend, **settings)

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", compile_whole)
    return found


def compile_as(monkeypatch, change):
    """Without the compiler, but with all that is around it."""
    monkeypatch.setattr(FastPath, "_compile", lambda _, function: change(function))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kernel", [loss_and_errors, fusable_loss_and_errors])
def test_both_kernels_of_the_loss_are_cross_entropy(kernel, dtype):
    logits = (3 * torch.randn(9, 50, generator=torch.manual_seed(0))).to(dtype)
    labels = torch.arange(9)
    exact = logits.double().requires_grad_()
    expected = F.cross_entropy(exact, labels, reduction="sum", label_smoothing=0.1)
    expected.backward()
    loss, errors = kernel(logits, labels, 0.1)
    assert loss.sum().item() == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(errors, exact.grad.to(dtype))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["transformer", "t5", "lora"])
def test_equal_layers_share_a_whole_graph_with_the_plain_masks(name, tmp_path, graphs):
    keys = ["parallel.compile=true", "model.dropout=0.3"]
    deep = ["model.encoder_layers=3", "model.decoder_layers=3"] if name == "transformer" else []
    trainer = trainer_for([*job_of(name, tmp_path), *keys, *deep])
    layers, _ = trainer.fast_paths
    for step in range(200 if deep else 20):
        layers.is_on = True
        compiled = gradient(trainer, step)
        if step < 5:
            layers.is_on = False
            torch.testing.assert_close(compiled, gradient(trainer, step), rtol=1e-4, atol=1e-5)
    layers.is_on = True
    trainer.evaluator(trainer.replica.task, trainer.valid[None], "valid")
    assert layers.failure is None
    assert 1 <= len(graphs) <= 10


def test_filling_up_to_a_bucket_changes_no_loss_gradient_or_mask(job):
    keys = ["model.positions=learned", "model.max_positions=20"]  # fewer than a filler has
    trainer = trainer_for([*job, *DROPPING, *keys])
    plain = gradient(trainer)
    wrap_in_training(trainer.replica.task.model, in_buckets)
    torch.testing.assert_close(gradient(trainer), plain, rtol=1e-5, atol=1e-6)


def test_batches_of_one_budget_have_few_shapes():
    random = np.random.default_rng(0)
    buckets = set()
    for _ in range(200):
        source = random.lognormal(np.log(14), 0.4, 400).astype(int) + 1
        target = (source * random.normal(1, 0.1, 400)).astype(int) + 1
        fitting = np.searchsorted(np.maximum(source, target).cumsum(), 2048)
        buckets.update(buckets_of(Layout.of(source[:fitting]), Layout.of(target[:fitting])))
    assert len(buckets) <= 10
    _, summaries = buckets_of(Layout.of([600] * 16), Layout.of([40] * 16))
    assert summaries.tokens < 2 * 40 * 16


@pytest.mark.parametrize(
    "search", ["decode.beam_size=1", "decode.beam_size=4", "decode.sample=true decode.n_best=3"]
)
def test_a_static_search_writes_the_same_in_few_shapes(job, search):
    keys = [*DROPPING, *search.split(), "decode.max_length=40"]
    job = [key for key in job if not key.startswith("decode.")]
    trainer = trainer_for([*job, *keys, "decode.min_length=30"])
    task = trainer.replica.task.eval()
    examples = trainer.step.corpus.examples(range(5))
    shapes = set()

    def watched(decode, tokens, position, past, projections, memories):
        shapes.add((tokens.shape, past.shape, projections[0][0].shape))
        return advance(decode, tokens, position, past, projections, memories)

    with torch.no_grad():
        expected = task.generator.search(examples)
        cached = task.model.start
        task.model.start = lambda source: StaticDecoder(cached(source), watched)
        found = task.generator.search(examples)
    assert found == expected
    assert [best.score for best, *_ in found] == pytest.approx([e[0].score for e in expected], 1e-4)
    assert len(shapes) == 2  # the cache has doubled once


@pytest.mark.slow
def test_the_passes_for_cuda_graphs_are_whole_graphs(job, graphs):
    trainer = trainer_for([*job, *DROPPING, "parallel.compile=true"])
    plain = gradient(trainer)
    paths = list(fast_paths._cuda_graphs(trainer.replica.task.model, False, CPU))
    trainer.fast_paths = paths
    proof.prove(trainer)
    assert [path.is_on for path in paths] == [True, True]
    torch.testing.assert_close(gradient(trainer), plain, rtol=1e-4, atol=1e-5)
    assert len(graphs) <= 5


def unbuildable(_):
    def call(*_):
        raise RuntimeError("no compiler\nand many more lines")

    return call


def with_other_masks(function):
    def call(*arguments):
        dropout._traced.uses += 1
        return function(*arguments)

    return call


def with_wrong_gradients(function):
    def call(*arguments):
        states = function(*arguments)
        return 2 * states - states.detach()

    return call


def failing_backward(function):
    def call(*arguments):
        states = function(*arguments)
        states.register_hook(lambda _: 1 / 0)
        return states

    return call


def too_hungry(_):
    def call(*_):
        raise torch.OutOfMemoryError("no room")

    return call


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (failing_backward, "it fails (ZeroDivisionError"),
        (too_hungry, "it fails (OutOfMemoryError: no room)"),
        (unbuildable, "it does not build (RuntimeError: no compiler)\n"),
        (with_other_masks, "its loss is"),
        (with_wrong_gradients, "a gradient is off by"),
    ],
)
def test_a_broken_path_is_left_off_and_the_run_goes_on(job, cli, monkeypatch, fault, reason):
    cli(*job, *SHORT, *DROPPING, "run.dir=plain")
    compile_as(monkeypatch, fault)
    said = cli(*job, *SHORT, *DROPPING, "parallel.compile=true", "run.dir=broken").err
    assert said.count(f"goes on without compiled layers: {reason}") == 1
    assert "fast paths: none" in said
    assert_same_run("broken", "plain")


def test_in_half_precision_a_loss_without_its_smoothing_is_left_off(job, cli, monkeypatch):
    def unsmoothed(function):
        is_loss = function is fusable_loss_and_errors
        return (lambda logits, labels, _: function(logits, labels, 0)) if is_loss else function

    keys = [*job, *SHORT, *DROPPING, "parallel.compile=true", "parallel.precision=bfloat16"]
    compile_as(monkeypatch, lambda function: function)
    assert "the compiled loss (" in cli("check", *keys).out
    compile_as(monkeypatch, unsmoothed)
    said = cli("check", *keys)
    assert "without the compiled loss: its values" in said.err and "compiled layers (" in said.out


def test_a_copy_of_the_model_runs_its_own_layers(job):
    keys = ["parallel.compile=true", "parallel.activation_checkpointing=true"]
    layer = trainer_for([*job, *keys]).replica.task.model.encoder.layers[0]
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert twin.forward.__self__ is twin


def test_a_right_path_is_on_in_the_plan_and_goes_with_recomputation(job, cli, monkeypatch):
    cli(*job, *SHORT, *DROPPING, "run.dir=plain")
    compile_as(monkeypatch, lambda function: function)
    keys = ["parallel.compile=true", "parallel.activation_checkpointing=true", "run.dir=fast"]
    assert "fast paths: compiled layers (" in cli(*job, *SHORT, *DROPPING, *keys).err
    assert_same_run("fast", "plain", 1e-5)


@pytest.mark.parametrize(
    ("updates", "seconds", "is_on"), [(10**6, 0.5, True), (10**6, 2, False), (100, 0.5, False)]
)
def test_auto_takes_a_path_that_is_faster_in_a_long_run(job, monkeypatch, updates, seconds, is_on):
    compile_as(monkeypatch, lambda function: function)
    keys = ["parallel.compile=true", f"train.max_updates={updates}", "train.max_epochs=null"]
    trainer = trainer_for([*job, *keys])
    path, _ = trainer.fast_paths
    path.is_automatic = True
    monkeypatch.setattr(proof, "_seconds", lambda _: seconds if path.is_on else 1)
    trainer.fast_paths = [path]
    proof.prove(trainer)
    assert path.is_on == is_on


def test_a_cpu_has_no_fast_paths_by_default(job, refused):
    assert not trainer_for(job).fast_paths
    assert "does not go with" in refused(*job, "parallel.cuda_graphs=true", "parallel=fsdp")


@pytest.mark.parametrize(
    ("major", "tokens", "width", "cards"),
    [(9, 2048, 128, 1), (9, 25_000, 512, 3), (9, 25_000, 1024, 9), (7, 4096, 256, 2)],
)
def test_a_batch_keeps_few_cards_busy(monkeypatch, major, tokens, width, cards):
    card = type("Card", (), {"major": major})
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert devices.busy_cards(tokens, width) == cards


def test_products_are_counted_in_both_passes():
    layer = torch.nn.Linear(3, 5)
    with ProductCounter() as counter:
        layer(torch.ones(7, 3, requires_grad=True)).sum().backward()
    assert counter.flops == 3 * 2 * 7 * 3 * 5


def test_a_profile_is_written_and_changes_nothing(job, cli):
    keys = [*job, *SHORT[1:], "train.max_updates=4"]
    cli(*keys, "run.dir=plain")
    cli(*keys, "run.profile=true", "run.dir=run")
    events = json.loads(Path("run/profile/update-3.rank-0.json").read_text())["traceEvents"]
    assert any(event.get("name") == "aten::mm" for event in events)
    assert_same_run("run", "plain")


without_simulator = pytest.mark.skipif(
    bool(simulated_gpu.why_unavailable()), reason=str(simulated_gpu.why_unavailable())
)


@pytest.mark.slow
@without_simulator
def test_a_small_job_takes_one_of_two_cards_and_reports_its_shares(job):
    keys = [*job, *SHORT, "parallel.cuda_graphs=true", "task.metrics=[chrf]", "run.dir=run"]
    keys = [
        key for key in keys if not key.startswith("parallel.device") and key != "task.metrics=[]"
    ]
    said = finish(start(*keys, env=simulated_gpu.environment("H100", "H100")))
    assert "using 1 of 2 GPUs" in said and "hardware: 1 rank on cuda" in said
    assert "CUDA graphs in training (" in said and "CUDA graphs in search (" in said
    for row in rows("run", "train"):
        assert row["matrix_share"] > 0 and 0 < row["data_wait_share"] < 1


@pytest.mark.slow
@without_simulator
def test_big_is_compiled_whole_and_its_kernels_build():
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "benchmarks.estimate", "--json", "--batches=3"]
    printed = subprocess.check_output([*command, "--build", "80", "90"], cwd=ROOT)
    plain, compiled = json.loads(printed).values()
    assert compiled["Graphs, each without a break"] == 3
    assert compiled["Kernels that build"] > 20
    assert compiled["Bytes a logit in the loss"] <= 12
    assert compiled["GB moved outside products, AdamW"] <= 90
    assert compiled["Activations, GB"] < 0.85 * plain["Activations, GB"]
