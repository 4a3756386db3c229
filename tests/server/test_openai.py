"""OpenAI's API, with its client as it is published."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest

import seqtrain
from seqtrain.server.chat import Chat, _with_calls_apart
from seqtrain.server.served import Served
from seqtrain.text.output import Output
from tests.server.servers import in_this_process
from tests.tiny_models import tiny_model

pytestmark = pytest.mark.filterwarnings("ignore")
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {}}}]


def ask(server, model, text, **options):
    messages = [{"role": "user", "content": text}] if isinstance(text, str) else text
    return server.openai.chat.completions.create(model=model, messages=messages, **options)


def pieces(chunks):
    return [c.choices[0].delta.content for c in chunks if c.choices and c.choices[0].delta.content]


def test_a_translator_answers_the_last_message(server):
    assert [model.id for model in server.openai.models.list()] == ["export", "run"]
    for name in ("export", "run"):
        answer = ask(
            server, name, [{"role": "user", "content": [{"type": "text", "text": "red fox"}]}]
        )
        assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == (
            "RED FOX",
            "stop",
        )
        assert answer.usage.total_tokens == 5 and answer.choices[0].confidence > 50
        cut = ask(server, name, "red fox runs", max_tokens=2)
        assert (cut.choices[0].finish_reason, cut.usage.completion_tokens) == ("length", 2)
        cut = ask(server, name, "red fox\nblue owl\nred bee", max_tokens=3)
        assert (cut.choices[0].finish_reason, cut.usage.completion_tokens) == ("length", 3)
        assert "".join(pieces(ask(server, name, "red fox", stream=True))) == "RED FOX"


@pytest.fixture
def without_steps(trained):
    with in_this_process([trained], "decode.split_sentences=false") as running:
        yield running


def test_a_stream_comes_token_by_token_and_holds_a_stop_back(without_steps):
    server = without_steps
    sampling = {"temperature": 0.01, "stream": True}
    chunks = list(
        ask(server, "run", "red fox runs here", stream_options={"include_usage": True}, **sampling)
    )
    assert "".join(pieces(chunks)) == "RED FOX RUNS HERE" and len(pieces(chunks)) > 2
    assert chunks[-2].choices[0].finish_reason == "stop" and chunks[-1].usage.prompt_tokens == 4
    assert (
        "".join(pieces(ask(server, "run", "red fox runs here", stop="X RU", **sampling)))
        == "RED FO"
    )


def test_a_seeded_sample_does_not_depend_on_other_requests(server):
    def sample(seed):
        answer = ask(server, "run", "red fox runs", temperature=2, seed=seed, max_tokens=6)
        return answer.choices[0].message.content

    alone = list(map(sample, range(8)))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(sample, range(8))) == alone and len(set(alone)) > 4


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("/etc", {}, "These fit: export, run"),
        ("run", {"n": 2}, "n: "),
        ("run", {"presence_penalty": 1}, "presence_penalty: "),
        ("run", {"response_format": {"type": "json_object"}}, "response_format: "),
        ("run", {"max_tokens": 10**6}, "max_tokens: .* 4096"),
        ("run", {"tools": TOOLS}, "without tools"),
        ("export", {"temperature": 1}, "a temperature of 0"),
    ],
)
def test_what_would_have_no_effect_is_refused(server, model, options, message):
    with pytest.raises((openai.BadRequestError, openai.NotFoundError), match=message):
        ask(server, model, "red fox", **options)


@pytest.mark.parametrize(
    "template", ["Wait.\n<tool_call>\n%s\n</tool_call>", "Wait. [TOOL_CALLS] [%s]", "Wait. %s"]
)
def test_a_tool_call_is_found_in_what_templates_put_around_it(template):
    call = {"name": "weather", "arguments": {"city": {"name": "weather"}}}
    content, (found,) = _with_calls_apart(template % json.dumps(call), TOOLS)
    assert (content, json.loads(found["function"]["arguments"])) == ("Wait.", call["arguments"])
    assert _with_calls_apart('{"name": "Ann"}', TOOLS) == ('{"name": "Ann"}', [])


@pytest.mark.slow
def test_a_chat_model_gets_the_whole_conversation(zoo):
    roles = "system", "user", "assistant", "user"
    messages = [
        {"role": role, "content": text}
        for role, text in zip(roles, ["now", "fox", "FOX", "owl"], strict=True)
    ]
    expected = seqtrain.load(zoo.folder / "chat").predict({"messages": messages})
    assert ask(zoo, "chat", messages).choices[0].message.content == expected
    sampled = {"temperature": 1, "seed": 3, "max_tokens": 30}
    whole = ask(zoo, "chat", messages, **sampled).choices[0].message.content
    assert "".join(pieces(ask(zoo, "chat", messages, stream=True, **sampled))) == whole
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}]
    with pytest.raises(openai.BadRequestError, match="no text"):
        ask(zoo, "chat", picture)


@pytest.mark.slow
def test_with_tools_the_text_before_a_call_streams_and_a_cut_is_told(zoo, monkeypatch):
    call = json.dumps({"name": "weather", "arguments": {}})
    text = f"red fox runs <tool_call>{call}</tool_call> {call} {call[:9]}"

    def answers(self, examples, has_left, runner):
        ids = runner.vocabulary["target"].encode(text)
        for length in range(len(ids)):
            examples[0].watcher(np.array(ids[:length]))
        return [Output(text, capped=True, tokens=len(ids))]

    monkeypatch.setattr(Served, "answers", answers)
    row = {"source": json.dumps([{"role": "user", "content": "fox"}])}  # its template has no tools
    monkeypatch.setattr(Chat, "_row", lambda *_: row)
    options = {"tools": TOOLS, "temperature": 1, "parallel_tool_calls": False}
    (choice,) = ask(zoo, "chat", "fox", **options).choices
    assert (choice.finish_reason, len(choice.message.tool_calls)) == ("length", 1)
    streamed = pieces(ask(zoo, "chat", "fox", stream=True, **options))
    assert len(streamed) > 2 and "".join(streamed) == choice.message.content


@pytest.mark.slow
def test_a_long_conversation_is_refused_with_its_key(zoo):
    with pytest.raises(openai.BadRequestError, match=r"messages: .*decode.max_input_length"):
        ask(zoo, "chat", "fox " * 3000)


@pytest.mark.slow
def test_several_fields_come_as_json(zoo):
    row = {"source": "red", "draft": "fox"}
    expected = seqtrain.load(zoo.folder / "sources").predict(row)
    assert ask(zoo, "sources", json.dumps(row)).choices[0].message.content == expected
    with pytest.raises(openai.BadRequestError, match="with source, draft"):
        ask(zoo, "sources", "red")


@pytest.mark.slow
def test_speech_comes_only_as_an_upload(zoo):
    path = next(zoo.folder.glob("*.wav"))
    expected = seqtrain.load(zoo.folder / "speech").predict(path)
    create = zoo.openai.audio.transcriptions.create
    assert create(model="speech", file=path).text == expected
    assert create(model="speech", file=path, response_format="text") == expected
    with pytest.raises(openai.BadRequestError, match=r"a\.wav is damaged"):
        create(model="speech", file=("a.wav", str(path).encode()))
    with pytest.raises(openai.NotFoundError):
        ask(zoo, "speech", str(path))
    named = zoo.http.post("/v1/audio/transcriptions", json={"model": "speech", "file": str(path)})
    assert named.status_code == 400


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}], ids=str)
def test_embeddings(zoo, options):
    texts = ["red fox", "owl"]
    found = zoo.openai.embeddings.create(model="unsupervised", input=texts, **options).data
    expected = seqtrain.load(zoo.folder / "unsupervised").encode(texts)
    np.testing.assert_allclose([each.embedding for each in found], expected, atol=1e-5)


def test_a_key_goes_to_the_published_model_that_takes_it(tmp_path):
    folders = [Path(tiny_model(tmp_path, kind)) for kind in ("whisper", "chat")]
    with in_this_process(folders, "model.source_language=de") as server:
        found = [(model.kind, model.source) for model in server.openai.models.list()]
    assert found == [("speech", "de"), ("chat", None)]
