"""Turn a conversation into token ids through a model's own chat template.

The template is rendered to text, and that is tokenized as a whole, just as transformers does it.
To find out where each message has gone, it is rendered a second time with sentinels around the
contents. That tells which tokens are the assistant's, and which special tokens are the template's
own and not merely spelt by a message.
"""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

Message = Mapping[str, str]  # has `role` and `content`
Span = tuple[int, int]

_OPEN, _CLOSE = "\ufdd0", "\ufdd1"  # Unicode sets these aside for a program's own use
_REPLY = "\ufdd2"  # closes an assistant's content, since a template may reorder the messages
_CONTENT = re.compile(f"{_OPEN}([^{_OPEN}-{_REPLY}]*)[{_CLOSE}{_REPLY}]")
_QUESTION = {"role": "user", "content": "a"}


class _Token(NamedTuple):
    id: int
    start: int  # in the rendered text
    end: int


class _Rendered(NamedTuple):
    text: str
    tokens: list[_Token]
    replies: list[Span]  # of the assistant's contents


class ChatTemplate:
    """A conversation that the template refuses is a `ValueError`.

    Attributes:
        turn_end_id: The token that ends an assistant's turn.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder
        self.special_ids = {*tokenizer.all_special_ids, *(i for i in added if added[i].special)}
        prompt = self._render([_QUESTION], is_prompt=True)
        whole = self._answered("b")
        after = [token for token in whole.tokens if token.start >= whole.replies[0][1]]
        ends = [t.id for t in after if whole.text[t.start : t.end].strip()][:1]
        self.turn_end_id = ends[0] if self.special_ids.issuperset(ends) and ends else None
        # A prompt that ends in a space gives that up to the first token of the reply.
        self._prompt_end = len(prompt.text)
        self._surplus = 0
        last = prompt.tokens[-1]
        if prompt.text[last.start :] == " " and last not in whole.tokens:
            self._prompt_end = last.start
            self._surplus = 1
        if not whole.text.startswith(prompt.text):
            raise ValueError("its prompt for a reply is not how that reply's turn begins")

    def prompt(self, messages: Sequence[Message]) -> list[tuple[int, bool]]:
        """Return the ids that ask for the next reply, and whether each is in an earlier reply."""
        rendered = self._render(messages, is_prompt=True)
        tokens = rendered.tokens[: len(rendered.tokens) - self._surplus]
        in_reply = [False] * len(tokens)
        ends = [token.end for token in tokens]
        for start, end in rendered.replies:
            first = bisect_right(ends, start)
            for place in range(first, self._end_of_turn(rendered, first, end)):
                in_reply[place] = True
        return [(token.id, flag) for token, flag in zip(tokens, in_reply, strict=False)]

    def reply(self, text: str) -> list[int]:
        """Return the ids that follow a prompt, without the end token."""
        if not text.strip():
            return []
        rendered = self._answered(text)
        first = bisect_right([token.end for token in rendered.tokens], self._prompt_end)
        tokens = rendered.tokens[first : self._end_of_turn(rendered, first, rendered.replies[0][1])]
        if tokens[-1].id == self.turn_end_id:
            tokens.pop()
        if rendered.text[tokens[0].start : self._prompt_end].strip(" "):  # it has merged with it
            tokens = self._plain(rendered.text, self._prompt_end, tokens[-1].end)
        return [token.id for token in tokens]

    def _end_of_turn(self, rendered: _Rendered, first: int, content_end: int) -> int:
        """The place after a reply's end token, or after its content if it has none."""
        tokens = rendered.tokens
        place = first
        while place < len(tokens) and tokens[place].start < content_end:
            place += 1
        for later in range(place, len(tokens)):
            if tokens[later].id == self.turn_end_id:
                return later + 1
            if rendered.text[tokens[later].start : tokens[later].end].strip():
                break
        return place

    def _answered(self, text: str) -> _Rendered:
        return self._render([_QUESTION, {"role": "assistant", "content": text}], is_prompt=False)

    def _text(self, messages: Sequence[Message], is_prompt: bool) -> str:
        from jinja2 import TemplateError

        try:
            return self._tokenizer.apply_chat_template(
                list(messages), tokenize=False, add_generation_prompt=is_prompt
            )
        except TemplateError as error:
            raise ValueError(f"the model's chat template refuses this ({error})") from None

    def _render(self, messages: Sequence[Message], is_prompt: bool) -> _Rendered:
        text = self._text(messages, is_prompt)
        marked = self._text(list(map(_marked, messages)), is_prompt)
        spans = []
        replies = []
        for number, found in enumerate(_CONTENT.finditer(marked)):
            spans.append((found.start() - 2 * number, found.end() - 2 * number - 2))
            if found[0].endswith(_REPLY):
                replies.append(spans[-1])
        said = sum(bool(message["content"].strip()) for message in messages)
        if len(spans) != said or _CONTENT.sub(r"\1", marked) != text:
            raise ValueError("the model's chat template drops or rewrites one of these messages")
        return _Rendered(text, self._tokens(text, spans), replies)

    def _tokens(self, text: str, contents: list[Span]) -> list[_Token]:
        starts = [start for start, _ in contents]

        def is_markup(token: _Token) -> bool:
            if token.id not in self.special_ids:
                return False
            middle = (token.start + token.end) // 2  # a token may take in white space beside it
            before = bisect_right(starts, middle) - 1
            return before < 0 or middle >= contents[before][1]

        tokens: list[_Token] = []
        for markup, group in groupby(self._encoded(text, 0, split_special_tokens=False), is_markup):
            run = list(group)
            if not markup and any(token.id in self.special_ids for token in run):
                run = self._plain(text, run[0].start, run[-1].end)
            tokens += run
        return tokens

    def _plain(self, text: str, start: int, end: int) -> list[_Token]:
        return self._encoded(text[start:end], start, split_special_tokens=True)

    def _encoded(self, text: str, offset: int, **options: bool) -> list[_Token]:
        found = self._tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False, **options
        )
        pairs = zip(found["input_ids"], found["offset_mapping"], strict=True)
        return [_Token(id, offset + start, offset + end) for id, (start, end) in pairs]


def _marked(message: Message) -> Message:
    """The sentinels go inside any white space, which many templates trim."""
    content = message["content"]
    core = message["content"].strip()
    close = _REPLY if message["role"] == "assistant" else _CLOSE
    return (
        {**message, "content": content.replace(core, _OPEN + core + close, 1)} if core else message
    )
