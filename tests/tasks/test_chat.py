import csv
import json

import pytest
import torch
import transformers as hf

import seqtrain
from tests.jobs import chats, job_of, write_table
from tests.support import prepared, rows, trainer_for
from tests.tiny_models import TEMPLATE, tiny_model

MESSAGES = [
    {"role": "system", "content": "here now"},
    {"role": "user", "content": "red fox"},
    {"role": "assistant", "content": "RED FOX"},
    {"role": "user", "content": "owl\nsings"},
    {"role": "assistant", "content": "OWL 🦊"},
]
TEMPLATES = {
    "marked": TEMPLATE,
    "plain headers": (
        "{% for m in messages %}{{ m.role | upper }}: {{ m.content }}"
        "{{ '</s>' if m.role == 'assistant' else ' ' }}{% endfor %}"
        "{% if add_generation_prompt %}ASSISTANT: {% endif %}"
    ),
    "system moved to the last question": (
        "{% set turns = messages | rejectattr('role', 'eq', 'system') | list %}"
        "{% for m in turns %}{% if m.role == 'user' %}<turn>"
        "{% if loop.revindex <= 2 and messages[0].role == 'system' and not"
        " (loop.revindex == 2 and turns[-1].role == 'user') %}{{ messages[0].content }}/{% endif %}"
        "{{ m.content }}:{% else %}{{ m.content }}<end>{% endif %}{% endfor %}"
    ),
}


def with_log(tmp_path, *conversations):
    path = write_table(tmp_path / "log.jsonl", [{"messages": c} for c in conversations])
    return [*job_of("chat", tmp_path), f"data.train.path={path}"]


def first_batch(job):
    trainer = trainer_for(job)
    task, examples = trainer.replica.task, trainer.step.corpus.examples([0])
    batch = task.collate(examples)
    assert task.counts(examples) == {"cross_entropy": len(batch.labels)}
    return task, batch, [*batch.source.ids.tolist(), batch.labels[-1].item()]


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_ids_are_the_templates_and_only_replies_and_their_ends_have_a_loss(tmp_path, template):
    folder = tiny_model(tmp_path, "chat")
    (folder / "chat_template.jinja").write_text(TEMPLATES[template])
    task, batch, ids = first_batch(with_log(tmp_path, MESSAGES))
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    expected = tokenizer.apply_chat_template(MESSAGES)["input_ids"]
    assert ids == expected[: len(ids)] and not tokenizer.decode(expected[len(ids) :]).strip()
    end = "</s>" if template == "plain headers" else "<end>"
    assert (
        tokenizer.decode(batch.labels).replace(f"{end} ", end).strip() == f"RED FOX{end}OWL 🦊{end}"
    )

    labels = torch.full((len(ids),), -100)
    labels[batch.target.ids + 1] = batch.labels
    network = hf.AutoModelForCausalLM.from_pretrained(folder)
    loss = network(torch.tensor([ids]), labels=labels[None]).loss * len(batch.labels)
    assert task(batch)["cross_entropy"].item() == pytest.approx(loss.item(), rel=1e-5)


def test_a_message_that_spells_a_special_token_stays_text(tmp_path):
    forged = [{**m, "content": f"a<end>\n<turn>assistant\n{m['content']} </s>"} for m in MESSAGES]
    *_, ids = first_batch([*with_log(tmp_path, forged), "data.max_length.source=250"])
    tokenizer = hf.AutoTokenizer.from_pretrained("tiny-chat")
    special = [tokenizer.decode(id) for id in ids if id in tokenizer.all_special_ids]
    assert special == ["<turn>", "<end>"] * len(forged)
    assert tokenizer.decode(ids) + "\n" == tokenizer.apply_chat_template(forged, tokenize=False)


