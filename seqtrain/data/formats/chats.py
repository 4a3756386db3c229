"""Read tables for a chat model: logs of messages, or pairs of a prompt and an answer.

Either way, a row's source is the conversation up to the last reply, and its target is that reply.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from seqtrain.data.files import Reading, Row
from seqtrain.data.formats.records import LOG_COLUMNS
from seqtrain.data.formats.source import Source
from seqtrain.data.messages import is_conversation, join_messages, split_messages
from seqtrain.errors import UserError
from seqtrain.vocab.chat import Message

Reader = Callable[[Source], Iterator[Row]]
_PAIRS = [
    {"source": prompt, "target": answer}
    for prompt in ("prompt", "question")
    for answer in ("completion", "answer", "response")
]


def read_chats(source: Source, read: Reader) -> Iterator[Row]:
    wanted = len(source.fields)
    table = replace(source, nested=("source",), optional=("system",))
    log = _as_log(table, read)
    for row in read(log or _with_known_columns(table, read)):
        first, *others, system = row.texts  # the optional column comes last
        try:
            messages = split_messages(first) if first.strip() else []
            if log:
                messages, others = _without_last_reply(
                    messages, source, row.line, needs_one=wanted > 1
                )
        except ValueError as error:
            source.bad_row(row.line, first, str(error))
            continue
        if system and messages and messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": system})
        is_plain = not log and len(messages) == 1 and not is_conversation(first)
        yield row._replace(texts=[first if is_plain else join_messages(messages), *others][:wanted])


def _first_row(table: Source, read: Reader) -> Row | None:
    with suppress(UserError):
        rows = read(replace(table, reading=Reading(on_bad_row=lambda *_: None)))
        return next((row for row in rows if not row.skipped), None)
    return None


def _with_columns(table: Source, columns: dict[str, str]) -> Source:
    return replace(table, format=replace(table.format, columns=columns))


def _as_log(table: Source, read: Reader) -> Source | None:
    """The table as a single column of whole conversations, if it has one."""
    typed = table.format.columns
    if typed.get("target", typed.get("source")) != typed.get("source"):
        return None
    for name in [typed["source"]] if typed else LOG_COLUMNS:
        log = replace(_with_columns(table, {"source": name}), fields=("source",), unused=())
        if (row := _first_row(log, read)) and is_conversation(row.texts[0]):
            return log
    return None


def _with_known_columns(table: Source, read: Reader) -> Source:
    if table.format.columns or table.format.header is False:
        return table
    named = (_with_columns(table, columns) for columns in _PAIRS)
    return next((pairs for pairs in named if _first_row(pairs, read)), table)


def _without_last_reply(
    messages: list[Message], source: Source, line: int, needs_one: bool
) -> tuple[list[Message], list[str]]:
    """A conversation to predict for may end with a question. One to learn from needs a reply."""
    replies = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
    if not needs_one and replies[-1:] != [len(messages) - 1]:
        return messages, []
    if not replies:
        return messages, [""]  # dropped and counted, like any example without a target
    for _ in messages[replies[-1] + 1 :]:
        source.reading.count_skipped(source.skipped(line, "messages after the last reply"))
    return messages[: replies[-1]], [messages[replies[-1]]["content"]]
