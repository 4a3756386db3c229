"""Keys and flags that users type, each against what it has to mean."""

import json
from pathlib import Path

import pytest
import torch

import seqtrain
from seqtrain.search.constraints import Constraints
from seqtrain.search.ctc import WithCTC
from tests.jobs import job_of
from tests.support import prepared, rows, write_lines, write_split


def test_evaluate_takes_either_split(trained, cli):
    for split in ("valid", "test"):
        found = json.loads(cli("evaluate", trained, f"--split={split}").out)
        assert found["examples"] == rows(trained, split)[-1]["examples"]
    assert rows(trained, "valid")[-1]["examples"] != rows(trained, "test")[-1]["examples"]


def test_each_line_gets_its_own_prefix(trained, cli, refused):
    command = ["predict", trained, "--input", write_lines(Path("in"), ["red fox runs"] * 2)]
    forced, free = cli(
        *command, "--prefixes", write_lines(Path("p"), ["BLUE ", ""])
    ).out.splitlines()
    assert forced.startswith("BLUE ") and free == "RED FOX RUNS"
    assert "short" in refused(*command, "--prefixes", write_lines(Path("short"), ["BLUE "]))


def test_an_exact_search_goes_on_for_longer(trained, cli, monkeypatch):
    steps = []
    apply = Constraints.apply
    monkeypatch.setattr(Constraints, "apply", lambda *a: steps.append(1) or apply(*a))
    command = ["predict", trained, "--input", write_lines(Path("in"), ["red fox"])]
    command += ["decode.length_penalty=2", "decode.max_length=40"]
    assert cli(*command, "decode.stopping=early").out == "RED FOX\n"
    early_steps = len(steps)
    cli(*command, "decode.stopping=exact")
    assert len(steps) - early_steps > early_steps


@pytest.mark.slow
def test_the_weights_of_ctc_in_the_loss_and_in_the_search(tmp_path, cli, refused, monkeypatch):
    job = [*job_of("speech", tmp_path, train=10, valid=2), "train.max_updates=1"]
    losses = []
    for weight in (0.2, 0.4, 0.6):
        cli(*job, f"model.ctc_weight={weight}", f"run.dir={weight}")
        losses.append(rows(str(weight), "train")[0]["loss"])
    assert losses[2] - losses[1] == pytest.approx(losses[1] - losses[0], rel=1e-3)
    assert losses[0] != pytest.approx(losses[1])
    assert "without a CTC loss" in refused(*job, "model.ctc_weight=0", "decode.ctc_weight=0.3")

    used = set()
    step = WithCTC.step
    monkeypatch.setattr(WithCTC, "step", lambda s, *a: used.add(s.weight) or step(s, *a))
    cli("evaluate", "0.2", "decode.ctc_weight=0.125")
    assert used == {0.125}


def test_lora_alpha_scales_the_adapters(tmp_path, cli):
    cli(*job_of("lora", tmp_path), "model.lora_alpha=2", "train.max_updates=1", "run.dir=run")
    modules = seqtrain.load("run").module.modules()
    adapted = [
        module for module in modules if isinstance(getattr(module, "lora_A", 0), torch.nn.Module)
    ]
    assert {scale for module in adapted for scale in module.scaling.values()} == {2 / 4}


@pytest.mark.parametrize(("decompose", "tokens"), [(True, 5), (False, 2)])
def test_decomposed_characters_come_together_again(job, tmp_path, decompose, tokens):
    data = write_split(tmp_path, "train", [("한é", "한é")] * 4)
    ready = prepared([*job, *data, "vocab=char", f"vocab.decompose={decompose}"])
    tokenizer = ready.data.vocabulary["target"]
    ids = tokenizer.encode("한é")
    assert (len(ids), tokenizer.decode(ids)) == (tokens, "한é")