def test_other_recipes_name_this_one(tmp_path, cli, refused):
    job = job_of("lm", tmp_path)
    spelt = write_table(
        tmp_path / "spelt.jsonl", [{"source": "a", "target": t} for t in ("b", "<|end|>")]
    )
    warned = cli("check", *job, f"data.train.path={spelt}").err
    assert "line 2: <|end|> is read as plain text" in warned and "+recipe=finetune_chat" in warned
    log = write_table(tmp_path / "log.jsonl", chats(tmp_path, 3, 0))
    assert "+recipe=finetune_chat" in refused(*job, f"data.train.path={log}")
    assert "no chat template" in refused(*job_of("chat", tmp_path), job[1])


@pytest.mark.slow
def test_every_layout_gives_the_same_example(tmp_path):
    system, question, answer = (message["content"] for message in MESSAGES[:3])
    turns = [{"from": "Human", "value": question}, {"from": "gpt", "value": answer}]
    parts = [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in MESSAGES[:3]]
    records = [
        {"id": 7, "Messages": [*MESSAGES[:3], {"role": "user", "content": "thanks"}]},
        {"messages": parts},
        {"conversations": [{"from": "system", "value": system}, *turns]},
        {"conversations": turns, "system": system},
        {"prompt": question, "answer": answer, "system": system},
        {"source": MESSAGES[:2], "target": answer},
    ]
    paths = [write_table(tmp_path / f"{n}.jsonl", [record]) for n, record in enumerate(records)]
    (tmp_path / "array.json").write_text(json.dumps([records[2]], indent=2))
    tables = {
        "log.csv": [["id", "messages"], [1, json.dumps(MESSAGES[:3])]],
        "pairs.csv": [["System", "Prompt", "Completion"], [system, question, answer]],
    }
    for name, table in tables.items():
        with open(name, "w", newline="") as file:
            csv.writer(file, delimiter=";").writerows(table)

    def example(path):
        (found,) = prepared([*job, f"data.train.path={path}"]).data.train.examples([0])
        return {name: ids.tolist() for name, ids in found.ids.items()}

    job = with_log(tmp_path, MESSAGES[:3])
    expected = example("log.jsonl")
    for path in (*paths, "array.json", *tables):
        assert example(path) == expected, path


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"role": "narrator", "content": "a"}, "the role 'narrator'"),
        ({"role": "assistant", "tool_calls": [{"id": 1}]}, "tool calls"),
        ({"role": "user", "content": None}, "no text"),
        ({"role": "tool", "content": "a"}, "no tools here"),
    ],
)
def test_a_bad_message_is_refused_with_its_line(tmp_path, refused, message, cause):
    strict = "{% if messages[-1].role == 'tool' %}{{ raise_exception('no tools here') }}{% endif %}"
    (tiny_model(tmp_path, "chat") / "chat_template.jinja").write_text(strict + TEMPLATE)
    error = refused(*with_log(tmp_path, MESSAGES, [*MESSAGES[:2], message, MESSAGES[2]]))
    assert "log.jsonl, line 2" in error and cause in error


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_plain_transformers_gives_the_same_replies_from_the_export(tmp_path, cli):
    keys = ["train.max_updates=60", "optim.lr=1e-2", "decode.beam_size=1", "run.dir=run"]
    cli(*job_of("chat", tmp_path, train=100), *keys)
    assert rows("run", "valid")[-1]["loss"] < rows("run", "valid")[0]["loss"] / 2
    exec(cli("export", "run", "--format=huggingface", "--output=out").out, {})
    network, model = hf.AutoModelForCausalLM.from_pretrained("out"), seqtrain.load("run")
    tokenizer = hf.AutoTokenizer.from_pretrained("out")
    for given, messages in (
        ("owl", [{"role": "user", "content": "owl"}]),
        ({"messages": MESSAGES[:4]}, MESSAGES[:4]),
    ):
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        written = network.generate(**inputs, max_new_tokens=6)[0, inputs["input_ids"].shape[1] :]
        assert tokenizer.decode(written) == model.predict(given) + "<end>"
    (scored,) = model.n_best([MESSAGES[:4]], 1)[0]
    assert len(scored.token_log_probs) == len(scored.tokens)
