"""The fields of a chat: the conversation so far, and the reply to it."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar

import numpy as np

from seqtrain.data.fields.field_type import Column, Origin, Variation
from seqtrain.data.fields.text import Text, Tokens
from seqtrain.data.messages import parse_chat, parse_reply
from seqtrain.data.ragged import Array
from seqtrain.data.texts import Texts
from seqtrain.vocab.tokenizer import Tokenizer


def _context(text: str, reply: str, tokenizer: Tokenizer) -> list[tuple[int, int]]:
    if not text.strip():
        return []
    return tokenizer.chat.context(parse_chat(text), parse_reply(reply) if reply.strip() else None)


def _reply(text: str, reply: str, tokenizer: Tokenizer) -> list[int]:
    if not reply.strip():
        return []
    return tokenizer.chat.reply(parse_reply(reply), parse_chat(text) if text.strip() else None)


@dataclass(frozen=True)
class Conversation(Text):
    """A user's message, or JSON messages. One that is too long loses its beginning.

    An `Example` has it as `[tokens, 2]`: each id, and its `Use`.
    """

    training_limit: ClassVar[int] = 1024
    input_limit: ClassVar[int] = 2048
    is_plain_text: ClassVar[bool] = False
    holds_messages: ClassVar[bool] = True

    def column(self, texts: Texts, name: str, tokenizer: Tokenizer, variation: Variation) -> Column:
        return _Prompts(texts, name, tokenizer)

    def encode(
        self, text: str, tokenizer: Tokenizer, limit: int, origin: Origin
    ) -> tuple[Array, bool]:
        tokens = np.array(_context(text, "", tokenizer), np.int64).reshape(-1, 2)
        return tokens[-limit:], len(tokens) > limit

    def from_python(self, value: Any, name: str) -> str:
        is_list = isinstance(value, list | tuple | dict)
        return super().from_python(json.dumps(value, default=str) if is_list else value, name)

    def vocabulary_texts(self, texts: Iterable[str]) -> Iterable[str]:
        return (message["content"] for text in texts for message in parse_chat(text).messages)


@dataclass(frozen=True)
class Reply(Text):
    """An assistant's message, with the ids that it has inside the template."""

    training_limit: ClassVar[int] = 1024
    is_plain_text: ClassVar[bool] = False

    def column(self, texts: Texts, name: str, tokenizer: Tokenizer, variation: Variation) -> Column:
        return _Replies(texts, name, tokenizer)

    def encode(
        self, text: str, tokenizer: Tokenizer, limit: int, origin: Origin
    ) -> tuple[Array, bool]:
        ids = np.array(_reply("", text, tokenizer), np.int64)
        return ids[:limit], len(ids) > limit


class _Replies(Tokens):
    """A template renders a conversation and its reply together, so each column reads both."""

    @staticmethod
    def read(texts: Texts, field: str, rows: range) -> list[tuple[str, str]]:
        reply = "target" if field == "source" else field
        replies = texts.read(reply, rows) if reply in texts.fields else [""] * len(rows)
        return list(zip(texts.read("source", rows), replies, strict=True))

    @staticmethod
    def encode(lines: list[tuple[str, str]], tokenizer: Tokenizer) -> list[list[int]]:
        return [_reply(*line, tokenizer) for line in lines]

    def warnings(self, rows: Array, is_label: bool) -> Iterator[str]:
        return iter(())  # templates trim replies, and special tokens are meant to stay text


class _Prompts(_Replies):
    """Each id is stored with its use after it."""

    @staticmethod
    def encode(lines: list[tuple[str, str]], tokenizer: Tokenizer) -> list[list[int]]:
        return [list(chain.from_iterable(_context(*line, tokenizer))) for line in lines]

    def unknowns(self, rows: Array) -> tuple[int, list[tuple[str, int]]]:
        return 0, []

    def lengths(self) -> Array:
        return self.ids.lengths() // 2

    def get(self, row: int, limit: int, random: np.random.Generator | None) -> Array:
        return self.ids[row].reshape(-1, 2)[-limit:].astype(np.int64)
