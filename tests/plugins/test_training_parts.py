"""Optimizers, schedules, callbacks and tokenizers of the user's."""

import json
from collections import Counter, defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import seqtrain
from seqtrain.engine.own_optimizer import _works_on_rows
from seqtrain.engine.state_dicts import as_tensors, from_tensors
from seqtrain.vocab.splitters import ByPattern
from tests.support import assert_same_run, final_weights, rows, trainer_for

OWN = "tests.plugins.research"
THAW = ["train.freeze=[encoder]", f"train.callbacks.thaw._target_={OWN}.Thaw"]


def test_torchs_adamw_gives_the_run_of_ours(job, cli):
    keys = [*job, "optim.lr=0.01", "optim.weight_decay=0", "optim.eps=1e-3", "train.max_updates=4"]
    cli(*keys, "optim=adamw", "run.dir=ours")
    cli(*keys, "optim._target_=torch.optim.AdamW", "optim.betas=[0.9,0.98]", "run.dir=torchs")
    assert_same_run("torchs", "ours", 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["torch.optim.Adafactor", f"{OWN}.Sign"])
def test_all_states_resume_exactly(job, cli, crash, optimizer):
    keys = [*job, *THAW, f"optim._target_={optimizer}", "optim.lr_factors=[decoder:0.5]"]
    keys += ["schedule._target_=torch.optim.lr_scheduler.ExponentialLR", "schedule.gamma=0.5"]
    keys += ["train.max_updates=6", "train.valid_every=3", "task.metrics=[]", "train.best_by=loss"]
    cli(*keys, "run.dir=unbroken")
    crash(4, *keys, "run.dir=run")
    cli("resume", "run", "--trust")
    assert_same_run("run", "unbroken")
    assert rows("run", "callbacks") == rows("unbroken", "callbacks")
    first, *_, last = (row["lr"] for row in rows("run", "train"))
    assert last == pytest.approx(first / 32)


@pytest.mark.parametrize(
    ("name", "can"), [("RAdam", True), ("Adagrad", True), ("SGD", True), ("Adafactor", False)]
)
def test_which_optimizers_can_be_sharded(name, can):
    assert _works_on_rows(getattr(torch.optim, name), torch.device("cpu")) == can


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["optim._target_=torch.optim.LBFGS", "optim.lr=1"], "closure"),
        (["optim._target_=torch.optim.Adam", "optim.beta1=0.5"], "beta1"),
        (["optim._target_=torch.optim.Adam", "optim=sgd"], "no effect beside optim._target_"),
        (["optim.lr_factors=[encodr:0.1]"], "Did you mean encoder?"),
        ([f"train.callbacks.a._target_={OWN}.Averaging"], "no checkpoint can hold its average"),
        (["schedule.min_lr=1"], "above optim.lr"),
        (["schedule._target_=torch.optim.lr_scheduler.ReduceLROnPlateau"], "needs scores"),
        (["+callbacks.g._target_=x.G"], "train.callbacks.NAME"),
        (["train.freeze=[encoder]", f"task._target_={OWN}.Unfreezing"], "train.callbacks"),
    ],
)
def test_refusals(job, refused, keys, message):
    assert message in refused(*job, *keys)


def test_a_factor_scales_the_steps_of_its_part_alone(job, cli):
    keys = [*job, "optim=sgd", "train.max_updates=1"]
    start = dict(trainer_for(keys).replica.task.model.named_parameters())
    cli(*keys, "run.dir=plain")
    cli(*keys, "optim.lr_factors=[decoder:3,decoder.norm:0]", "run.dir=scaled")
    plain, scaled = final_weights("plain"), final_weights("scaled")
    for name, before in start.items():
        factor = 0 if name.startswith("decoder.norm") else 3 if name.startswith("decoder") else 1
        torch.testing.assert_close(scaled[name] - before, factor * (plain[name] - before))


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_a_callback_unfreezes_logs_and_stops(job, cli, optimizer):
    keys = [*job, *THAW, f"optim={optimizer}", "train.callbacks.thaw.stop=4", "run.dir=run"]
    cli(*keys, "train.max_updates=50", "train.save_every=1", "train.keep_checkpoints=9")
    name = "encoder.layers.0.ffn.up.weight"
    files = sorted(Path("run").glob("checkpoints/*/model.safetensors"))
    start = trainer_for(keys).replica.task.model.get_parameter(name)
    assert [load_file(file)[name].equal(start) for file in files] == [True, True, False, False]
    assert [row["calls"] for row in rows("run", "callbacks") if "calls" in row] == [1, 2, 3, 4]
    assert rows("run", "valid")[-1]["update"] == 4
    logged = rows("run")
    cli("resume", "run", "--trust")
    assert rows("run") == logged


def test_a_function_is_a_schedule(job):
    keys = [f"schedule._target_={OWN}.halving", "schedule.every=3", "schedule.warmup_updates=2"]
    schedule = trainer_for([*job, *keys]).settings.schedule
    assert [schedule.rate(8, update, 0, 0) for update in (1, 2, 3, 4)] == [4, 8, 8, 4]


def test_states_come_back_with_their_types():
    state = {0: (1, [float("inf"), None]), "a": {"b"}, "n": np.float32(2), "t": torch.ones(2)}
    back = from_tensors(as_tensors(state), torch.device("cpu"))
    assert back.pop("t").equal(state.pop("t")) and back == state


