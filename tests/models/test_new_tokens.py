"""Characters and languages that a published tokenizer lacks."""

from pathlib import Path

import pytest
import torch
import transformers

import seqtrain
from tests.jobs import write_table
from tests.support import WORDS, trainer_for
from tests.tiny_models import LANGUAGES, tiny_model

NEW = {"nllb": "ike_Cans", "mbart50": "iu_CA", "m2m100": "iu"}
PAIRS = {"red fox": "ᑎᕆᒐᓂᐊᖅ ᐊᐅᐸᖅᑐᖅ", "owl": "ᐅᒃᐱᒃ", "fox": "ᑎᕆᒐᓂᐊᖅ", "red owl": "ᐅᒃᐱᒃ ᐊᐅᐸᖅᑐᖅ"}


def job_for(folder, kind, pairs):
    table = write_table(Path("pairs.jsonl"), [{"source": s, "target": t} for s, t in pairs.items()])
    keys = [f"data.train.path={table}", f"data.valid.path={table}", "model.dropout=0"]
    keys += ["task.metrics=[]", "train.best_by=loss", "task.label_smoothing=0", "optim.lr=1e-2"]
    return ["+recipe=finetune_seq2seq", f"model.name={tiny_model(folder, kind)}", *keys]


def with_language(folder, kind):
    source, related = LANGUAGES[kind]
    job = [*job_for(folder, kind, PAIRS), f"model.source_language={source}"]
    return [
        *job,
        f"model.target_language={NEW[kind]}",
    ], f"model.new_languages.{NEW[kind]}={related}"


@pytest.mark.parametrize("kind", NEW)
def test_a_new_code_starts_as_its_relative_and_old_text_keeps_its_tokens(tmp_path, refused, kind):
    job, adding = with_language(tmp_path, kind)
    assert f"set model.new_languages.{NEW[kind]} to a related one" in refused(*job)
    task = trainer_for([*job, adding]).replica.task
    source, target = task.vocabulary["source"], task.vocabulary["target"]
    published = transformers.AutoTokenizer.from_pretrained(
        tiny_model(tmp_path, kind), src_lang=LANGUAGES[kind][0]
    )
    text = " ".join(WORDS)
    assert [*source.prefix_ids, *source.encode(text), source.eos_id] == published(text)["input_ids"]
    assert all(map(target.can_write, PAIRS.values())) and len(target.encode(PAIRS["owl"])) == 1
    published.src_lang = LANGUAGES[kind][1]
    table = task.model.network.get_input_embeddings().weight
    assert NEW[kind] in target.pieces[target.prefix_ids[0]]
    assert torch.equal(table[target.prefix_ids[0]], table[published("a")["input_ids"][0]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "more"), [("nllb", []), ("mbart50", []), ("m2m100", ["model.lora_rank=4"])]
)
def test_a_new_language_is_learnt_and_its_export_works_in_transformers(tmp_path, cli, kind, more):
    job, adding = with_language(tmp_path, kind)
    cli(*job, adding, *more, "train.max_updates=150", "run.dir=run")
    assert seqtrain.load("run").predict(list(PAIRS)) == list(PAIRS.values())
    cli("export", "run", "--format=huggingface", "--output=out")
    tokenizer = transformers.AutoTokenizer.from_pretrained("out")
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained("out")
    ids = network.generate(**tokenizer(list(PAIRS), padding=True, return_tensors="pt"))
    assert tokenizer.batch_decode(ids, skip_special_tokens=True) == list(PAIRS.values())


def test_characters_that_the_targets_lose_are_added_unless_that_is_switched_off(tmp_path):
    job = [
        *job_for(tmp_path, "lossy t5", {"fox": "{fox}\n  owl", "owl": "owl"}),
        "data.normalize=false",
    ]
    task = trainer_for([*job, "model.lora_rank=2"]).replica.task
    assert task.vocabulary["target"].can_write("{fox}\n  owl")
    assert task.model.base.get_input_embeddings().weight.requires_grad
    keys = ["vocab.extend=0", "vocab.max_unknown_rate=1"]
    as_published = trainer_for([*job, *keys]).replica.task.vocabulary
    assert not as_published["target"].can_write("{fox}")


def test_a_run_that_starts_from_another_keeps_its_rows_when_characters_are_added(tmp_path, cli):
    job = job_for(tmp_path, "lossy t5", {"fox": "fox", "owl": "owl"})
    cli(*job, "train.max_updates=1", "run.dir=run")
    before = seqtrain.load("run").module.shared.weight
    job_for(tmp_path, "lossy t5", {"fox": "{fox}", "owl": "owl"})
    keys = ["+recipe=translation", *(key for key in job if key.startswith("data."))]
    after = trainer_for([*keys, "train.init_from=run"]).replica.task.model.network.shared.weight
    assert torch.equal(after[: len(before)], before) and after[len(before) :].std() > 0
