"""The fields of a chat: the conversation so far, and the reply to it."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar

import numpy as np

from seqtrain.data.fields.field_type import Column, Origin, Variation
from seqtrain.data.fields.text import Text, Tokens
from seqtrain.data.messages import split_messages
from seqtrain.data.ragged import Array
from seqtrain.data.texts import Texts
from seqtrain.vocab.tokenizer import Tokenizer


def _prompt(text: str, tokenizer: Tokenizer) -> list[tuple[int, bool]]:
    return tokenizer.chat.prompt(split_messages(text)) if text.strip() else []


@dataclass(frozen=True)
class Conversation(Text):
    """A user's message, or JSON messages. One that is too long loses its beginning.

    An `Example` has it as `[tokens, 2]`: each id, and 1 where that belongs to an earlier reply.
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
        tokens = np.array(_prompt(text, tokenizer), np.int64).reshape(-1, 2)
        return tokens[-limit:], len(tokens) > limit

    def from_python(self, value: Any, name: str) -> str:
        is_list = isinstance(value, list | tuple)
        return super().from_python(json.dumps(value, default=str) if is_list else value, name)

    def vocabulary_texts(self, texts: Iterable[str]) -> Iterable[str]:
        return (message["content"] for text in texts for message in split_messages(text))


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
        ids = np.array(tokenizer.chat.reply(text), np.int64)
        return ids[:limit], len(ids) > limit


class _Replies(Tokens):
    @staticmethod
    def _encode(lines: list[str], tokenizer: Tokenizer) -> list[list[int]]:
        return list(map(tokenizer.chat.reply, lines))

    def warnings(self, rows: Array, is_label: bool) -> Iterator[str]:
        return iter(())  # templates trim replies, and special tokens are meant to stay text


class _Prompts(_Replies):
    """Each id is stored with its flag after it."""

    @staticmethod
    def _encode(lines: list[str], tokenizer: Tokenizer) -> list[list[int]]:
        return [list(chain.from_iterable(_prompt(line, tokenizer))) for line in lines]

    def unknowns(self, rows: Array) -> tuple[int, list[tuple[str, int]]]:
        return 0, []

    def lengths(self) -> Array:
        return self.ids.lengths() // 2

    def get(self, row: int, limit: int, random: np.random.Generator | None) -> Array:
        return self.ids[row].reshape(-1, 2)[-limit:].astype(np.int64)
