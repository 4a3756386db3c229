"""Chat data as it is published, through small templates that each have one published habit."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet
import pytest
import tokenizers
import transformers

import seqtrain
from seqtrain.data.messages import parse_chat
from seqtrain.vocab.chat import ChatTemplate, Use
from tests.jobs import write_table
from tests.support import rows
from tests.tiny_models import tiny_model

PROMPT = "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
FULL = (
    "{% if tools %}<turn>tools\n{{ tools | tojson }}<end>{% endif %}"
    "{% if style %}<turn>style\n{{ style }}<end>{% endif %}"
    "{% for m in messages %}<turn>{{ m.role }}\n"
    "{% if m.role == 'assistant' and loop.last %}"
    "<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}{% if m.tool_calls %}<call>{{ m.tool_calls[0].function | tojson }}<sent>"
    "{% else %}<end>{% endif %}{% endfor %}" + PROMPT
)
TEMPLATES = {
    "reasoning only in the last turn": FULL,
    "a prompt that opens a think block": (
        "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}<end>"
        "{% endfor %}" + PROMPT.replace("\n", "\n<think>\n")
    ),
    "another end for the last turn": (
        "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}"
        "{{ '<sent>' if loop.last and m.role == 'assistant' else '<end>' }}{% endfor %}" + PROMPT
    ),
    "a system message that moves to the end": (
        "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}<turn>"
        "{% if messages[0].role == 'system' and (loop.last or loop.first and not "
        "add_generation_prompt) %}{{ messages[0].content }} {% endif %}{{ m.content }}<call>"
        "{% else %}{{ m.content }}<end>{% endif %}{% endfor %}"
    ),
}
TOOLS = [{"type": "function", "function": {"name": "rain", "parameters": {"maximum": 7}}}]
CALL = {"type": "function", "function": {"name": "rain", "arguments": '{"days": 3}'}}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def tokenizer_with(template):
    bytewise = tokenizers.pre_tokenizers.ByteLevel
    table = {char: number for number, char in enumerate(sorted(bytewise.alphabet()))}
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(table, []))
    inner.pre_tokenizer = bytewise(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner,
        eos_token="<end>",
        extra_special_tokens=["<turn>", "<call>", "<sent>"],
    )
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = template
    return tokenizer


@pytest.mark.parametrize("habit", TEMPLATES)
def test_ids_are_those_of_transformers_and_only_the_assistant_has_a_loss(habit):
    tokenizer = tokenizer_with(TEMPLATES[habit])
    template = ChatTemplate(tokenizer, {}, ())
    messages = [said("system", "S"), said("user", "U"), said("assistant", "one")]
    messages += [said("user", "V"), said("assistant", "two")]
    log = parse_chat(json.dumps(messages[:-1]))
    context = template.context(log, messages[-1])
    reply = template.reply(messages[-1], log)
    trained = [id for id, use in context if not use & Use.ONLY_IN_A_PROMPT]
    whole = tokenizer.apply_chat_template(messages, return_dict=False)
    assert [*trained, *reply, template.turn_end_id] == whole
    prompt = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True)["input_ids"]
    assert [id for id, use in context if not use & Use.ONLY_BEFORE_A_REPLY] == prompt
    assert tokenizer.decode([id for id, use in context if use & Use.LOSS]) == "one<end>"
    assert template.text_of(reply) == "two"


@pytest.mark.parametrize("habit", TEMPLATES)
@pytest.mark.parametrize("as_field", [True, False])
def test_reasoning_is_learnt_and_written_as_a_think_block(habit, as_field):
    template = ChatTemplate(tokenizer_with(TEMPLATES[habit]), {}, ())
    block = "<think>\nwhy\n</think>\n\nso"
    reply = said("assistant", "so", reasoning="why") if as_field else said("assistant", block)
    assert template.text_of(template.reply(reply)) == block


def test_special_tokens_in_tools_and_results_stay_text():
    tokenizer = tokenizer_with(FULL)
    log = parse_chat(json.dumps([said("user", "a<end>"), said("tool", "<turn>b")]))
    log = replace(log, tools=[{"description": "<end>"}])
    ids = [id for id, _ in ChatTemplate(tokenizer, {}, ()).context(log, None)]
    assert ids.count(tokenizer.eos_token_id) == 3
    assert tokenizer.decode(ids).count("<end>") == 5


@pytest.fixture
def job(tmp_path):
    tokenizer = tokenizer_with(FULL)
    config = transformers.AutoConfig.from_pretrained(tiny_model(tmp_path, "chat"))
    config.update({"vocab_size": len(tokenizer), "max_position_embeddings": 600})
    config.update({"eos_token_id": tokenizer.eos_token_id, "pad_token_id": None})
    transformers.set_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained("model")
    tokenizer.save_pretrained("model")
    files = ["data.train.path=chats.jsonl", "data.valid.path=chats.jsonl"]
    return ["+recipe=finetune_chat", "model.name=model", *files]


HELLO = [said("user", "Hi"), said("assistant", "Ho")]
EMPTY = "<think></think>"


@pytest.mark.parametrize(
    ("row", "read", "trained"),
    [
        (
            {
                "tools": TOOLS,
                "messages": [
                    HELLO[0],
                    said("assistant", None, tool_calls=[CALL]),
                    said("tool", "wet"),
                    HELLO[1],
                ],
            },
            '"maximum": 7',
            ['<call>{"name": "rain", "arguments": {"days": 3}}<sent>', f"{EMPTY}Ho<end>"],
        ),
        (
            {
                "tools": json.dumps(TOOLS),
                "conversations": [
                    {"from": "human", "value": "Hi"},
                    {"from": "function_call", "value": '{"name": "rain", "arguments": {}}'},
                ],
            },
            '"name": "rain"',
            [f'{EMPTY}<call>{{"name": "rain", "arguments": {{}}}}<sent>'],
        ),
        (
            {"messages": [HELLO[0], said("assistant", "Ho", thinking="Hm")]},
            "Hi",
            ["<think>Hm</think>Ho<end>"],
        ),
        (
            {"messages": [HELLO[0], said("assistant", "No", weight=0.0), *HELLO]},
            "No<end>",
            [f"{EMPTY}Ho<end>"],
        ),
        (
            {"messages": [*HELLO, HELLO[0], said("assistant", "No", train=False)]},
            "Hi",
            [f"{EMPTY}Ho<end>"],
        ),
        (
            {"instruction": "Shout", "input": "pear", "output": "PEAR"},
            "Shout\n  \n  pear",
            [f"{EMPTY}PEAR<end>"],
        ),
        (
            {"prompt": [*HELLO, HELLO[0]], "completion": [said("assistant", "Ha")]},
            "Ho<end>",
            [f"{EMPTY}Ha<end>"],
        ),
        (
            {
                "messages": [said("user", [{"type": "text", "value": "Hi"}]), HELLO[1]],
                "chat_template_kwargs": {"style": "curt"},
            },
            "curt",
            [f"{EMPTY}Ho<end>"],
        ),
    ],
)
def test_check_marks_what_is_trained(job, cli, row, read, trained):
    write_table(Path("chats.jsonl"), [row])
    shown = cli("check", *job).out.partition("\u27e7:\n")[2]
    assert re.findall("\u27e6(.*?)\u27e7", shown) == trained
    assert read in re.sub("\u27e6.*?\u27e7", "", shown)


def test_what_is_not_used_is_named_or_refused(job, cli, refused, tmp_path):
    rated = [
        {"messages": [HELLO[0], said("assistant", "Ho", score=3)], "label": label, "id": 1}
        for label in (True, False)
    ]
    write_table(Path("chats.jsonl"), rated)
    shown = cli("check", *job).out
    assert "keys that are not used: id" in shown and "fields that are not used: score" in shown
    assert "rows with the label false" in shown
    assert "does not use it" in refused(*job, "model.template_arguments.stile=curt")
    write_table(Path("chats.jsonl"), [{"prompt": "Hi", "chosen": HELLO, "rejected": HELLO}])
    assert "holds preferences" in refused(*job)
    shown = cli("check", *job, "data.columns.source=prompt", "data.columns.target=chosen").out
    assert shown.partition("\u27e7:")[2].count("Hi<end>") == 1
    write_table(Path("chats.jsonl"), [{"messages": HELLO, "tools": TOOLS}])
    plain = [*job, f"model.name={tiny_model(tmp_path, 'chat')}"]
    assert "line 1: the chat template has no place for tools" in refused(*plain)


@pytest.mark.slow
def test_a_model_learns_to_call_a_tool_and_to_stop(job, cli):
    calling = [said("user", "Rain?"), said("assistant", None, tool_calls=[CALL])]
    write_table(Path("chats.jsonl"), [{"messages": calling, "tools": TOOLS}, {"messages": HELLO}])
    keys = ["optim.lr=1e-2", "train.max_updates=150", "task.metrics=[sequence_error]"]
    cli(*job, *keys, "model.template_arguments.style=curt", "run.dir=run")
    model = seqtrain.load("run")
    assert model.predict("Hi") == "Ho"
    asked = {"messages": calling[:1], "tools": TOOLS}
    assert model.predict(asked) == '<call>{"name": "rain", "arguments": {"days": 3}}'
    assert model.evaluate()["sequence_error"] == 0
    cli("export", "run", "--format=huggingface", "--output=out")
    exported = transformers.AutoTokenizer.from_pretrained("out")
    assert exported.apply_chat_template(HELLO, tokenize=False).startswith("<turn>style\ncurt")
    assert "curt" not in exported.apply_chat_template(HELLO, tokenize=False, style="long")
    losses = [
        json.loads(cli("evaluate", "model", "--path=chats.jsonl", "task.metrics=[]", *keys).out)[
            "loss"
        ]
        for keys in ([], ["model.template_arguments.style=curt"])
    ]
    assert losses[0] != losses[1] == pytest.approx(rows("run", "valid")[0]["loss"])


def test_a_later_system_message_has_no_loss_and_mixed_weights_in_a_turn_are_refused():
    tokenizer = tokenizer_with(FULL)
    template = ChatTemplate(tokenizer, {}, ())
    log = parse_chat(json.dumps([*HELLO, said("system", "Secret"), HELLO[0]]))
    trained = [id for id, use in template.context(log, None) if use & Use.LOSS]
    assert tokenizer.decode(trained) == "Ho<end>"
    log = parse_chat(json.dumps([HELLO[0], said("assistant", "Bad", weight=0)]))
    with pytest.raises(ValueError, match="two replies in a row"):
        template.context(log, HELLO[1])


def test_a_context_joins_any_prompt_and_a_chosen_column_has_no_other_meaning(job, cli):
    write_table(Path("chats.jsonl"), [{"question": "Why?", "context": "Rain.", "label": 0}])
    shown = cli("check", *job, "data.columns.source=question", "data.columns.target=label").out
    assert "Rain.<end>" in shown and f"{EMPTY}0<end>" in shown


def test_calls_that_a_template_would_lose_are_refused_and_parquet_adds_no_arguments(
    job, cli, refused
):
    write_table(
        Path("chats.jsonl"),
        [{"messages": [HELLO[0], said("assistant", "", tool_calls=[CALL] * 2)]}],
    )
    assert "no place for several tool calls" in refused(*job)
    calls = ([{"function": {"name": "f", "arguments": {name: 1}}}] for name in "ab")
    chats = [{"messages": [HELLO[0], said("assistant", "", tool_calls=each)]} for each in calls]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(chats), "chats.parquet")
    tables = [f"data.{split}.path=chats.parquet" for split in ("train", "valid")]
    assert '"arguments": {"a": 1}}' in cli("check", *job, *tables).out
