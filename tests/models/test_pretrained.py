import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

import seqtrain
from seqtrain.models.pretrained.steppers import has_sound_cache
from seqtrain.training.loading import load_folder
from seqtrain.vocab.pretrained import Pretrained
from tests.jobs import job_of, write_table
from tests.support import assert_same_run, close_to, final_weights, prepared, rows, write_lines
from tests.tiny_models import LANGUAGES, POSITIONS, tiny_model

pytestmark = pytest.mark.slow

SOURCES = ["red fox", "owl sleeps here now", "bee"]
WHOLE = "run/model/model.safetensors"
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
        options = {"forced_eos_token_id": None}  # it would take the last token's place
        options |= {} if kind == "bart" else {"suppress_tokens": banned or None}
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


def test_lora_leaves_the_published_weights_and_only_the_model_folder_has_them(tmp_path, cli):
    cli(*job_of("lora", tmp_path), *TRAIN)
    published = hf.AutoModelForCausalLM.from_pretrained("tiny-llama").state_dict()
    stored = {
        n.removeprefix("network.model.").replace(".base_layer", ""): w
        for n, w in load_file("run/model/model.safetensors").items()
    }
    torch.testing.assert_close({name: stored[name] for name in published}, dict(published))
    assert all(weight.any() for name, weight in stored.items() if "lora_B" in name)
    assert final_weights("run").keys() == {n for n in load_file(WHOLE) if ".lora_" in n}


def test_a_lora_run_that_has_lost_its_model_takes_the_same_base_and_no_other(
    tmp_path, cli, refused, crash
):
    job = [*job_of("lora", tmp_path), *TRAIN, "train.valid_every=10", "train.keep_checkpoints=3"]
    cli(*job, "run.dir=unbroken")
    crash(25, *job)
    shutil.rmtree("run/model")
    base = tmp_path / "tiny-llama/model.safetensors"
    weights, original = load_file(base), base.read_bytes()
    changed = {name: tensor + 1e-3 for name, tensor in weights.items()}
    save_file(changed, base)
    assert "no longer those that the run began with" in refused("resume", "run")
    base.write_bytes(original)
    cli("resume", "run")
    assert_same_run("run", "unbroken")
    shutil.rmtree("run/model")
    cli("resume", "run")  # a finished run writes it again too
    torch.testing.assert_close(load_file(WHOLE), load_file("unbroken/model/model.safetensors"))
    cli("tool", "average_checkpoints", "run", "--last=2", "--output=mean")
    assert seqtrain.load("mean").score("fox", "FOX")[0] < 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["lora", "t5"])
def test_an_adapter_on_its_base_equals_the_merged_model(tmp_path, cli, name):
    cli(*job_of(name, tmp_path), *TRAIN, "model.lora_rank=4")
    logits = []
    for format in ("peft", "huggingface"):
        program = {}
        exec(cli("export", "run", f"--format={format}", f"--output={format}-out").out, program)
        ids = program["inputs"]["input_ids"]
        logits.append(program["model"](input_ids=ids, labels=ids).logits)
    torch.testing.assert_close(*logits, atol=1e-4, rtol=1e-4)
    assert not (tmp_path / "peft-out/model.safetensors").exists()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["bart", "t5", "chat"])
def test_ctranslate2_writes_what_predict_does(tmp_path, cli, capfd, name):
    cli(*job_of(name, tmp_path, train=100), *TRAIN, "train.max_updates=100", "decode.beam_size=1")
    program = cli("export", "run", "--format=ctranslate2", "--output=out").out
    exec(program.replace("Your text.", "fox"), {})
    assert capfd.readouterr().out == seqtrain.load("run").predict("fox") + "\n"
    if name != "chat":  # a translator's export is a model
        assert_same_model("out", "run")


