"""Translate the prose of a Markdown page. The parser finds it, and judges each translation."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import regex

from seqtrain.documents import html
from seqtrain.documents.units import Job, Mark, Unit, has_words, paired, spelt, spliced
from seqtrain.errors import import_extra
from seqtrain.progress import log

_FRONT_MATTER = re.compile(r"(---|\+\+\+)\r?\n\w.*?\n\1[ \t]*\r?\n", re.DOTALL)
_INLINE = regex.compile(
    r"(?P<kept>\\[^\w\s]|&#?\w+;|(?P<ticks>(?<!`)`++).+?(?<!`)(?P=ticks)(?!`)|<!--.*?-->|^\[[ xX]\]"
    rf"|<(?P<code>{'|'.join(html.KEPT)})\b.*?</(?P=code)>"
    r"|<(?P<marked>\w+)\s[^<>]*translate=.no.*?</(?P=marked)>|<[^\s<>]++[^<>]*+>|\[[\^!][^\]]*+\])"
    r"|(?P<link>!?\[)|(?P<target>\](?:(?P<nested>\((?:[^()]++|(?&nested))*+\))|\[[^\[\]]*+\])?)"
    r"|(?P<stress>\*++|~~|(?<!\w)_++|_++(?!\w))",
    regex.DOTALL,
)
_HARD_BREAK = re.compile(r"( {2,}|\\)$")
_STARTS_A_BLOCK = re.compile(r"^(\d*)((?<=\d)[.)](?= )|(?<!\d)(?:[-+#=](?= |$)|>))")
_SPECIAL = re.compile(r"[\\`*\[\]<|]|(?<!\w)_|_(?!\w)")


def translate(job: Job) -> bytes:
    library = import_extra("markdown_it", f"translating {job.source.path}", "documents")
    parser = library.MarkdownIt().enable(["table", "strikethrough"])
    text = job.text("Markdown")
    front = _FRONT_MATTER.match(text)
    start = front.end() if front else 0
    page = text[start:]
    definitions: dict[str, Any] = {}
    tokens = parser.parse(page, definitions)
    lines = [0, *(found.end() for found in re.finditer(r"\r\n?|\n", page)), len(page)]
    places = list(_prose(tokens, page, lines))
    units = [paired(_parts(content, definitions)) for _, _, content in places]
    edits = []
    for (first, last, content), unit, result in zip(
        places, units, job.translate(units), strict=True
    ):
        if not has_words(unit) or result.text == content:
            continue
        written = _written(result.parts, content)
        if _structure(parser, written, definitions) == _structure(parser, content, definitions):
            edits.append((first, last, written))
        else:
            log.warning("%s: %r is left as it is, to keep its marks", job.source.path, content[:60])
    for token in (token for token in tokens if token.type == "html_block" and not token.level):
        first, last = (lines[number] for number in token.map)
        edits.append((first, last, html.translate_fragment(page[first:last], job)))
    return (text[:start] + spliced(page, sorted(edits))).encode()


def _prose(tokens: list[Any], page: str, lines: list[int]) -> Iterator[tuple[int, int, str]]:
    """Yield the place of each paragraph, heading or cell, and its text on one line."""
    done = 0
    in_table = False
    for token in tokens:
        in_table = token.type == "table_open" or (in_table and token.type != "table_close")
        if token.type != "inline" or not token.content:
            continue
        done = max(done, lines[token.map[0]])
        rows = (token.content.replace("|", "\\|") if in_table else token.content).split("\n")
        start = None
        texts = []
        for number, row in enumerate(rows, 1):
            text = _HARD_BREAK.sub("", row).strip() if number < len(rows) else row.strip()
            found = page.find(text, done, lines[token.map[1]])
            if found < 0:  # the parser has changed a tab or a NUL
                break
            start = found if start is None else start
            done = found + len(text)
            texts.append(text)
            if number == len(rows) or _HARD_BREAK.search(row):
                yield start, done, " ".join(texts)
                start = None
                texts = []


def _parts(
    content: str, definitions: dict[str, Any]
) -> Iterator[str | Mark | tuple[str, str, bool]]:
    done = 0
    for found in _INLINE.finditer(content):
        if found.start() < done:
            continue
        yield content[done : found.start()]
        done = found.end()
        if found["link"] and (end := _end_of_label(content, done, definitions)):
            done = end
            yield Mark(content[found.start() : end])
        elif found["link"] or found["target"]:
            yield found[0], "link", not found["link"]
        elif found["stress"]:
            before = content[max(0, found.start() - 1) : found.start()]
            is_end = (
                bool(before.strip())
                and before not in "(["
                and not content[done : done + 1].isalnum()
            )
            yield found[0], found[0], is_end
        else:
            yield Mark(found[0])
    yield content[done:]


def _end_of_label(content: str, start: int, definitions: dict[str, Any]) -> int | None:
    """The text of `[label]` and `[label][]` also names the link's target."""
    found = regex.match(r"([^\[\]]{1,999}+)\](?:\[\])?(?![(\[])", content, pos=start)
    is_defined = found and " ".join(found[1].split()).upper() in definitions.get("references", ())
    return found.end() if found and is_defined else None


def _written(parts: Unit, original: str) -> str:
    """Emphasis has to touch its words, and the model's own signs stay text."""
    parts = list(parts)
    for place, part in enumerate(parts):
        if isinstance(part, str):
            before, after = parts[max(0, place - 1)], parts[min(len(parts) - 1, place + 1)]
            part = part.lstrip() if isinstance(before, Mark) and before.opens else part
            parts[place] = part.rstrip() if isinstance(after, Mark) and after.closes else part
    written = spelt(parts, lambda text: _SPECIAL.sub(r"\\\g<0>", text))
    return written if _STARTS_A_BLOCK.match(original) else _STARTS_A_BLOCK.sub(r"\1\\\2", written)


def _structure(parser: Any, content: str, definitions: dict[str, Any]) -> Counter[object]:
    (inline,) = parser.parseInline(content, definitions)
    return Counter(
        (t.type, t.attrs.get("href") or t.attrs.get("src"), "" if t.type == "image" else t.content)
        for t in inline.children
        if t.type != "text"
    )
