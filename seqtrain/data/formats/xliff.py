"""Read XLIFF 1.2 and 2.0 segment by segment, with the states that Trados and memoQ add."""

from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element

from seqtrain.data.files import Row
from seqtrain.data.formats.bilingual import Pair, numbered
from seqtrain.data.formats.markup import Unit, read_units
from seqtrain.data.formats.source import Source

_CONFIRMED = ("final", "signed-off")
_UNFINISHED = ("new", "needs-", "initial", "rejected")
_SUGGESTED = ("fuzzy-match", "rejected-", "mt-suggestion", "tm-suggestion", "leveraged-mt")
_UNFINISHED_IN_MEMOQ = ("NotStarted", "PartiallyEdited", "Edited", "Rejected")
_SUGGESTED_IN_MEMOQ = ("PreTranslated", "AssembledFromFragments", "MachineTranslated")
_PLACEHOLDERS = ("x", "ph", "bx", "ex", "sc", "ec")
_CODES = (*_PLACEHOLDERS, "bpt", "ept", "it")  # what these hold is markup, not text


def read(source: Source) -> Iterator[Row]:
    source.note("XLIFF", source.encoding)
    pairs_of = _paragraphs if "paragraphs" in source.format.allow else _pairs
    for unit in read_units(source, ("trans-unit", "unit")):
        if (unit.context | unit.element.attrib).get("translate") == "no":
            id = unit.element.get("id")
            yield source.skipped(unit.line, "units that are not to be translated", id)
            continue
        try:
            pairs = list(pairs_of(unit))
        except (ValueError, OverflowError):
            raise source.error(unit.line, "a <cp> names no character. Fix it.") from None
        yield from (pair.row(source) for pair in pairs)


def _pairs(unit: Unit) -> Iterator[Pair]:
    element = unit.element
    data = _original_data(unit)
    in_trados = {entry.get("id"): entry.attrib for entry in element.iterfind("seg-defs/seg")}
    segments = element.findall("segment") or [element]
    for number, segment in enumerate(segments, 1):
        target = segment.find("target")
        states = element.attrib | segment.attrib | ({} if target is None else target.attrib)
        for mid, original, translation in _marked_segments(segment):
            part = mid or (segment.get("id", str(number)) if len(segments) > 1 else None)
            is_translated = _has_text(translation)
            texts = {
                "source": _segment_text(original, data),
                "target": _segment_text(translation, data) if is_translated else "",
            }
            is_fuzzy = _is_unfinished(states) or _is_unfinished_in_trados(in_trados.get(mid, {}))
            id = "/".join(filter(None, [element.get("id"), part]))
            yield Pair(unit.line, id or None, texts, _codes(unit), is_fuzzy)


def _paragraphs(unit: Unit) -> Iterator[Pair]:
    """As runs of format 1 have begun: without marked segments, and without tags of our own."""
    data = _original_data(unit)
    for tag in unit.element.iter():
        if tag.tag in ("g", "pc", "mrk") and not any("Start" in name for name in tag.attrib):
            tag.tag, tag.attrib = "text", {}
        elif tag.tag in ("bx", "ex", "sc", "ec"):
            tag.tag = "text"
    for segment in unit.element.findall("segment") or [unit.element]:
        sides = {name: segment.find(name) for name in ("source", "target")}
        texts = {name: "" if side is None else _text(side, data) for name, side in sides.items()}
        states = [part.get("state", "") for part in (segment, sides["target"]) if part is not None]
        is_fuzzy = any(state.startswith(("new", "needs-", "initial")) for state in states)
        yield Pair(unit.line, unit.element.get("id"), texts, _codes(unit), is_fuzzy)


def _original_data(unit: Unit) -> dict[str, str]:
    return {entry.get("id", ""): _text(entry, {}) for entry in unit.element.iter("data")}


def _codes(unit: Unit) -> dict[str, str]:
    context = unit.context
    return {
        "source": context.get("source-language") or context.get("srcLang", ""),
        "target": context.get("target-language") or context.get("trgLang", ""),
    }


def _marked_segments(unit: Element) -> list[tuple[str | None, Element | None, Element | None]]:
    """XLIFF 1.2 marks segments in `seg-source`, and their translations with the same `mid`."""

    def marks(side: Element | None) -> dict[str | None, Element]:
        found = [] if side is None else side.iter("mrk")
        return {mark.get("mid"): mark for mark in found if mark.get("mtype") == "seg"}

    target = unit.find("target")
    originals, translations = marks(unit.find("seg-source")), marks(target)
    if not originals or (not translations and _has_text(target)):
        return [(None, unit.find("source"), target)]
    return [(mid, original, translations.get(mid)) for mid, original in originals.items()]


def _is_unfinished(states: Mapping[str, str]) -> bool:
    state, status = states.get("state", ""), states.get("status", "")
    if state in _CONFIRMED:
        return False
    return (
        state.startswith(_UNFINISHED)
        or states.get("state-qualifier", "").startswith(_SUGGESTED)
        or (states.get("approved") == "no" and not state)
        or status in _UNFINISHED_IN_MEMOQ
        or (status in _SUGGESTED_IN_MEMOQ and not _is_exact_match(states))
    )


def _is_unfinished_in_trados(states: Mapping[str, str]) -> bool:
    """A segment that nobody has confirmed holds a suggestion, or a copy of its source."""
    if "conf" in states:
        return states["conf"].startswith(("Draft", "Rejected", "Unspecified"))
    return "origin" in states and not _is_exact_match(states)


def _is_exact_match(states: Mapping[str, str]) -> bool:
    return states.get("percent", "") in ("100", "101", "102")


def _is_deleted(element: Element) -> bool:
    """By a tracked change."""
    return element.get("mtype") == "x-sdl-deleted" or element.get("tctype") == "del"


def _has_text(element: Element | None) -> bool:
    if element is None or element.tag in _CODES or _is_deleted(element):
        return False
    own = [element.text, *(child.tail for child in element)]
    return any(text and text.strip() for text in own) or any(map(_has_text, element))


def _segment_text(segment: Element | None, data: Mapping[str, str]) -> str:
    if segment is None:
        return ""
    tags = [tag for tag in segment.iter() if tag.tag in (*_PLACEHOLDERS, "g", "pc")]
    for tag, id in zip(tags, numbered(tag.get("id") for tag in tags), strict=True):
        tag.set("id", id)
    return _text(segment, data)


def _text(element: Element, data: Mapping[str, str]) -> str:
    """Inline tags give way to the markup of the original, or else to `{id}` or `<gid>...</gid>`."""
    get = element.get
    if _is_deleted(element):
        return ""
    if element.tag == "cp":
        return chr(int(get("hex", ""), 16)).encode().decode()  # half of a surrogate pair fails

    def original(end: str) -> str:
        return data.get(get(f"dataRef{end}", "")) or get(f"equiv{end}") or get(f"disp{end}", "")

    text = (element.text or "") + "".join(_text(c, data) + (c.tail or "") for c in element)
    if element.tag in ("g", "pc"):
        start, end = original("Start"), original("End")
        return start + text + end if start or end else f"<g{get('id')}>{text}</g{get('id')}>"
    unknown = f"{{{get('id', '1')}}}" if element.tag in _PLACEHOLDERS else ""
    return text or original("") or get("equiv-text") or unknown
