"""Fill the missing targets of an XLIFF 1.2 or 2.0 file, with a state that asks for review."""

import copy
from collections.abc import Iterator
from typing import Any

from seqtrain.data.formats.markup import read_units
from seqtrain.data.languages import same_written_language
from seqtrain.documents.units import Job, Mark, Unit
from seqtrain.errors import UserError, import_extra

_ENCLOSING = ("g", "pc", "mrk")  # what the others hold is markup
_HALVES = ("bpt", "ept", "bx", "ex", "sc", "ec", "sm", "em")


def translate(job: Job) -> bytes:
    etree = import_extra("lxml.etree", f"translating {job.source.path}", "documents")
    for _ in read_units(job.source, ("trans-unit", "unit")):
        pass  # it names the line of broken XML, and refuses entities
    parser = etree.XMLParser(
        encoding="utf-8", resolve_entities=False, no_network=True, huge_tree=True
    )
    root = etree.fromstring(job.text("XLIFF").lstrip().encode(), parser)
    _set_language(root, job)
    gaps = [gap for unit in root.iter("{*}trans-unit", "{*}segment") for gap in _gaps(unit)]
    results = job.translate([list(_parts(original)) for original, _ in gaps])
    for (_, target), result in zip(gaps, results, strict=True):
        _fill(target, result.parts)
        if result.note:
            _add_note(target, result.note)
    return bytes(etree.tostring(root.getroottree(), encoding="utf-8", xml_declaration=True)) + b"\n"


def _name(element: Any) -> str:
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def _set_language(root: Any, job: Job) -> None:
    is_second = root.get("version", "1").startswith("2")
    attribute = "trgLang" if is_second else "target-language"
    language = job.languages[1]
    for element in [root] if is_second else root.iter("{*}file"):
        if not same_written_language(element.get(attribute), language):
            raise UserError(
                f"{job.source.path} asks for {element.get(attribute)}, and the model writes "
                f"{language}. Choose another model."
            )
        if language and not element.get(attribute):
            element.set(attribute, language)


def _gaps(unit: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each original that lacks a translation, with the element that is to hold it."""
    choices = (element.get("translate") for element in (unit, *unit.iterancestors()))
    source = unit.find("{*}seg-source")
    source = unit.find("{*}source") if source is None else source
    if next(filter(None, choices), "yes") == "no" or source is None or not _has_text(source):
        return
    target = unit.find("{*}target")
    if target is None:
        target = source.makeelement(source.tag.removesuffix(_name(source)) + "target")
        source.addnext(target)
        target.tail = source.tail
        source.tail = unit.text
    is_a_copy = [*target.itertext()] == [*source.itertext()]
    if is_a_copy and target.get("state") in ("new", "needs-translation"):
        _fill(target, ())
    originals = _segments(source)
    if originals and not _has_text(target) and not _segments(target):
        target.text = source.text
        target[:] = map(copy.deepcopy, source)
        for segment in _segments(target).values():
            _fill(segment, ())
    places = _segments(target)
    pairs = [(originals[mid], places[mid]) for mid in originals if mid in places]
    gaps = [pair for pair in pairs or [(source, target)] if not _has_text(pair[1])]
    if gaps and _name(unit) == "segment":
        unit.attrib.update({"state": "initial", "subState": "seqtrain:needs-review"})
    elif gaps:
        target.set("state", "needs-review-translation")
    yield from gaps


def _add_note(target: Any, text: str) -> None:
    """In 1.2 it ends the unit. In 2.0 it is among the notes that stand before all else."""
    unit = next(target.iterancestors("{*}trans-unit", "{*}unit"), target.getparent())
    namespace = unit.tag.removesuffix(_name(unit))
    parent = unit.find("{*}notes") if _name(unit) == "unit" else unit
    if parent is None:
        parent = unit.makeelement(f"{namespace}notes")
        next(unit.iterchildren("{*}originalData", "{*}segment", "{*}ignorable")).addprevious(parent)
    note = unit.makeelement(f"{namespace}note")
    note.text = text
    parent.append(note)


def _segments(side: Any) -> dict[str, Any]:
    return {mark.get("mid"): mark for mark in side.iter("{*}mrk") if mark.get("mtype") == "seg"}


def _is_open(element: Any) -> bool:
    is_protected = element.get("translate") == "no" or element.get("mtype") == "protected"
    return _name(element) in _ENCLOSING and not is_protected


def _has_text(element: Any) -> bool:
    own = [element.text, *(child.tail for child in element)]
    enclosed = (child for child in element if _name(child) in _ENCLOSING)
    return any(text and text.strip() for text in own) or any(map(_has_text, enclosed))


def _parts(element: Any) -> Iterator[str | Mark]:
    yield element.text or ""
    for child in element:
        if _is_open(child):
            yield (start := Mark(opens=True, payload=child))
            yield from _parts(child)
            yield Mark(closes=start)
        else:
            yield Mark(is_ordered=_name(child) in _HALVES, payload=child)
        yield child.tail or ""


def _fill(element: Any, parts: Unit) -> None:
    element.text = None
    del element[:]
    for part in parts:
        if isinstance(part, str) or (not part.closes and part.payload is None):
            text = part if isinstance(part, str) else part.text
            if len(element):
                element[-1].tail = (element[-1].tail or "") + text
            else:
                element.text = (element.text or "") + text
        elif part.closes:
            element = element.getparent()
        else:
            inline = copy.deepcopy(part.payload)
            inline.tail = None
            element.append(inline)
            if part.opens:
                _fill(inline, ())
                element = inline
