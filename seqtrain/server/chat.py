"""One chat completion: from OpenAI's request to an example, and from the output to a reply."""

import json
import re
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from seqtrain.data.messages import is_conversation, parse_chat
from seqtrain.data.ragged import Array
from seqtrain.data.strings import Fields
from seqtrain.errors import InputTooLong
from seqtrain.server import limits
from seqtrain.server.fields import Name, RequestBody, require_short
from seqtrain.server.refusals import Refusal
from seqtrain.server.served import Served
from seqtrain.text.output import Output

_Stop = Annotated[str, Field(min_length=1, max_length=200)]
_Tokens = Annotated[int, Field(ge=1, le=limits.OUTPUT_TOKENS)]
_Object = dict[str, Any]
# What chat templates put before a call and after the last one.
_AROUND_CALLS = re.compile(r"</?tool_call>|<\|python_tag\|>|\[TOOL_CALLS\]|```(json)?")
_MAY_START_CALL = re.compile(r"[{\[`]|<(?!/?think>)")
_BESIDE_CALLS = "[], \n"


class ChatCompletion(RequestBody):
    """Settings that are left out are the model's own. Those that it lacks have one value."""

    model: Name
    messages: list[_Object] = Field(min_length=1, max_length=limits.TEXTS)
    tools: list[_Object] = Field([], max_length=limits.TEXTS)
    tool_choice: Literal["auto", "none"] = "auto"
    parallel_tool_calls: bool = True
    max_tokens: _Tokens | None = None
    max_completion_tokens: _Tokens | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: _Stop | Annotated[list[_Stop], Field(max_length=limits.STOP_TEXTS)] = Field([])
    stream: bool = False
    stream_options: _Object = Field({})
    n: Literal[1] = 1
    logprobs: Literal[False] = False
    logit_bias: _Object = Field({}, max_length=0)
    frequency_penalty: float = Field(0, ge=0, le=0)
    presence_penalty: float = Field(0, ge=0, le=0)
    response_format: dict[Literal["type"], Literal["text"]] = Field({})


@dataclass(frozen=True)
class Reply:
    message: _Object
    finish_reason: str
    usage: dict[str, int]
    review: _Object


class Chat:
    """Making one finds every fault of the request, so that a stream starts only for a good one."""

    def __init__(self, model: Served, asked: ChatCompletion, has_left: threading.Event) -> None:
        self._model = model
        self._has_left = has_left
        self._tools = asked.tools if asked.tool_choice == "auto" else []
        self._most_calls = None if asked.parallel_tool_calls else 1
        self._stops = [asked.stop] if isinstance(asked.stop, str) else asked.stop
        self._most = asked.max_completion_tokens or asked.max_tokens
        self._runner = model.with_settings(**_settings(model, asked))
        with _refusing_length():
            (example,) = self._runner.inputs.examples([self._row(asked.messages)])
        self._example = example
        if self._runner.config.decode.sample:  # as its index, any seeds can share a batch
            seed = secrets.randbits(62) if asked.seed is None else asked.seed % 2**62
            self._example = replace(example, index=seed)

    def _row(self, messages: list[_Object]) -> Fields:
        """Without a chat template, a model reads the last message: JSON for several fields."""
        inputs = self._runner.inputs
        whole = json.dumps({"messages": messages, "tools": self._tools}, ensure_ascii=False)
        require_short([whole], limits.REQUEST_CHARACTERS, "messages")
        try:
            if not is_conversation(whole):
                raise ValueError("each needs a role and a content")
            last = parse_chat(whole).messages[-1]
        except ValueError as error:
            raise Refusal(f"messages: {error}.", field="messages") from None
        if self._model.kind == "chat":
            values = {inputs.fields[0]: whole}
        elif self._tools or last["role"] != "user":
            raise Refusal("this model answers a user's last message, without tools.")
        else:
            require_short([last["content"]], limits.TEXT_CHARACTERS, "messages")
            values = _by_field(last["content"], inputs.fields)
        return {name: inputs.types[name].from_python(values[name], name) for name in inputs.fields}

    def reply(self, on_text: Callable[[str], None] | None = None) -> Reply:
        """`on_text` hears the beginning of the content, each time that more of it is certain."""
        example = replace(self._example, watcher=lambda ids: self._watch(ids, on_text))
        with _refusing_length():
            (answer,) = self._model.answers([example], self._has_left, self._runner)
        output = answer if isinstance(answer, Output) else Output("")
        whole = self._runner.as_line(answer)
        if self._runner.config.decode.steps and self._most and output.tokens > self._most + 1:
            whole, output = self._cut(whole, output, self._most)
        text = self._before_stop(whole)
        content, calls = _with_calls_apart(text, self._tools)
        message: _Object = {"role": "assistant", "content": content}
        finish_reason = "length" if output.capped and text == whole else "stop"
        if calls:
            message |= {"content": content or None, "tool_calls": calls[: self._most_calls]}
            finish_reason = "tool_calls" if finish_reason == "stop" else finish_reason
        read = sum(map(len, example.sources))
        written = max(0, output.tokens - output.capped)
        usage = {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        }
        review = self._runner.review(
            example.text, replace(output, capped=finish_reason == "length")
        )
        return Reply(message, finish_reason, usage, vars(review))

    def _cut(self, text: str, output: Output, most: int) -> tuple[str, Output]:
        """The steps on text search each sentence by itself, under a cap of its own."""
        tokenizer = self._runner.vocabulary["target"]
        ids = tokenizer.encode(text)
        if len(ids) <= most:
            return text, replace(output, tokens=len(ids) + output.capped)
        start = tokenizer.decode(ids[:most]).rstrip("\ufffd")
        return start, replace(output, capped=True, tokens=most + 1)

    def _watch(self, ids: Array, on_text: Callable[[str], None] | None) -> bool:
        decode = self._runner.config.decode
        is_final = decode.width == 1 and not (decode.steps or decode.needs_spelling)
        if is_final and (on_text or self._stops):
            text = self._runner.vocabulary["target"].decode(ids.tolist())
            if self._before_stop(text) != text:
                return False
            if on_text:
                on_text(self._certain(text))
        return not self._has_left.is_set()

    def _certain(self, text: str) -> str:
        """Its end may be half a character, or the beginning of a stop or of a call."""
        held = max(map(len, self._stops), default=1) - 1
        text = text.rstrip("\ufffd")
        text = text[: max(0, len(text) - held)]
        if self._tools:
            text = _MAY_START_CALL.split(text)[0].rstrip(_BESIDE_CALLS)
        return text.rstrip()

    def _before_stop(self, text: str) -> str:
        return text[: min((text.find(s) for s in self._stops if s in text), default=len(text))]


