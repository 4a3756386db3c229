"""Translate the prose of a Markdown page. The parser finds it, and judges each translation."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import regex

from seqtrain.documents import html
from seqtrain.documents.units import Job, Mark, Translation, Unit, has_words, paired, spelt, spliced
from seqtrain.errors import import_extra
from seqtrain.progress import log

_FRONT_MATTER = re.compile(
    r"""(---|\+\+\+)\r?\n(?:\s*#[^\n]*\n)*\s*[\w"-]+ ?[:=].*?\n\1[ \t]*\r?\n""", re.DOTALL
)
_INLINE = regex.compile(
    r"(?P<kept>\\[^\w\s]|&#?\w+;|(?P<ticks>(?<!`)`++).+?(?<!`)(?P=ticks)(?!`)|<!--.*?-->|^\[[ xX]\]"
    rf"|<(?P<code>{'|'.join(html.KEPT)})\b.*?</(?P=code)>"
    r"|<(?P<marked>\w+)\s[^<>]*translate=.no.*?</(?P=marked)>|<[^\s<>]++[^<>]*+>|\[[\^!][^\]]*+\])"
    r"|(?P<link>!?\[)|(?P<target>\](?:(?P<nested>\((?:[^()]++|(?&nested))*+\))|\[[^\[\]]*+\])?)"
    r"|(?P<stress>\*++|~~|(?<!\w)_++|_++(?!\w))",
    regex.DOTALL,
)
# Lines of extensions that the parser takes for prose: alerts, containers, formulas and templates.
_MARKER_LINE = re.compile(r"\[!\w+\]$|:::|!!!|\?\?\?|\$\$|\{[%{].*[%}]\}$")
_FOOTNOTE = re.compile(r"\[\^[^\]]+\]:\s*")
_ATTRIBUTES = re.compile(r" ?\{[#:.][^{}]*\}$")  # such as a heading's id
_HARD_BREAK = re.compile(r"( {2,}|\\)$")
_STARTS_A_BLOCK = re.compile(r"^(\d*)((?<=\d)[.)](?= )|(?<!\d)(?:[-+#=](?= |$)|>))")
_SPECIAL = re.compile(r"[\\`*\[\]<|]|(?<!\w)_|_(?!\w)")


def translate(job: Job) -> bytes:
    library = import_extra("markdown_it", f"translating {job.source.path}", "documents")
    parser = library.MarkdownIt().enable(["table", "strikethrough"])
    parser.block.ruler.before("reference", "footnote", _footnote)
    text = job.text("Markdown")
    front = _FRONT_MATTER.match(text)
    start = front.end() if front else 0
    page = text[start:]
    definitions: dict[str, Any] = {}
    tokens = parser.parse(page, definitions)
    lines = [0, *(found.end() for found in re.finditer(r"\r\n?|\n", page)), len(page)]
    blocks = [range(*(lines[n] for n in t.map)) for t in tokens if t.type == "html_block"]
    only_html = spliced(
        re.sub(".", "x", page), ((b.start, b.stop, page[b.start : b.stop]) for b in blocks)
    )
    kept = bytearray(len(page))  # an element may be open over several blocks
    for span in html.kept_spans(only_html, job):
        kept[span.start : span.stop] = b"\1" * len(span)
    places = [place for place in _prose(tokens, page, lines) if not kept[place[0]]]
    units = [paired(_parts(content, definitions)) for _, _, content in places]
    edits = []
    for (first, last, content), unit, result in zip(
        places, units, job.translate_prose(units), strict=True
    ):
        if not has_words(unit):
            continue
        if result.text == content:
            edits.append((last, last, html.comment(job.note_on(result))))
            continue
        written = _written(result.parts, content)
        if _structure(parser, written, definitions) == _structure(parser, content, definitions):
            edits.append((first, last, written + html.comment(job.note_on(result))))
        else:
            log.warning("%s: %r is left as it is, to keep its marks", job.source.path, content[:60])
            edits.append((last, last, html.comment(job.note_on(job.count_as_left(result)))))
    for block in blocks:
        fragment = page[block.start : block.stop]
        if kept[block.start]:
            continue
        if fragment.lstrip().startswith("<"):
            edits.append((block.start, block.stop, html.translate_fragment(fragment, job)))
        else:  # its lines begin with the marks of a quotation or a list
            job.count_as_left(Translation(()))
    return (text[:start] + spliced(page, sorted(edits))).encode()


def _footnote(state: Any, line: int, *rest: Any) -> bool:
    """A rule for the parser, which would take a footnote of one word for a link's target."""
    from markdown_it.rules_block import paragraph

    start = state.bMarks[line] + state.tShift[line]
    return bool(_FOOTNOTE.match(state.src, start)) and paragraph(state, line, *rest)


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
        spans = []
        for row in rows:
            text = _HARD_BREAK.sub("", row).strip() if row is not rows[-1] else row.strip()
            found = page.find(text, done, lines[token.map[1]])
            if found < 0:  # the parser has changed a tab or a NUL
                break
            done = found + len(text)
            text = _ATTRIBUTES.sub("", text)
            spans.append((found, text, bool(_HARD_BREAK.search(row))))
        for run in _sentences(spans):
            yield run[0][0], run[-1][0] + len(run[-1][1]), " ".join(text for _, text in run)


def _sentences(rows: list[tuple[int, str, bool]]) -> Iterator[list[tuple[int, str]]]:
    """Group a paragraph's rows, each with its place and whether a hard break follows."""
    runs: list[list[tuple[int, str]]] = [[]]
    in_formula = False
    for place, text, is_broken in rows:
        if in_formula or _MARKER_LINE.match(text):
            in_formula ^= text.count("$$") == 1
            runs.append([])
            continue
        if label := _FOOTNOTE.match(text):
            runs.append([])
        skipped = label.end() if label else 0
        runs[-1].append((place + skipped, text[skipped:]))
        if is_broken:
            runs.append([])
    return filter(None, runs)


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
    split = (regex.split(r"(^ | $)", part) if isinstance(part, str) else [part] for part in parts)
    parts = [part for own in split for part in own if part != ""]
    for place in range(len(parts) - 1):
        first, second = parts[place : place + 2]
        opens_on_a_space = isinstance(first, Mark) and first.opens and second == " "
        if opens_on_a_space or (first == " " and isinstance(second, Mark) and second.closes):
            parts[place : place + 2] = second, first
    pairs = zip(parts, [None, *parts], strict=False)
    parts = [part for part, before in pairs if not part == before == " "]
    written = spelt(parts, lambda text: _SPECIAL.sub(r"\\\g<0>", text))
    return written if _STARTS_A_BLOCK.match(original) else _STARTS_A_BLOCK.sub(r"\1\\\2", written)


def _structure(parser: Any, content: str, definitions: dict[str, Any]) -> Counter[object]:
    (inline,) = parser.parseInline(content, definitions)
    return Counter(
        (t.type, t.attrs.get("href") or t.attrs.get("src"), "" if t.type == "image" else t.content)
        for t in inline.children
        if t.type != "text"
    )
