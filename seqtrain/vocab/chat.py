"""Turn conversations into token ids through a model's own chat template, and replies into text.

What a template can hold, and how it writes and ends a reply, is found out from a few short probes.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import IntFlag
from functools import partial
from itertools import pairwise
from typing import Any

from seqtrain.errors import UserError
from seqtrain.vocab.chat_log import ChatLog, Message
from seqtrain.vocab.chat_rendering import HIDDEN, Renderer, Rendering

_THINK = "<think>"
_THOUGHT = "</think>"
_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
_QUESTION = {"role": "user", "content": "a"}
_ANSWER = {"role": "assistant", "content": "Qanswer"}
_REASON = "Qreason"
_FUNCTION = {
    "name": "Qtool",
    "description": "b",
    "parameters": {"type": "object", "properties": {}},
}
_TOOLS = [{"type": "function", "function": _FUNCTION}]
_CALLS = [{"id": "a" * 9, "type": "function", "function": {"name": "Qcall", "arguments": {}}}]
_TWO_CALLS = [*_CALLS, {**_CALLS[0], "function": {"name": "Qother", "arguments": {}}}]


class Use(IntFlag):
    """What a token is for. A prompt may end otherwise than a finished turn begins."""

    CONTEXT = 0
    LOSS = 1
    ONLY_BEFORE_A_REPLY = 2
    ONLY_IN_A_PROMPT = 4


class ChatTemplate:
    """A conversation that the template refuses is a `ValueError`.

    Attributes:
        turn_end_id: The token that ends an assistant's last turn.
        other_end_ids: Those that end an earlier turn or a tool call instead.
        written_ids: The special tokens that a reply may hold.
    """

    def __init__(
        self, tokenizer: Any, arguments: Mapping[str, Any], stop_ids: Collection[int]
    ) -> None:
        for name in arguments:
            if not re.search(rf"\b{re.escape(name)}\b", str(tokenizer.chat_template)):
                raise UserError(f"model.template_arguments.{name}: the template does not use it.")
        self._renderer = renderer = Renderer(tokenizer, arguments)
        self.special_ids = renderer.special_ids
        stops = {*stop_ids, tokenizer.eos_token_id} - {None}
        self.turn_end_id = self._end_after([_QUESTION, _ANSWER], stops)
        earlier_end = self._end_after([_QUESTION, _ANSWER, _QUESTION], stops)
        if self.turn_end_id is None:  # the next role's mark may be the end
            self.turn_end_id = earlier_end if earlier_end in stops else None
        self._end_ids = {id for id in (*stops, self.turn_end_id, earlier_end) if id is not None}

        plain = self._probe(_ANSWER)
        if _ANSWER["content"] not in self.spelt(plain):
            raise ValueError("the model's chat template drops the answer")
        reasoned = self._probe({**_ANSWER, **dict.fromkeys(_REASONING_FIELDS, _REASON)})
        inline = self._probe({**_ANSWER, "content": _with_thought(_REASON, _ANSWER["content"])})
        call = self._probe({**_ANSWER, "content": "", "tool_calls": _CALLS}, _TOOLS)
        self._has_reasoning = _REASON in self.spelt(reasoned)
        self._strips_thoughts = _REASON not in self.spelt(inline)
        self._has_calls = "Qcall" in self.spelt(call)
        self._has_several_calls = self._writes("Qother", {"content": "", "tool_calls": _TWO_CALLS})
        self._has_text_beside_calls = self._writes(_ANSWER["content"], {"tool_calls": _CALLS})
        self._has_tools = False
        with suppress(ValueError):
            self._has_tools = "Qtool" in renderer.text(ChatLog([_QUESTION], _TOOLS), True)
        if self._has_calls and self._ends_its_turns(plain) and call[-1] in self.special_ids:
            self._end_ids.add(call[-1])

        marks = tokenizer.convert_tokens_to_ids([_THINK, _THOUGHT])
        inside = (id for ids in (plain, reasoned, call) for id in self._without_end(ids))
        self.written_ids = {*inside, *marks} & self.special_ids - {tokenizer.unk_token_id}
        source = str(tokenizer.chat_template)
        used = {id for id in self._end_ids if str(tokenizer.convert_ids_to_tokens(id)) in source}
        used |= {ids[-1] for ids in (plain, call) if ids} & self._end_ids
        self.other_end_ids = used - self.written_ids - {self._eos_id}
        renderer.allow_in_replies(self.written_ids - self._end_ids)
        self._lead, _, self._trail = map(str.strip, self._text(plain).partition(_ANSWER["content"]))
        self._opening, self._closing = _THINK, _THOUGHT
        if self._has_reasoning:
            head = self._text(reasoned).partition(_ANSWER["content"])[0]
            self._opening, _, self._closing = map(str.strip, head.partition(_REASON))

    def context(self, log: ChatLog, reply: Message | None) -> list[tuple[int, int]]:
        """Return the ids that come before a reply, each with its `Use`."""
        whole = self._rendering(log, reply or _ANSWER)
        *earlier, last = whole.turns()
        uses = [Use.CONTEXT] * whole.span(last, self._end_ids).start
        for turn in earlier:
            if all(log.messages[number].get("weight", 1) for number in turn):
                span = whole.span(turn, self._end_ids)
                uses[span.start : span.stop] = [Use.LOSS] * len(uses[span.start : span.stop])
        ids = [token.id for token in whole.tokens[: len(uses)]]
        asking = Rendering(self._renderer, self._for_template(log), is_prompt=True)
        prompt = [token.id for token in asking.tokens]
        # A prompt that ends in a space gives that up to the first token of the reply.
        if asking.spelling(asking.tokens[-1]) == " " and prompt[:-1] == ids:
            prompt.pop()
        differing = (n for n, (a, b) in enumerate(zip(ids, prompt, strict=False)) if a != b)
        shared = next(differing, min(len(ids), len(prompt)))
        uses[shared:] = [use | Use.ONLY_BEFORE_A_REPLY for use in uses[shared:]]
        own = [(id, int(Use.ONLY_IN_A_PROMPT)) for id in prompt[shared:]]
        return [*zip(ids, map(int, uses), strict=True), *own]

    def reply(self, message: Message, log: ChatLog | None = None) -> list[int]:
        """Return its ids. They have an end token only if that is not the usual one."""
        tools = _TOOLS if "tool_calls" in message and self._has_tools else ()
        ids = self._last_turn(self._rendering(log or ChatLog([_QUESTION], tools), message))
        return ids[:-1] if ids[-1:] == [self._eos_id] else ids

    def text_of(self, ids: Sequence[int]) -> str:
        """A reply without the template's own marks. Any reasoning comes first, in a think block."""
        text = self._text(ids)
        thought = ""
        if self._closing and self._closing in text:
            thought, _, text = text.partition(self._closing)
            thought = thought.strip().removeprefix(self._opening).strip()
            text = text.lstrip()
        elif self._lead and text.lstrip().startswith(self._lead):
            text = text.lstrip().removeprefix(self._lead).lstrip()
        text = text.removesuffix(self._trail)
        return _with_thought(thought, text) if thought else text

    @property
    def _eos_id(self) -> int:
        usual = self._renderer.tokenizer.eos_token_id
        return int(usual if self.turn_end_id is None else self.turn_end_id)

    def _rendering(self, log: ChatLog, reply: Message) -> Rendering:
        whole = self._for_template(replace(log, messages=[*log.messages, reply]))
        if self._strips_thoughts and not self._has_reasoning:  # or it would never be learnt
            *messages, last = whole.messages
            content = last["content"].replace(_THOUGHT, _THOUGHT[0] + HIDDEN + _THOUGHT[1:])
            whole = replace(whole, messages=[*messages, {**last, "content": content}])
        return Rendering(self._renderer, whole)

    def _for_template(self, log: ChatLog) -> ChatLog:
        for first, second in pairwise(log.messages):
            is_one_turn = first["role"] == second["role"] == "assistant"
            if is_one_turn and first.get("weight") != second.get("weight"):
                raise ValueError("of two replies in a row, only one has a weight of 0")
        if log.tools and not self._has_tools:
            raise ValueError(
                "the chat template has no place for tools, which need another model.name"
            )
        whole = replace(log, messages=list(map(self._message_for_template, log.messages)))
        for message in whole.messages:
            if lost := self._lost_of_calls(message):
                raise ValueError(f"the model's chat template has no place for {lost}")
        without_system = [message for message in whole.messages if message["role"] != "system"]
        if without_system and any(
            m["role"] == "system" and m["content"].strip() for m in log.messages
        ):
            text = partial(self._renderer.text, is_prompt=log.messages[-1]["role"] != "assistant")
            if text(whole) == text(replace(whole, messages=without_system)):
                raise ValueError("the model's chat template drops the system message")
        return whole

    def _lost_of_calls(self, message: Message) -> str | None:
        calls = message.get("tool_calls")
        if calls and not self._has_calls:
            return "tool calls"
        if calls and len(calls) > 1 and not self._has_several_calls:
            return "several tool calls in one message"
        if calls and message["content"].strip() and not self._has_text_beside_calls:
            return "text or reasoning beside a tool call"
        return None

    def _message_for_template(self, message: Message) -> Message:
        """Reasoning goes into the template's own field, or else into a think block."""
        given = {key: value for key, value in message.items() if key not in ("reasoning", "weight")}
        reasoning = message.get("reasoning")
        has_block = message["role"] == "assistant" and _THOUGHT in message["content"]
        if self._has_reasoning and has_block and not reasoning:
            reasoning, _, content = message["content"].partition(_THOUGHT)
            reasoning = reasoning.strip().removeprefix(_THINK).strip()
            given["content"] = content.lstrip("\n")
        if reasoning and self._has_reasoning:
            return given | dict.fromkeys(_REASONING_FIELDS, reasoning)
        return (
            given | {"content": _with_thought(reasoning, given["content"])} if reasoning else given
        )

    def _end_after(self, messages: list[Message], stops: Collection[int]) -> int | None:
        """The special token after the answer, or the one after that if only it stops a search."""
        whole = Rendering(self._renderer, ChatLog(messages))
        first = whole.first_after(whole.text.find(_ANSWER["content"]) + len(_ANSWER["content"]))
        following = [token.id for token in whole.tokens[first:] if whole.spelling(token).strip()]
        if not following or following[0] not in self.special_ids:
            return None
        is_a_closing_mark = following[0] not in stops and not set(following[1:2]).isdisjoint(stops)
        # Phi-3 ends a whole text with EOS, and that is not the end of a turn.
        if is_a_closing_mark and len(messages) == 2:
            is_a_closing_mark = self._end_after([*messages, _QUESTION], stops) == following[1]
        return following[1] if is_a_closing_mark else following[0]

    def _ends_its_turns(self, reply: Sequence[int]) -> bool:
        return reply[-1] in self._end_ids

    def _probe(self, reply: Message, tools: Sequence[Mapping[str, Any]] = ()) -> list[int]:
        try:
            return self._last_turn(Rendering(self._renderer, ChatLog([_QUESTION, reply], tools)))
        except ValueError:
            return []

    def _writes(self, word: str, reply: Message) -> bool:
        return word in self.spelt(self._probe({**_ANSWER, **reply}, _TOOLS))

    def _last_turn(self, whole: Rendering) -> list[int]:
        *_, last = whole.turns()
        return [whole.tokens[number].id for number in whole.span(last, self._end_ids)]

    def _without_end(self, ids: Sequence[int]) -> Sequence[int]:
        return ids[:-1] if ids and ids[-1] in self._end_ids else ids

    def spelt(self, ids: Sequence[int]) -> str:
        return str(self._renderer.tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def _text(self, ids: Sequence[int]) -> str:
        return self.spelt(self._without_end(ids))


def _with_thought(thought: str, answer: str) -> str:
    return f"{_THINK}\n{thought}\n{_THOUGHT}\n\n{answer}"
