"""Read XLIFF 1.2 and 2.0."""

from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element

from seqtrain.data.files import Row
from seqtrain.data.formats.languages import Pair
from seqtrain.data.formats.markup import Unit, read_units
from seqtrain.data.formats.source import Source

_UNFINISHED = ("new", "needs-", "initial")


def read(source: Source) -> Iterator[Row]:
    source.note("XLIFF", source.encoding)
    for unit in read_units(source, ("trans-unit", "unit")):
        if (unit.context | unit.element.attrib).get("translate") == "no":
            source.skip("units that are not to be translated")
            continue
        for segment in unit.element.findall("segment") or [unit.element]:
            try:
                pair = _pair(unit, segment)
            except (ValueError, OverflowError):
                raise source.error(unit.line, "a <cp> names no character. Fix it.") from None
            yield from pair.rows(source)


def _pair(unit: Unit, segment: Element) -> Pair:
    context = unit.context
    target = segment.find("target")
    data = {entry.get("id", ""): _text(entry, {}) for entry in unit.element.iter("data")}
    sides = {side: segment.find(side) for side in ("source", "target")}
    states = [segment.get("state", ""), "" if target is None else target.get("state", "")]
    return Pair(
        unit.line,
        texts={side: "" if found is None else _text(found, data) for side, found in sides.items()},
        codes={
            "source": context.get("source-language") or context.get("srcLang", ""),
            "target": context.get("target-language") or context.get("trgLang", ""),
        },
        is_fuzzy=any(state.startswith(_UNFINISHED) for state in states),
    )


def _text(element: Element, data: Mapping[str, str]) -> str:
    """Inline tags give way to the markup of the original. An unknown placeholder becomes `{id}`."""
    get = element.get
    if element.tag == "cp":
        return chr(int(get("hex", ""), 16)).encode().decode()  # half of a surrogate pair fails

    def original(end: str) -> str:
        return data.get(get(f"dataRef{end}", "")) or get(f"equiv{end}") or get(f"disp{end}", "")

    inner = "".join(_text(child, data) + (child.tail or "") for child in element)
    text = original("Start") + (element.text or "") + inner + original("End")
    unknown = f"{{{get('id', '1')}}}" if element.tag in ("x", "ph") else ""
    return text or original("") or get("equiv-text") or unknown
