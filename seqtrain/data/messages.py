"""Conversations as JSON text, in the layouts of OpenAI, transformers and ShareGPT."""

import json
import re
from collections.abc import Mapping
from typing import Any

from seqtrain.vocab.chat_log import ChatLog, Message

_ROLES = {
    "system": "system", "developer": "system", "user": "user", "human": "user",
    "assistant": "assistant", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant",
    "model": "assistant", "function_call": "assistant", "tool": "tool", "function": "tool",
    "observation": "tool", "ipython": "tool",
}  # fmt: skip
REASONING = ("reasoning_content", "reasoning", "thinking")
ARGUMENTS = "chat_template_kwargs"
_LISTS = ("messages", "conversations", "conversation")
_WEIGHTS = ("weight", "train", "loss", "loss_mask")  # 0 or false means no loss
_READ = (
    "role", "from", "content", "value", "name", "tool_calls", "function_call", "tool_call_id",
    "mask", *REASONING, *_WEIGHTS,
)  # fmt: skip
_LIKE_MESSAGES = re.compile(
    rf'\s*(\[\s*\{{|\{{(?=.*?"({"|".join(_LISTS)})"\s*:\s*\[))(?=.*"(role|from)"\s*:)', re.I | re.S
)
_REPLY = '{"role": "assistant", '


def is_conversation(text: str) -> bool:
    return bool(_LIKE_MESSAGES.match(text))


def chat_as_text(log: ChatLog) -> str:
    further = {"tools": log.tools, ARGUMENTS: log.arguments}
    whole = {"messages": log.messages} | {name: value for name, value in further.items() if value}
    return _dumped(whole if len(whole) > 1 else log.messages) if log.messages else ""


def parse_chat(text: str) -> ChatLog:
    """Any other text than JSON messages is what a user says. Broken ones are a `ValueError`."""
    if not is_conversation(text):
        return ChatLog([{"role": "user", "content": text}])
    items, beside = _parts(text)
    messages = [_message(item, f"message {number}") for number, item in enumerate(items, 1)]
    return ChatLog(
        messages, parse_tools(beside.get("tools")), parse_arguments(beside.get(ARGUMENTS))
    )


def reply_as_text(message: Message) -> str:
    """It is JSON only if there is more to it than its content."""
    is_plain = message.keys() == {"role", "content"} and not message["content"].startswith(_REPLY)
    return message["content"] if is_plain else _dumped(message)


def is_structured(reply: str) -> bool:
    return reply.startswith(_REPLY)


def parse_reply(text: str) -> Message:
    if is_structured(text):
        return _message(_loaded(text, "the reply"), "the reply")
    return {"role": "assistant", "content": text}


def parse_tools(value: Any) -> list[dict[str, Any]]:
    tools = _loaded(value, "the tools") if isinstance(value, str) and value.strip() else value or []
    if not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        raise ValueError("the tools are not a list of objects")
    tools = without_nulls(tools)
    return [{"type": "function", "function": t} if "name" in t else t for t in tools]


def parse_arguments(value: Any) -> dict[str, Any]:
    found = _loaded(value, ARGUMENTS) if isinstance(value, str) and value.strip() else value or {}
    if not isinstance(found, dict):
        raise ValueError(f"{ARGUMENTS} is not an object")
    return without_nulls(found)


def unread_fields(text: str) -> set[str]:
    """Those of its messages that `parse_chat` leaves out."""
    items = _parts(text)[0] if is_conversation(text) else []
    return {k for item in items for k, v in item.items() if v and k.casefold() not in _READ}


def is_no(value: object) -> bool:
    return str(value).strip().casefold() in ("0", "0.0", "false")


def _parts(text: str) -> tuple[list[Any], dict[str, Any]]:
    found = _loaded(text, "the messages")
    if not isinstance(found, dict):
        return found, {}
    beside = {name.casefold(): value for name, value in found.items()}
    items = next((beside[name] for name in _LISTS if isinstance(beside.get(name), list)), None)
    if items is None:
        raise ValueError("the messages are not at the top of their object")
    return items, beside


def _message(item: Any, place: str) -> Message:
    if not isinstance(item, dict):
        raise ValueError(f"{place} is not an object with a role and a content")
    keys = {name.casefold(): value for name, value in item.items() if value is not None}
    role = str(keys.get("role", keys.get("from"))).strip().casefold()
    if role not in _ROLES:
        raise ValueError(f"{place} has the role {role!r}, not system, user, assistant or tool")
    content = keys.get("content", keys.get("value"))
    calls = keys.get("tool_calls") or keys.get("function_call")
    if role == "function_call":
        calls, content = content, ""
    if _ROLES[role] == "tool" and isinstance(content, dict):
        content = _dumped(content)
    message = {
        "role": _ROLES[role],
        "content": _text("" if content is None and calls else content, place),
        "reasoning": next((_text(keys[name], place) for name in REASONING if keys.get(name)), None),
        "tool_calls": calls and _calls(calls, place),
        "tool_call_id": keys.get("tool_call_id"),
        "name": keys.get("name"),
    }
    kept = {key: value for key, value in message.items() if value or key == "content"}
    return kept | {"weight": 0} if kept["role"] == "assistant" and _is_masked(keys, place) else kept


def _is_masked(keys: Mapping[str, Any], place: str) -> bool:
    weights = {name: keys[name] for name in _WEIGHTS if name in keys}
    for name, value in weights.items():
        if not is_no(value) and str(value).casefold() not in ("1", "1.0", "true"):
            raise ValueError(f"{place} has the {name} {value}, and only 0 and 1 are possible")
    return any(map(is_no, weights.values())) or keys.get("mask") is True


def _text(content: Any, place: str) -> str:
    """It may come in parts, but none of them may be a picture."""
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        is_text = all(
            part.get("type", "text") in ("text", "input_text", "output_text") for part in content
        )
        texts = [part.get("text", part.get("value", part.get("content"))) for part in content]
        content = "".join(map(str, texts)) if is_text and None not in texts else None
    if type(content) in (int, float):
        content = str(content)
    if not isinstance(content, str) or content != content.encode(errors="replace").decode():
        raise ValueError(f"{place} has no text as its content")
    return content


def _calls(value: Any, place: str) -> list[dict[str, Any]]:
    """Templates want the arguments as an object, and OpenAI's logs have them as text."""
    what = f"{place}'s tool calls"
    found = _loaded(value, what) if isinstance(value, str) else value
    calls = []
    for call in found if isinstance(found, list) else [found]:
        function = (call.get("function") or call) if isinstance(call, dict) else None
        if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
            raise ValueError(f"one of {what} has no name")
        given = function.get("arguments") or {}
        arguments = _loaded(given, what) if isinstance(given, str) else given
        named = {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
        calls.append(({"id": call["id"]} if call.get("id") else {}) | named)
    return calls


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(inner) for key, inner in value.items() if inner is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def _loaded(text: str, what: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        raise ValueError(f"{what} {'are' if what.endswith('s') else 'is'} not whole JSON") from None


def _dumped(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
