"""Read tables for a chat model: logs of messages, or pairs of a prompt and an answer.

Either way, a row's source is the conversation up to the last reply, and its target is that reply.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from seqtrain.data.files import Reading, Row
from seqtrain.data.formats.records import LOG_COLUMNS
from seqtrain.data.formats.source import Source
from seqtrain.data.messages import (
    ARGUMENTS,
    REASONING,
    chat_as_text,
    is_conversation,
    is_no,
    parse_arguments,
    parse_chat,
    parse_reply,
    parse_tools,
    reply_as_text,
    unread_fields,
)
from seqtrain.errors import UserError
from seqtrain.vocab.chat_log import ChatLog, Message

Reader = Callable[[Source], Iterator[Row]]
_PAIRS = [
    {"source": prompt, "target": answer}
    for prompt in ("prompt", "question", "instruction")
    for answer in ("completion", "answer", "response", "output")
]
_GIVEN = ("input", "context")  # what an instruction is about
_BESIDE = ("system", "tools", "functions", "label", ARGUMENTS, *_GIVEN, *REASONING)
_ROWS_FOR_FIELDS = 1000


def read_chats(source: Source, read: Reader) -> Iterator[Row]:
    wanted = len(source.fields)
    table = replace(source, nested=(*source.fields, *_BESIDE), optional=_BESIDE)
    _refuse_preferences(table, read)
    log = _as_log(table, read)
    table = log or _with_known_columns(table, read)
    chosen = {table.column(field).strip().casefold() for field in table.fields}
    unread: set[str] = set()
    for number, row in enumerate(read(table)):
        if row.skipped:
            yield source.skipped(row.line, row.skipped)
            continue
        texts, further = row.texts[: len(table.fields)], row.texts[len(table.fields) :]
        first, *answers = texts
        # A column that the user has chosen has no other meaning.
        beside = {n: "" if n in chosen else text for n, text in zip(_BESIDE, further, strict=True)}
        if wanted > 1 and is_no(beside["label"]):
            yield source.skipped(row.line, "rows with the label false")
            continue
        given = [beside[name] for name in _GIVEN if beside[name].strip()]
        if given and is_conversation(first):
            unread |= {name for name in _GIVEN if beside[name].strip()}
        elif given:
            first = "\n\n".join(filter(str.strip, [first, *given]))
        try:
            chat = _with_columns_beside(parse_chat(first) if first.strip() else ChatLog([]), beside)
            if is_whole := bool(log) or any(map(is_conversation, answers[:1])):
                chat = _completed(chat, answers[0]) if answers else chat
                chat, answers = _without_last_reply(chat, source, row.line, needs_one=wanted > 1)
                replies = list(map(parse_reply, answers))
            else:
                replies = [{"role": "assistant", "content": answer} for answer in answers]
            answers = [_with_reasoning(reply, beside) for reply in replies]
            unread |= unread_fields(first) if number < _ROWS_FOR_FIELDS else set()
        except ValueError as error:
            source.bad_row(row.line, first, str(error))
            continue
        is_plain = not (is_whole or is_conversation(first)) and chat == parse_chat(first)
        yield row._replace(texts=[first if is_plain else chat_as_text(chat), *answers][:wanted])
    if unread:
        source.note(f"fields that are not used: {', '.join(sorted(unread))}")


def _with_columns_beside(chat: ChatLog, beside: Mapping[str, str]) -> ChatLog:
    messages = list(chat.messages)
    if beside["system"] and messages and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": beside["system"]})
    tools = chat.tools or parse_tools(beside["tools"] or beside["functions"])
    return ChatLog(messages, tools, chat.arguments or parse_arguments(beside[ARGUMENTS]))


def _with_reasoning(reply: Message, beside: Mapping[str, str]) -> str:
    reasoning = next(filter(None, map(beside.get, REASONING)), None)
    can_take = reasoning and reply["content"] and "reasoning" not in reply
    return reply_as_text({**reply, "reasoning": reasoning} if can_take else reply)


def _completed(prompt: ChatLog, completion: str) -> ChatLog:
    """Only the completion has a loss. It may repeat the prompt."""
    following = parse_chat(completion).messages
    asked = [message for message in prompt.messages if message["role"] != "system"]
    for repeated in (list(prompt.messages), asked):
        if following[: len(repeated)] == repeated:
            following = following[len(repeated) :]
            break
    given = [{**m, "weight": 0} if m["role"] == "assistant" else m for m in prompt.messages]
    return replace(prompt, messages=[*given, *following])


def _refuse_preferences(table: Source, read: Reader) -> None:
    if len(table.fields) < 2 or table.format.columns or table.format.header is False:
        return
    if _first_row(_with_columns(table, {"source": "chosen", "target": "rejected"}), read):
        raise UserError(
            f"{table.path} holds preferences, in chosen and rejected, and seqtrain has no loss for "
            "those. To learn the chosen replies, set data.columns.source=prompt "
            "data.columns.target=chosen."
        )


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
    chat: ChatLog, source: Source, line: int, needs_one: bool
) -> tuple[ChatLog, list[str]]:
    """A conversation to predict for may end with a question. One to learn from needs a reply."""
    messages = chat.messages
    replies = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
    if not needs_one and replies[-1:] != [len(messages) - 1]:
        return chat, []
    replies = [place for place in replies if messages[place].get("weight", 1) or not needs_one]
    if not replies:
        return chat, [""]  # dropped and counted, like any example without a target
    for _ in messages[replies[-1] + 1 :]:
        source.reading.count_skipped(source.skipped(line, "messages after the last reply"))
    return replace(chat, messages=messages[: replies[-1]]), [reply_as_text(messages[replies[-1]])]
