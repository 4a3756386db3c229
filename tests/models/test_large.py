"""What lets large models fit: a bfloat16 base, no logits or padding to spare, and shards."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

import seqtrain
from seqtrain.inference.exports import pretrained
from seqtrain.models.pretrained.packing import FAMILIES
from seqtrain.nn.outlines import weights_on_disk, weights_on_meta
from seqtrain.nn.predictions import Logits, States
from seqtrain.nn.tensor_files import StoredTensors, save_tensors
from seqtrain.store.layout import part_of
from seqtrain.vocab import hub
from tests.jobs import job_of
from tests.support import ROOT, assert_same_run, final_weights, rows, trainer_for
from tests.tiny_models import tiny_model

SHORT = ["train.max_updates=3", "task.metrics=[]", "optim.lr=1e-2"]
HALF = ["parallel.precision=bfloat16"]


def of_family(folder, family, **changes):
    """The job `lora`, on all weights of a tiny model of this family."""
    job = [key for key in job_of("lora", folder) if not key.startswith(("model.n", "model.lora"))]
    llama = transformers.AutoConfig.from_pretrained(tiny_model(folder, "llama"))
    shape = {"hidden_size": 32, "intermediate_size": 32, "moe_intermediate_size": 16, "head_dim": 8}
    shape |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    shape |= {"num_experts": 4, "num_local_experts": 4, "num_experts_per_tok": 2}
    shape |= {name: getattr(llama, f"{name}") for name in ("vocab_size", "pad_token_id")}
    shape |= {"eos_token_id": 1, "bos_token_id": 2, "initializer_range": 0.3}
    config = transformers.AutoConfig.for_model(family, **shape, **changes)
    shutil.copytree(folder / "tiny-llama", folder / family)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder / family)
    return [*job, f"model.name={folder / family}"]


def test_parts_give_any_rows_and_the_library_reads_them(tmp_path):
    whole = {"matrix": torch.randn(7, 3).bfloat16(), "steps": torch.tensor(5.0)}
    save_tensors(
        {**whole, "matrix": whole["matrix"][:4]}, tmp_path / part_of("m.safetensors", 0, 2)
    )
    save_tensors({"matrix": whole["matrix"][4:]}, tmp_path / part_of("m.safetensors", 1, 2))
    stored = StoredTensors(tmp_path / "m.safetensors")
    torch.testing.assert_close(dict(stored), whole, rtol=0, atol=0)
    for wanted in (slice(0, 3), slice(3, 6), slice(6, 9), slice(9, 12)):
        assert torch.equal(stored.rows("matrix", wanted), whole["matrix"][wanted])
    assert load_file(tmp_path / part_of("m.safetensors", 0, 2))["steps"] == 5


def test_an_outline_holds_no_weights_and_one_on_disk_has_the_usual_ones(tmp_path):
    def build():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(20, 20), torch.nn.Embedding(5, 20))

    with weights_on_meta(least=50):
        assert [p.is_meta for p in build().parameters()] == [True, False, True]
    with weights_on_disk(tmp_path / "scratch", least=50):
        on_disk = build()
    torch.testing.assert_close(on_disk.state_dict(), build().state_dict(), rtol=0, atol=0)
    assert on_disk[0].weight.is_shared() and not any((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize(
    ("family", "changes", "kind"),
    [
        pytest.param(name, {}, States, marks=[pytest.mark.slow] * (name != "llama"))
        for name in FAMILIES
        if name != "granite"
    ]
    + [
        ("granite", {"logits_scaling": 4.0, "attention_multiplier": 0.2}, Logits),
        pytest.param("mistral", {"sliding_window": 3}, States, marks=pytest.mark.slow),
        pytest.param("gemma2", {}, Logits, marks=pytest.mark.slow),
    ],
)
def test_the_loss_and_its_gradient_are_those_of_transformers(tmp_path, family, changes, kind):
    trainer = trainer_for(of_family(tmp_path, family, **changes))
    task = trainer.replica.task.train()
    examples = trainer.step.corpus.examples(range(6))
    batch = task.collate(examples)
    predictions = task.model.predictions(batch.source, batch.target)
    assert type(predictions) is kind and len(predictions.values) == len(batch.labels)
    loss = predictions.cross_entropy(batch.labels, 0.0)
    loss.backward()

    network = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / family)
    expected = 0
    for example in examples:
        context = task.model.read([example], 0).ids
        labels = torch.from_numpy(task.batcher.labels(example))
        logits = network(torch.cat([context, labels[:-1]])[None]).logits[0, -len(labels) :]
        expected += torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
    expected.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    for name, weight in network.named_parameters():
        ours = task.model.network.get_parameter(name).grad
        torch.testing.assert_close(
            ours, weight.grad, rtol=1e-3, atol=1e-4 * weight.grad.abs().max()
        )


@pytest.mark.slow
def test_experts_compute_in_the_runs_precision(tmp_path):
    from torch.utils._python_dispatch import TorchDispatchMode

    from seqtrain.engine.proof import sample_update

    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, op, _, args=(), kwargs=None):
            if "grouped_mm" in op.__name__:
                seen.add(args[1].dtype)
            return op(*args, **(kwargs or {}))

    seen = set()
    trainer = trainer_for([*of_family(tmp_path, "mixtral"), *HALF])
    with Products():
        trainer.step.compute(sample_update(trainer))
    assert seen == {torch.bfloat16}


@pytest.mark.slow
def test_a_frozen_base_stays_in_bfloat16_on_any_hardware(tmp_path, cli, crash, refused):
    job = [*job_of("lora", tmp_path), *SHORT, *HALF, "train.valid_every=1"]
    crash(2, *job, "run.dir=run")
    cli("resume", "run", "parallel.precision=float32")
    stored = load_file("run/model/model.safetensors")
    narrow = {name for name, tensor in stored.items() if tensor.dtype == torch.bfloat16}
    assert narrow == {n for n, t in stored.items() if t.ndim == 2 and ".lora_" not in n}
    model = seqtrain.load("run")
    assert model.module.get_input_embeddings().weight.dtype == torch.bfloat16
    assert model.evaluate()["loss"] == pytest.approx(rows("run", "valid")[-1]["loss"], rel=1e-4)
    cli("export", "run", "--format=huggingface", "--output=out")
    assert {t.dtype for t in load_file("out/model.safetensors").values()} == {torch.bfloat16}
    wide = trainer_for([*job, "model.dtype=float32"]).replica.task
    assert {weight.dtype for weight in wide.parameters()} == {torch.float32}
    assert "for a frozen base" in refused(*job_of("lm", tmp_path), "model.dtype=bfloat16")


@pytest.mark.slow
def test_a_model_that_is_published_in_bfloat16_trains_in_float32(tmp_path):
    job = of_family(tmp_path, "gemma3_text")
    narrow = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "gemma3_text", dtype="bfloat16"
    )
    narrow.save_pretrained(tmp_path / "gemma3_text")
    expected = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "gemma3_text", dtype="float32"
    )
    ids = torch.arange(3, 12)[None]
    network = trainer_for(job).replica.task.model.network.eval()
    torch.testing.assert_close(network(ids).logits, expected(ids).logits)


def test_a_revision_reaches_every_download(tmp_path, monkeypatch):
    folder = tiny_model(tmp_path, "llama")
    job = [key for key in job_of("lora", tmp_path) if not key.startswith("model.name")]
    asked = []

    def recorded(name, original=hub.options_for):
        asked.append((str(name), original(name)["revision"]))
        return original(name)

    monkeypatch.setattr(hub, "options_for", recorded)
    monkeypatch.setattr("seqtrain.models.pretrained.networks.options_for", recorded)
    monkeypatch.setattr("seqtrain.models.pretrained.config.HubConfig.idle_keys", lambda _: ())
    trainer_for([*job, f"model.name={folder}", "model.revision=v2"])
    assert {revision for name, revision in asked if name == str(folder)} == {"v2"}


def test_an_adapter_is_trained_further(tmp_path, cli, refused):
    job = [*job_of("lora", tmp_path), *SHORT]
    cli(*job, "run.dir=first")
    cli("export", "first", "--format=peft", "--output=adapter")
    job = [key for key in job if not key.startswith(("model.name", "model.lora"))]
    cli(*job, "model.name=adapter", "run.dir=second")
    start, end = rows("second", "valid")
    assert start["loss"] == pytest.approx(rows("first", "valid")[-1]["loss"], rel=1e-5)
    assert end["loss"] < start["loss"] and all(".lora_" in name for name in final_weights("second"))
    cli("export", "second", "--format=peft", "--output=again")
    settings = json.loads(Path("again/adapter_config.json").read_text())
    assert settings["base_model_name_or_path"] == str(tmp_path / "tiny-llama")
    assert "is an adapter" in refused(*job, "model.name=adapter", "model.lora_rank=8")
    Path("again/adapter_config.json").write_text(
        json.dumps(settings | {"init_lora_weights": "pissa"})
    )
    assert "no plain LoRA adapter" in refused(*job, "model.name=again")


def test_an_adapter_on_a_tied_layer_exports_right_and_a_wrong_export_is_not_kept(
    tmp_path, cli, monkeypatch
):
    job = [*of_family(tmp_path, "qwen2", tie_word_embeddings=True), *SHORT, "optim.lr=0.05"]
    cli(*job, "model.lora_rank=4", "model.lora_modules=[q_proj,lm_head]", "run.dir=run")
    cli("export", "run", "--format=huggingface", "--output=out")
    ids = torch.from_numpy(np.arange(3, 12))[None]
    exported = transformers.AutoModelForCausalLM.from_pretrained("out")
    expected = seqtrain.load("run").module(ids).logits
    torch.testing.assert_close(exported(ids).logits, expected, rtol=1e-3, atol=1e-3)
    monkeypatch.setattr(pretrained, "merged", lambda network: network.unload())
    said = cli("export", "run", "--format=huggingface", "--output=wrong", status=1).err
    assert "off from the run's" in said and not Path("wrong").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "keys"), [("chat", ["model.lora_rank=2"]), ("transformer", [])])
def test_shards_validate_decode_save_and_resume_as_one_device(tmp_path, cli, name, keys):
    """The plug-in keeps no layer between two uses, and has no weight built in memory."""
    job = [*job_of(name, tmp_path), *keys, "optim=sgd", "schedule=constant", "train.valid_every=2"]
    job += ["batch.valid_tokens=40", "task.metrics=[tests.programs.thrifty.LENGTH]"]
    cli(*job, "train.max_updates=4", "run.dir=one")
    cli(*job, "train.max_updates=2", "parallel=fsdp", "parallel.devices=3", "run.dir=run")
    parts = sorted(path.name for path in Path("run/checkpoints/update-00000002").glob("model.*"))
    assert parts == [part_of("model.safetensors", rank, 3) for rank in range(3)]
    assert seqtrain.load("run/checkpoints/update-00000002", trust=True).evaluate()["loss"] == (
        pytest.approx(rows("one", "valid")[-2]["loss"], rel=1e-5)
    )
    cli("resume", "run", "--trust", "train.max_updates=4", "parallel.devices=2", "parallel=fsdp")
    assert_same_run("run", "one", 1e-5)
    models = (load_file(f"{run}/model/model.safetensors") for run in ("run", "one"))
    torch.testing.assert_close(*models, rtol=0, atol=1e-5)


@pytest.mark.slow
def test_llama_fits_at_full_size():
    command = [sys.executable, "-m", "benchmarks.large_models", "--json"]
    found = json.loads(subprocess.check_output(command, cwd=ROOT))
    for figures, most in zip(found.values(), (21, 28, 32), strict=True):
        assert figures["Weights and optimizer"] < figures["Peak"] < most
