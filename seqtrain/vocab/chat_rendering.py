"""Render a conversation with a model's template, and find the assistant's turns in the tokens.

The text is rendered and tokenized as a whole, just as transformers does it. Templates rewrite an
assistant's messages in many ways, but leave the others alone. So a second rendering has marks
around those, and a turn of the assistant lies between two of them. It begins after the header that
the template gives as a prompt at that point, and closes with an end token.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from rapidfuzz.distance import Prefix

from seqtrain.vocab.chat_log import ChatLog, Message

# Unicode sets these aside for a program's own use.
_OPEN = "\ufdd0"
_CLOSE = "\ufdd1"
_PLAIN = "\ufdd2"  # inside a special token that a message only spells
HIDDEN = "\ufdd3"  # keeps a template from seeing a word, and is removed from every rendering
_MARKS = re.compile(f"[{_OPEN}{_CLOSE}{_PLAIN}]")


class Token(NamedTuple):
    id: int
    start: int  # in the rendered text
    end: int


class Renderer:
    """A conversation that the template refuses is a `ValueError`."""

    def __init__(self, tokenizer: Any, arguments: Mapping[str, Any]) -> None:
        self.tokenizer = tokenizer
        self.arguments = arguments
        added = tokenizer.added_tokens_decoder
        self.special_ids = {*tokenizer.all_special_ids, *(i for i in added if added[i].special)}
        self._spellings = {id: tokenizer.convert_ids_to_tokens(id) for id in self.special_ids}
        self._spelt = dict.fromkeys((False, True), self._pattern(self.special_ids))

    def allow_in_replies(self, ids: Collection[int]) -> None:
        """These stay special tokens where an assistant's message spells them."""
        self._spelt[True] = self._pattern(self.special_ids - set(ids))

    def _pattern(self, ids: Collection[int]) -> re.Pattern[str]:
        return re.compile("|".join(re.escape(self._spellings[id]) for id in ids) or "(?!)")

    def text(self, log: ChatLog, is_prompt: bool = False) -> str:
        try:
            text = self.tokenizer.apply_chat_template(
                list(log.messages),
                tools=list(log.tools) or None,
                tokenize=False,
                add_generation_prompt=is_prompt,
                **{**self.arguments, **log.arguments},
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise ValueError(f"the model's chat template refuses this ({error})") from None
        return str(text).replace(HIDDEN, "")

    def marked(self, log: ChatLog) -> ChatLog:
        def message(given: Message, is_anchor: bool) -> Message:
            spelt = self._spelt[given["role"] == "assistant"]
            changed = _in_strings(given, lambda text: spelt.sub(_broken, text))
            return _anchored(changed) if is_anchor else changed

        tools = _in_strings(log.tools, lambda text: self._spelt[False].sub(_broken, text))
        return replace(
            log, messages=list(map(message, log.messages, _anchors(log.messages))), tools=tools
        )

    def tokens(self, text: str, plain: Sequence[int]) -> list[Token]:
        """A special token that holds one of the places in `plain` is read as text."""

        def is_markup(token: Token) -> bool:
            is_spelt = bisect_right(plain, token.start) < bisect_left(plain, token.end)
            return token.id in self.special_ids and not is_spelt

        tokens: list[Token] = []
        for markup, group in groupby(self._encoded(text, 0, as_text=False), is_markup):
            run = list(group)
            if not markup and any(token.id in self.special_ids for token in run):
                run = self._encoded(text[run[0].start : run[-1].end], run[0].start, as_text=True)
            tokens += run
        return tokens

    def _encoded(self, text: str, offset: int, as_text: bool) -> list[Token]:
        found = self.tokenizer(
            text,
            add_special_tokens=False,
            return_offsets_mapping=True,
            split_special_tokens=as_text,
            verbose=False,
        )
        pairs = zip(found["input_ids"], found["offset_mapping"], strict=True)
        return [Token(id, offset + start, offset + end) for id, (start, end) in pairs]


class Rendering:
    def __init__(self, renderer: Renderer, log: ChatLog, is_prompt: bool = False) -> None:
        self._renderer = renderer
        self._marked = renderer.marked(log)
        self.text = renderer.text(log, is_prompt)
        marked = renderer.text(self._marked, is_prompt)
        self._places: dict[str, list[int]] = {_OPEN: [], _CLOSE: [], _PLAIN: []}
        for number, mark in enumerate(_MARKS.finditer(marked)):
            self._places[mark[0]].append(mark.start() - number)
        anchors = sum(_anchors(log.messages))
        counts = {len(self._places[_OPEN]), len(self._places[_CLOSE])}
        if counts != {anchors} or _MARKS.sub("", marked) != self.text:
            raise ValueError("the model's chat template drops or rewrites one of these messages")
        self.tokens = renderer.tokens(self.text, self._places[_PLAIN])
        self._ends = [token.end for token in self.tokens]

    def spelling(self, token: Token) -> str:
        return self.text[token.start : token.end]

    def first_after(self, place: int) -> int:
        """The number of the first token that reaches beyond a place in the text."""
        return bisect_right(self._ends, place)

    def turns(self) -> Iterator[range]:
        """The numbers of the messages in each turn of the assistant."""
        roles = [message["role"] for message in self._marked.messages]
        for role, group in groupby(range(len(roles)), roles.__getitem__):
            numbers = list(group)
            if role == "assistant":
                yield range(numbers[0], numbers[-1] + 1)

    def span(self, turn: range, end_ids: Collection[int]) -> range:
        """The numbers of a turn's tokens, with its end token if it has one."""
        messages = self._marked.messages
        anchors = sum(_anchors(messages)[: turn.start])
        after = self._places[_CLOSE][anchors - 1] if anchors else 0
        until = [*self._places[_OPEN], len(self.text)][anchors]
        first = self.first_after(after + self._header_length(turn.start, self.text[after:until]))
        inside = range(first, self.first_after(until))
        visible = [n for n in inside if self.spelling(self.tokens[n]).strip()]
        ends = [place for place, n in enumerate(visible) if self.tokens[n].id in end_ids]
        while len(ends) > 1 and ends[-2] == ends[-1] - 1:  # the text's own end may follow a turn's
            ends.pop()
        if ends:
            return range(first, visible[ends[-1]] + 1)
        if turn.stop == len(messages):
            return range(first, visible[-1] + 1 if visible else first)
        said = _MARKS.sub("", messages[turn.stop - 1]["content"]).strip()
        found = self.text.rfind(said, after, until)
        return range(first, self.first_after(found + len(said) - 1) + 1 if found >= 0 else first)

    def _header_length(self, number: int, gap: str) -> int:
        """`gap` is the text from the message before the turn to the one after it."""
        if not number:  # a template gives no prompt for an empty conversation
            return max(0, gap.find(self._marked.messages[0]["content"].strip()))
        before = replace(self._marked, messages=self._marked.messages[:number])
        header = _MARKS.sub("", self._renderer.text(before, is_prompt=True).rpartition(_CLOSE)[2])
        return int(Prefix.similarity(header, gap))


def _anchors(messages: Sequence[Message]) -> list[bool]:
    """Which messages get marks. Templates move and rewrite a system message that comes first."""
    anchors = []
    has_begun = False
    for message in messages:
        has_begun |= message["role"] != "system"
        anchors.append(has_begun and message["role"] != "assistant")
    return anchors


def _broken(spelt: re.Match[str]) -> str:
    return spelt[0][0] + _PLAIN + spelt[0][1:]


def _anchored(message: Message) -> Message:
    """The marks go inside any white space, which many templates trim."""
    content = message["content"]
    core = content.strip()
    return {**message, "content": content.replace(core, _OPEN + core + _CLOSE, 1)}


def _in_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {change(key): _in_strings(inner, change) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_in_strings(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value
