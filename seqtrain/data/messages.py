"""The messages of a conversation, in OpenAI's layout or in ShareGPT's."""

import json
import re
from collections.abc import Sequence
from typing import Any

from seqtrain.vocab.chat import Message

_ROLES = {
    "system": "system", "developer": "system", "user": "user", "human": "user",
    "assistant": "assistant", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant",
    "model": "assistant", "tool": "tool",
}  # fmt: skip
_LIKE_MESSAGES = re.compile(
    r'\s*(\{\s*"(messages|conversations?)"\s*:\s*)?\[\s*\{(?=.*"(role|from)"\s*:)', re.I | re.S
)


def is_conversation(text: str) -> bool:
    return bool(_LIKE_MESSAGES.match(text))


def join_messages(messages: Sequence[Message]) -> str:
    return json.dumps(messages, ensure_ascii=False) if messages else ""


def split_messages(text: str) -> list[Message]:
    """Any other text than JSON messages is what a user says. Broken ones are a `ValueError`."""
    if not is_conversation(text):
        return [{"role": "user", "content": text}]
    try:
        found = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        raise ValueError("the messages are not whole JSON") from None
    items = next(iter(found.values())) if isinstance(found, dict) else found
    return [_message(item, number) for number, item in enumerate(items, 1)]


def _message(item: Any, number: int) -> Message:
    if not isinstance(item, dict):
        raise ValueError(f"message {number} is not an object with a role and a content")
    keys = {name.casefold(): value for name, value in item.items() if value is not None}
    role, content = keys.get("role", keys.get("from")), keys.get("content", keys.get("value"))
    if str(role).strip().casefold() not in _ROLES:
        raise ValueError(f"message {number} has the role {role!r}, not system, user or assistant")
    if keys.get("tool_calls") or keys.get("function_call") or str(keys.get("weight")) == "0":
        raise ValueError(f"message {number} has tool calls or a weight of 0, which are not read")
    if isinstance(content, list) and all(isinstance(p, dict) and "text" in p for p in content):
        content = "".join(str(part["text"]) for part in content)
    if not isinstance(content, str) or content != content.encode(errors="replace").decode():
        raise ValueError(f"message {number} has no text as its content")
    return {"role": _ROLES[str(role).strip().casefold()], "content": content}