@contextmanager
def _refusing_length() -> Iterator[None]:
    try:
        yield
    except InputTooLong as error:
        raise Refusal(
            f"messages: over the limit of {error.limit:,} tokens, which the model's positions and "
            "the server's decode.max_input_length set.",
            field="messages",
        ) from None


def _settings(model: Served, asked: ChatCompletion) -> _Object:
    decode = model.config.decode
    settings: _Object = {}
    if most := asked.max_completion_tokens or asked.max_tokens:
        positions = model.runner.generator.decoding.max_positions if model.runner.searches else None
        settings["max_length"] = min(most, positions or most)
    if asked.temperature is not None:
        settings["sample"] = asked.temperature > 0
    if settings.get("sample", decode.sample):
        settings["temperature"] = asked.temperature or decode.temperature
        settings["top_p"] = asked.top_p or decode.top_p
    return settings


def _by_field(content: str, fields: tuple[str, ...]) -> _Object:
    if len(fields) == 1:
        return {fields[0]: content}
    with suppress(ValueError, RecursionError):
        values = json.loads(content)
        if isinstance(values, dict) and set(fields) <= values.keys():
            return values
    raise Refusal(f"the last message has to be a JSON object with {', '.join(fields)}.")


def _with_calls_apart(text: str, tools: list[_Object]) -> tuple[str, list[_Object]]:
    """A call is a JSON object with a tool's name and its arguments, whatever stands around it."""
    names = [
        tool["function"].get("name") for tool in tools if isinstance(tool.get("function"), dict)
    ]
    calls = []
    rest = []
    done = 0
    for brace in re.finditer("{", text if names else ""):
        with suppress(ValueError, RecursionError):
            found, end = json.JSONDecoder().raw_decode(text, brace.start())
            if brace.start() >= done and found.get("name") in names:
                calls.append(_call(found))
                rest.append(text[done : brace.start()])
                done = end
    if not calls:
        return text, []
    first, *later = (_AROUND_CALLS.sub("", part) for part in [*rest, text[done:]])
    parts = [first.rstrip(_BESIDE_CALLS), *(part.strip(_BESIDE_CALLS) for part in later)]
    return " ".join(filter(None, parts)), calls


def _call(found: _Object) -> _Object:
    arguments = found.get("arguments", found.get("parameters", {}))
    as_text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    function = {"name": found["name"], "arguments": as_text}
    return {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}
