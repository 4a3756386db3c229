import json
import sys

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

import seqtrain
from seqtrain.vocab.pretrained import Pretrained
from tests.jobs import job_of, write_table
from tests.support import final_weights, prepared, rows, write_lines
from tests.tiny_models import POSITIONS, tiny_model

SOURCES = ["red fox", "owl sleeps here now", "bee"]
TRAIN = ["train.max_updates=30", "train.max_epochs=null", "optim.lr=1e-2", "run.dir=run"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["t5", "bart", "marian", "joined", "joined lora", "lm", "lora"])
def test_plain_transformers_gives_the_same_outputs_from_the_export(tmp_path, cli, kind):
    job = job_of({"marian": "bart", "joined lora": "joined"}.get(kind, kind), tmp_path, train=100)
    if kind == "marian":
        job.append(f"model.name={tiny_model(tmp_path, kind)}")
    job += ["model.prompt=", *["model.lora_rank=2"] * (kind == "joined lora")]
    cli(*job, *TRAIN, "decode.allow_blank=true")
    exec(cli("export", "run", "--format=huggingface", "--output=out").out, {})
    causal, joined = kind in ("lm", "lora"), kind.startswith("joined")
    network = (hf.AutoModelForCausalLM if causal else hf.AutoModelForSeq2SeqLM).from_pretrained(
        "out"
    )
    source = hf.AutoTokenizer.from_pretrained("out")
    target = hf.AutoTokenizer.from_pretrained("out/decoder_tokenizer") if joined else source
    model = seqtrain.load("run")
    banned = [
        id for id in target.all_special_ids if id not in (target.eos_token_id, target.unk_token_id)
    ]

    for text, output in zip(SOURCES, model.predict(SOURCES, beam_size=1), strict=True):
        ids = source(text + "\n" * causal, return_tensors="pt").input_ids
        options = {} if kind == "bart" else {"suppress_tokens": banned or None}
        written = network.generate(ids, max_new_tokens=6 + (kind == "bart"), **options)[0]
        assert target.decode(written[ids.shape[1] * causal :], skip_special_tokens=True) == output

        labels = [
            *target(text_target=text.upper(), add_special_tokens=False).input_ids,
            target.eos_token_id,
        ]
        opening = ids[0].tolist() if causal else written[: 1 + (kind == "bart")].tolist()
        inputs = torch.tensor([opening + labels[:-1]])
        logits = (network(inputs) if causal else network(ids, decoder_input_ids=inputs)).logits
        expected = logits[0, -len(labels) :].log_softmax(1)[range(len(labels)), labels].sum()
        assert model.score(text, text.upper()) == [pytest.approx(expected.item(), abs=1e-3)]


def test_training_starts_from_the_published_weights_and_lora_leaves_them(tmp_path, cli):
    cli(*job_of("lora", tmp_path), *TRAIN)
    published = hf.AutoModelForCausalLM.from_pretrained("tiny-llama").state_dict()
    stored = {
        n.removeprefix("network.model.").replace(".base_layer", ""): w
        for n, w in final_weights("run").items()
    }
    torch.testing.assert_close({name: stored[name] for name in published}, dict(published))
    assert all(weight.any() for name, weight in stored.items() if "lora_B" in name)


def test_weights_that_are_published_apart_stay_apart(tmp_path, cli):
    job, file = job_of("t5", tmp_path), "tiny-t5/model.safetensors"
    weights = load_file(file)
    save_file({**weights, "lm_head.weight": weights["shared.weight"].flip(0)}, file)
    cli(*job, "train.max_updates=1", "run.dir=run")
    assert "network.lm_head.weight" in final_weights("run")
    found = json.loads(cli("evaluate", "run").out)["loss"]
    assert found == pytest.approx(rows("run", "valid")[0]["loss"])


def test_blocks_hold_every_token_once_with_the_last_short_one(tmp_path, cli):
    lines = ["red fox runs", "", "owl", "süß bee sings here now", "zebra"]
    job = [*job_of("blocks", tmp_path), "data.train.path=null", "data.block_size=5"]
    job.append(f"data.train.target={write_lines(tmp_path / 'plain.txt', lines)}")
    data = prepared(job).data
    *full, last = (e.ids["target"].tolist() for e in data.train.examples(range(len(data.train))))
    assert {len(block) for block in full} == {5} and 0 < len(last) < 5
    stream = [id for block in (*full, last) for id in block]
    assert data.vocabulary["target"].decode(stream) == "\n".join(lines) + "\n"
    cli(*job, "train.max_epochs=1", "run.dir=run")
    assert rows("run", "train")[-1]["target_tokens"] == len(stream)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["bart", "lm", "joined"])
def test_position_limits_are_checked_first_and_never_passed(tmp_path, cli, refused, name):
    job = [*job_of(name, tmp_path), "decode.max_length=null", "train.max_updates=1", "run.dir=run"]
    assert "data.max_length.source=80 is too long" in refused(
        *job, f"data.max_length.source={POSITIONS}"
    )
    assert "decode.max_length" in refused(*job, f"decode.max_length={POSITIONS}")
    long = "fox " * 200
    write_table(tmp_path / f"{name}.valid.jsonl", [{"source": long, "target": long}])
    assert "truncated, source too long: 1" in cli(*job).err
    assert seqtrain.load("run").n_best([long], 2, max_length_ratio=9)


def test_marks_in_a_text_stay_text(tmp_path):
    tokenizer = Pretrained.fetch(str(tiny_model(tmp_path, "bart")), "model.name")
    ids = tokenizer.encode("a </s> <pad> <s> 🦊")
    assert not set(ids) & set(tokenizer.control_ids)
    assert tokenizer.decode(ids) == "a </s> <pad> <s> 🦊"


def test_code_that_comes_with_a_model_is_never_run(tmp_path, refused):
    job, folder = job_of("lm", tmp_path), tiny_model(tmp_path, "gpt2")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    assert "code of its own" in refused(*job)
    assert not (tmp_path / "ran").exists()


def test_a_model_that_does_not_suit_the_job_is_refused(tmp_path, refused, monkeypatch):
    job = job_of("lm", tmp_path)
    assert "is an encoder, which" in refused(*job, f"model.name={tiny_model(tmp_path, 'bert')}")
    assert "cannot load absent" in refused(*job, "model.name=absent")
    assert "vocab.size has no effect" in refused(*job, "vocab.size=100")
    assert "model.lora_modules" in refused(
        *job, "model.lora_rank=2", "model.lora_modules=[nothing]"
    )
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "pip install '.[hf]'" in refused(*job)
