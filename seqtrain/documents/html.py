"""Translate the text of an HTML page. Its markup stays, character for character."""

import codecs
import html
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from html.parser import HTMLParser
from itertools import accumulate, groupby, pairwise

from seqtrain.documents.units import Job, Mark, Unit, paired, spelt, spliced
from seqtrain.errors import UserError

_INLINE = (
    "a", "abbr", "b", "bdi", "bdo", "big", "br", "cite", "code", "data", "del", "dfn", "em", "font",
    "i", "img", "ins", "kbd", "mark", "q", "s", "samp", "small", "span", "strong", "sub", "sup",
    "time", "tt", "u", "var", "wbr",
)  # fmt: skip
_VOID = (
    "area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track",
    "wbr",
)  # fmt: skip
KEPT = (
    "script", "style", "code", "pre", "kbd", "samp", "var", "tt", "svg", "math", "textarea",
    "template",
)  # fmt: skip
_SIBLINGS = (("li",), ("dt", "dd"), ("td", "th"), ("tr",), ("option",))
_ATTRIBUTE = re.compile(r"""\s([\w:-]+)\s*=\s*("[^"]*"|'[^']*'|[^\s>]+)""")
_SHOWN = ("alt", "title", "placeholder", "aria-label")
_SHOWN_IN = {
    "content": r"""<meta\s[^>]*=\s*["']?(description|og:title|og:description)\b""",
    "value": r"""<input\s[^>]*type\s*=\s*["']?(submit|button|reset)\b""",
}
_CHARSET = re.compile(r"""(<meta\s[^<>]*charset\s*=\s*["']?)([\w-]+)""", re.IGNORECASE)
_TEMPLATE = re.compile(r"(\{\{[^{}]*+\}\}|\{%[^{}]*?%\}|<\?.{0,9999}?\?>|<%[^%]*+%>)", re.DOTALL)
_SPACES = re.compile(r"[ \t\r\n\f]+")


@dataclass
class _Event:
    start: int
    tag: str | None  # None for text, and blank for a comment or the like
    is_end: bool
    is_kept: bool  # whether it is in, or is, an element that is not translated
    is_inline: bool
    end: int = 0


class _Scanner(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.events: list[_Event] = []
        self._lines = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        self._open: list[tuple[str, bool]] = []  # each element, and whether it is kept
        self._depths = Counter[str]()
        self.feed(_TEMPLATE.sub(lambda code: re.sub(".", "x", code[0]), text))
        self.close()
        starts = [*(event.start for event in self.events), len(text)]
        for event, (_, end) in zip(self.events, pairwise(starts), strict=True):
            event.end = end

    def _add(self, tag: str | None, is_end: bool = False, is_kept: bool = False) -> None:
        line, column = self.getpos()
        is_kept |= bool(self._open) and self._open[-1][1]
        is_inline = tag is None or tag in _INLINE
        self.events.append(_Event(self._lines[line - 1] + column, tag, is_end, is_kept, is_inline))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        while self._open and _ends_before(self._open[-1][0], tag):
            self._close()
        self.handle_startendtag(tag, attrs)
        if tag not in _VOID:
            self._open.append((tag, self.events[-1].is_kept))
            self._depths[tag] += 1

    def _close(self) -> None:
        self._depths[self._open.pop()[0]] -= 1

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: (value or "").lower() for name, value in attrs}
        is_marked = (
            given.get("translate") == "no" or "notranslate" in given.get("class", "").split()
        )
        self._add(tag, is_kept=tag in KEPT or is_marked)

    def handle_endtag(self, tag: str) -> None:
        while self._depths[tag] and self._open[-1][0] != tag:
            self._close()
        self._add(tag, is_end=True)
        if self._depths[tag]:
            self._close()

    def handle_data(self, data: str) -> None:
        self._add(None)

    def handle_comment(self, data: str) -> None:
        self._add("")

    def handle_decl(self, decl: str) -> None:
        self._add("")

    def handle_pi(self, data: str) -> None:
        self._add("")

    def unknown_decl(self, data: str) -> None:
        self._add("")


def _ends_before(opened: str, tag: str) -> bool:
    """Whether an element without its end tag ends where this one starts."""
    if opened == "p":
        return tag not in (*_INLINE, "input", "button", "label", "select", "svg", "script")
    return any(opened in kind and tag in kind for kind in _SIBLINGS)