def test_a_pattern_loses_no_text(job, cli):
    tokenizer = ByPattern.empty("regex", pattern=r"(Br|Cl)|\[[^]]*]|x*")
    assert tokenizer.spell("CBr [NH+]é") == ["C", "Br", " ", "[NH+]", "é"]
    cli(*job, "vocab=regex", r"vocab.pattern=[a-z]{2,3}|\w+", "train.max_updates=1", "run.dir=run")
    stored = seqtrain.load("run").tokenizer
    assert [stored.pieces[id] for id in stored.encode("green FOX")] == ["gre", "en", " ", "FOX"]


def test_a_tokenizer_of_ones_own_runs_only_when_it_is_trusted(job, cli, refused):
    keys = [key for key in job if key != "vocab=word"]
    cli(
        *keys, f"vocab._target_={OWN}.Pairs", "vocab.length=3", "train.max_updates=1", "run.dir=run"
    )
    model = seqtrain.load("run", trust=True)
    assert model.tokenizer.decode(ids := model.tokenizer.encode("fox")) == "fox" and len(ids) == 1
    assert isinstance(model.predict("fox"), str)
    assert "--trust" in refused("predict", "run", "--input=valid.source")
    assert "If you trust it" in refused(*keys, "vocab.path=run")
    assert json.loads(Path("run/model/shared.json").read_text())["rule"]["keys"]["length"] == 3


def test_collections_come_back_as_they_were():
    state = [deque([1, 2], 2), Counter(a=2), defaultdict(list, b=[1])]
    assert repr(from_tensors(as_tensors(state), torch.device("cpu"))) == repr(state)


def test_a_callback_draws_by_the_seed_and_cannot_detach_the_gradients(job, cli):
    keys = [*job, "train.max_updates=3", "task.metrics=[]", "train.best_by=loss"]
    cli(*keys, "seed=1", "run.dir=plain")
    for seed in (1, 2):
        cli(*keys, f"train.callbacks.p._target_={OWN}.Probe", f"seed={seed}", f"run.dir=s{seed}")
    assert_same_run("s1", "plain")
    assert rows("s1", "callbacks")[0]["draw"] != rows("s2", "callbacks")[0]["draw"]
    assert seqtrain.load("s1").predict("fox") == seqtrain.load("plain").predict("fox")  # no trust


def test_an_optimizers_own_groups_keep_their_ratio(job):
    trainer = trainer_for([*job, f"optim._target_={OWN}.TwoRates", "optim.lr=0.1"])
    first, second, *_ = trainer.replica.task.parameters()
    before = [weight.detach().clone() for weight in (first, second)]
    for weight in trainer.replica.task.parameters():
        weight.grad.fill_(1)
    trainer.optimizer.step(0.5)
    steps = [
        float((old - new.detach()).mean()) for old, new in zip(before, (first, second), strict=True)
    ]
    assert steps == pytest.approx([0.005, 0.5], rel=1e-3)


def test_one_cycle_stays_at_its_last_rate(job):
    keys = ["schedule._target_=torch.optim.lr_scheduler.OneCycleLR", "schedule.total_steps=4"]
    keys += ["schedule.max_lr=0.05", "schedule.cycle_momentum=false"]
    schedule = trainer_for([*job, *keys]).settings.schedule
    assert max(schedule.rate(0.01, update, 0.5, 0.5) for update in range(4, 9)) < 1e-6


def test_torchs_dropout_in_a_replaced_part_ignores_the_micro_batches(job, cli):
    keys = [*job, "train.max_updates=3", "task.metrics=[]", "train.best_by=loss", "optim=sgd"]
    keys += [f"model.feed_forward._target_={OWN}.Dropping", "model.init=xavier"]
    keys += [f"model.attention._target_={OWN}.DroppingAttention"]
    cli(*keys, "run.dir=whole")
    cli(*keys, "batch.micro_tokens=12", "parallel.activation_checkpointing=true", "run.dir=small")
    assert_same_run("small", "whole", 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "without"),
    [
        (f"model.feed_forward._target_={OWN}.Dropping", "model.feed_forward._target_=null"),
        (f"model._target_={OWN}.Gated", "model._target_=seqtrain.Transformer"),
        (f"optim._target_={OWN}.Sign", "model.tie_embeddings=false"),
    ],
)
def test_a_run_starts_from_a_model_without_its_code(job, cli, code, without):
    keys = [*job, "train.max_updates=1", "task.metrics=[]", "train.best_by=loss"]
    cli(*keys, code, "run.dir=parent")
    cli(*keys, "train.init_from=parent", without, "run.dir=child")
    assert OWN not in Path("child/config.yaml").read_text()
    if "tie" in without:
        assert rows("child", "valid")[0]["loss"] == pytest.approx(
            rows("parent", "valid")[-1]["loss"]
        )


@pytest.mark.slow
def test_fsdp_takes_shared_layers_and_a_callbacks_settings(job, cli):
    keys = [*job, "train.max_updates=3", "task.metrics=[]", "train.best_by=loss", "optim=sgd"]
    keys += [f"model._target_={OWN}.Sharing", f"train.callbacks.c._target_={OWN}.Cooling"]
    cli(*keys, "run.dir=one")
    sharded = [*keys, "parallel=fsdp", "parallel.devices=2"]
    cli(*sharded, "run.dir=two")
    assert_same_run("two", "one", 1e-5)