def assert_same_model(export, run):
    texts = ["fox", "red owl sings", "bee here"]
    ours, theirs = (seqtrain.load(f).n_best(texts, 1, beam_size=1) for f in (export, run))
    for (found,), (expected,) in zip(ours, theirs, strict=True):
        assert found.text == expected.text
        assert found.log_prob == pytest.approx(expected.log_prob, abs=1e-2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", LANGUAGES)
def test_language_codes_are_required_checked_trained_on_and_exported(
    tmp_path, cli, refused, capfd, kind
):
    job = job_of("bart", tmp_path, train=100)
    job[:3] = "+recipe=finetune_seq2seq", f"model.name={tiny_model(tmp_path, kind)}"
    source, target = LANGUAGES[kind]
    assert "model.source_language is missing" in refused(*job)
    job.append(f"model.source_language={source}")
    assert target in refused(*job, "model.target_language=deu")
    assert f"{source} to {target}" in cli(*job, f"model.target_language={target}", *TRAIN).err
    cli("export", "run", "--format=huggingface", "--output=out")

    published = hf.AutoTokenizer.from_pretrained(f"tiny-{kind}", src_lang=source, tgt_lang=target)
    pair = published("red fox", text_target="RED FOX", return_tensors="pt")
    exported = hf.AutoTokenizer.from_pretrained("out")
    assert exported("red fox", text_target="RED FOX") == published("red fox", text_target="RED FOX")
    network, model = hf.AutoModelForSeq2SeqLM.from_pretrained("out"), seqtrain.load("run")
    labels = pair["labels"][0, 1:]  # the language is given, and not predicted
    expected = network(**pair).logits[0, 1:].log_softmax(1)[range(len(labels)), labels].sum()
    assert model.score("red fox", "RED FOX") == [pytest.approx(expected.item(), abs=1e-3)]
    written = network.generate(pair["input_ids"], max_new_tokens=7, forced_eos_token_id=None)[0]
    assert written[1] == pair["labels"][0, 0]
    output = model.predict("red fox", beam_size=1, allow_blank=True)
    assert exported.decode(written[2:], skip_special_tokens=True) == output
    program = cli("export", "run", "--format=ctranslate2", "--output=converted").out
    exec(program.replace("Your text.", "red fox"), {})
    assert capfd.readouterr().out == output + "\n"
    assert_same_model("converted", "run")


def test_an_export_keeps_the_generation_settings(tmp_path, cli):
    folder = tiny_model(tmp_path, "marian")
    settings = {"num_beams": 4, "bad_words_ids": [[0]], "pad_token_id": 0, "max_length": 50}
    hf.GenerationConfig(**settings).save_pretrained(folder)
    cli(*job_of("bart", tmp_path), f"model.name={folder}", "train.max_updates=1", "run.dir=run")
    cli("export", "run", "--format=huggingface", "--output=out")
    kept = hf.AutoModelForSeq2SeqLM.from_pretrained("out").generation_config
    assert {name: getattr(kept, name) for name in settings} == settings


def test_text_that_the_tokenizer_loses_is_named_and_extending_keeps_it(tmp_path, cli):
    text = "Äowl {fox}\n  <b>red"
    pairs = [
        {"source": "fox " * n, "target": text if n == 3 else "red " * n + "owl"}
        for n in range(1, 30)
    ]
    job = [*job_of("t5", tmp_path), f"model.name={tiny_model(tmp_path, 'lossy t5')}"]
    job += [f"data.train.path={write_table(tmp_path / 'pairs.jsonl', pairs)}"]
    warned = cli("check", *job, "vocab.extend=0").err
    assert "can never write" in warned and "line 3" in warned and "vocab.extend=N" in warned
    extended = cli(*job, "train.max_updates=1", "run.dir=run").err
    assert "can never write" not in extended and "prompt before each source: 'now'" in extended
    cli("export", "run", "--format=huggingface", "--output=out")
    before, after = (hf.AutoTokenizer.from_pretrained(name) for name in ("tiny-lossy t5", "out"))
    assert after("red fox SÜSS").input_ids == before("red fox SÜSS").input_ids
    pair = after("fox", text_target=text, return_tensors="pt")
    assert after.decode(pair["labels"][0], skip_special_tokens=True) == text
    pair |= after("now fox", return_tensors="pt")
    loss = hf.AutoModelForSeq2SeqLM.from_pretrained("out")(**pair).loss * pair["labels"].numel()
    assert seqtrain.load("run").score("fox", text) == [pytest.approx(-loss.item(), abs=1e-3)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["t5", "lm", "chat", "whisper"])
def test_a_published_model_scores_as_the_baseline_of_its_run(tmp_path, cli, refused, name):
    job = job_of(name, tmp_path)
    cli(*job, "train.max_updates=1", "run.dir=run")
    keys = [key for key in job if key.startswith(("model.pro", "model.sou", "decode.", "task."))]
    folder = job[1].removeprefix("model.name=")
    scores = json.loads(cli("evaluate", folder, "--path", f"{name}.valid.jsonl", *keys).out)
    baseline = rows("run", "valid")[0]
    assert baseline["update"] == 0 and {k: baseline[k] for k in scores} == close_to(scores, 1e-5)
    keys = [key for key in keys if not key.startswith("task.")]
    lines = cli("predict", folder, "--path", f"{name}.valid.jsonl", *keys).out.split("\n")
    assert len(lines) == 8
    assert "no effect on a trained model" in refused("predict", "run", "model.dropout=0.1")


def test_a_short_prompt_may_get_a_long_answer(tmp_path):
    job = [key for key in job_of("chat", tmp_path) if key != "decode.max_length=6"]
    assert prepared(job).stored.config.decode.extra_length == 512
    assert prepared([*job, "decode.max_length_ratio=2"]).stored.config.decode.extra_length == 10


@pytest.mark.parametrize(
    ("module", "pooling", "cause"),
    [("Dense", "mean_tokens", "a Dense module"), ("Normalize", "cls_token", "task.pooling=first")],
)
def test_sentence_modules_are_kept_or_refused_by_name(tmp_path, refused, module, pooling, cause):
    job, folder = job_of("unsupervised", tmp_path), tiny_model(tmp_path, "bert")
    kinds = {"Transformer": "", "Pooling": "1_Pooling", module: "2_Other"}
    listed = [{"type": f"sentence_transformers.models.{k}", "path": p} for k, p in kinds.items()]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    assert cause in refused(*job)
    if module == "Normalize":
        assert prepared([*job, cause]).stored.config.task.pooling == "first"


def test_weights_that_are_published_apart_stay_apart(tmp_path, cli):
    job, file = job_of("t5", tmp_path), "tiny-t5/model.safetensors"
    weights = load_file(file)
    save_file({**weights, "lm_head.weight": weights["shared.weight"].flip(0)}, file)
    cli(*job, "train.max_updates=1", "run.dir=run")
    assert "network.lm_head.weight" in final_weights("run")
    found = json.loads(cli("evaluate", "run").out)["loss"]
    assert found == pytest.approx(min(row["loss"] for row in rows("run", "valid")))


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
    assert "truncated, source too long: 1" in cli(*job, "decode.too_long=truncate").err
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


@pytest.mark.parametrize(
    ("kind", "uses_cache"), [("mamba", False), ("rwkv", False), ("gpt2", True), ("llama", True)]
)
def test_a_search_scores_as_training_does_with_or_without_a_cache(tmp_path, cli, kind, uses_cache):
    job = [*job_of("lm", tmp_path), f"model.name={tiny_model(tmp_path, kind)}"]
    cli(*job, *TRAIN)
    model = seqtrain.load("run")
    best = [hypotheses[0] for hypotheses in model.n_best(SOURCES, 1, length_penalty=0)]
    scores = model.score(SOURCES, [hypothesis.text for hypothesis in best])
    assert [hypothesis.score for hypothesis in best] == pytest.approx(scores, abs=1e-3)
    assert has_sound_cache(load_folder(Path("run"), trust=False).model) is uses_cache
