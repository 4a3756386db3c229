"""A conversation, as seqtrain holds it between a file and a chat template."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# It has `role` and `content`. It may have `reasoning`, `tool_calls`, `tool_call_id` and `name`,
# and a `weight` of 0 if it is a reply that is not to be learnt.
Message = Mapping[str, Any]


@dataclass(frozen=True)
class ChatLog:
    messages: Sequence[Message]
    tools: Sequence[Mapping[str, Any]] = ()
    arguments: Mapping[str, Any] = field(default_factory=dict)  # for the template