def _events(page: str, job: Job) -> list[_Event]:
    try:
        return _Scanner(page).events
    except AssertionError as error:  # which is how the parser refuses a broken declaration
        raise UserError(f"{job.source.path}: not valid HTML ({error}). Fix it.") from None


def kept_spans(page: str, job: Job) -> list[range]:
    return [range(event.start, event.end) for event in _events(page, job) if event.is_kept]


def translate(job: Job) -> bytes:
    source = job.source
    is_open = source.format.encoding == "utf-8" and not source.format.force_encoding
    if is_open and (declared := _CHARSET.search(source.start)):
        with suppress(LookupError):
            format = replace(source.format, encoding=codecs.lookup(declared[2]).name)
            job = replace(job, source=replace(source, format=format))
    page = _CHARSET.sub(r"\1utf-8", job.text("HTML"))
    return translate_fragment(page, job).encode()


def translate_fragment(page: str, job: Job) -> str:
    page = _with_attributes(page, job)
    groups = groupby(_events(page, job), lambda event: event.is_inline)
    runs = [list(run) for is_inline, run in groups if is_inline]
    runs = [run for run in runs if any(_is_text(event, page) for event in run)]
    units = [paired(_parts(run, page)) for run in runs]
    edits = []
    for run, unit, result in zip(runs, units, job.translate_prose(units), strict=True):
        start, end = run[0].start, run[-1].end
        text = page[start:end] if result.text == spelt(unit) else _written(result.parts, unit)
        if page[end : end + len("</title")].lower() == "</title":  # which would show a comment
            job.log_note(spelt(unit), result)
        else:
            text += comment(job.note_on(result))
        edits.append((start, end, text))
    return spliced(page, edits)


def comment(note: str) -> str:
    return f"<!-- {note} -->" if note else ""


def _is_text(event: _Event, page: str) -> bool:
    return event.tag is None and not event.is_kept and bool(page[event.start : event.end].strip())


def _written(parts: Unit, original: Unit) -> str:
    """A protected span is text too, so all is escaped but the page's own markup."""
    markup = {part for part in original if isinstance(part, Mark)}
    return "".join(
        spelt([part]) if part in markup else html.escape(spelt([part]), quote=False)
        for part in parts
    )


def _parts(run: list[_Event], page: str) -> Iterator[str | Mark | tuple[str, str, bool]]:
    for is_kept, group in groupby(run, lambda event: event.is_kept):
        events = list(group)
        if is_kept:
            yield Mark(page[events[0].start : events[-1].end])
            continue
        for event in events:
            raw = page[event.start : event.end]
            if event.tag is None:
                yield from _text(raw, event is run[0], event is run[-1])
            else:
                yield Mark(raw) if event.tag in _VOID else (raw, event.tag, event.is_end)


def _text(raw: str, is_first: bool, is_last: bool) -> Iterator[str | Mark]:
    """Line breaks inside a sentence are only spaces. The indentation around it stays."""
    start = len(raw) - len(raw.lstrip()) if is_first else 0
    end = max(start, len(raw.rstrip())) if is_last else len(raw)
    yield raw[:start]
    for number, piece in enumerate(_TEMPLATE.split(raw[start:end])):
        yield Mark(piece, is_ordered=True) if number % 2 else html.unescape(_SPACES.sub(" ", piece))
    yield raw[end:]


def _is_shown(attribute: str, tag: str) -> bool:
    only_in = _SHOWN_IN.get(attribute)
    return attribute in _SHOWN or bool(only_in and re.match(only_in, tag, re.IGNORECASE))


def _with_attributes(page: str, job: Job) -> str:
    """Translate those that a reader sees, and name the page's new language."""
    edits = []
    shown = []
    for event in _events(page, job):
        if not event.tag or event.is_end or event.is_kept:
            continue
        for found in _ATTRIBUTE.finditer(page, event.start, event.end):
            value = found[2][1:-1] if found[2][0] in "\"'" else found[2]
            is_shown = _is_shown(found[1].lower(), page[event.start : event.end])
            if is_shown and not _TEMPLATE.search(value):
                shown.append((found.span(2), html.unescape(value)))
            elif (event.tag, found[1].lower()) == ("html", "lang") and job.languages[1]:
                edits.append((*found.span(2), f'"{job.languages[1]}"'))
    for (span, value), result in zip(shown, job.translate([[v] for _, v in shown]), strict=True):
        job.log_note(value, result)
        if result.text != value:
            edits.append((*span, f'"{html.escape(result.text)}"'))
    return spliced(page, sorted(edits))
