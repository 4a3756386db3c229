"""Read WMT's test sets: SGML with one side a file, and XML with the source and its references."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.sax.saxutils import unescape

from seqtrain.data.files import Row
from seqtrain.data.formats.markup import read_units
from seqtrain.data.formats.source import Source
from seqtrain.errors import UserError

Segments = list[tuple[int, str]]  # each with its line

# The SGML is not well formed: & and < stand unescaped in its text.
_SGML_TAG = re.compile(r"<(srcset|refset|tstset|doc|seg)(\s[^<>]*)?>|</seg\s*>", re.I)
_SGML_ATTRIBUTE = re.compile(r"""\b(docid|sysid|refid)\s*=\s*["']?([^"'\s]*)""", re.I)
_ENTITIES = {"&quot;": '"', "&apos;": "'"}


@dataclass
class _TestSet:
    source: Segments = field(default_factory=list)
    references: list[Segments] = field(default_factory=list)


def read(source: Source) -> Iterator[Row]:
    found = _parse(source)
    needs_target = any(name.startswith("target") for name in source.fields)
    if needs_target and not (found.source and found.references):
        raise UserError(
            f"{source.path} holds one side of a WMT test set. Give it as .source or .target, "
            "beside the file with the other side."
        )
    sides = [_side(source, found, name) for name in source.fields]
    _note(source, found)
    for segments in zip(*sides, strict=True):
        yield Row(source.path, segments[0][0], [text for _, text in segments])


def read_side(source: Source, field: str) -> Segments:
    found = _parse(source)
    if " " not in field:
        _note(source, found)
    return _side(source, found, field)


def count_references(source: Source) -> int:
    return max(1, len(_parse(source).references))


def _note(source: Source, found: _TestSet) -> None:
    several = len(found.references) > 1
    references = [f"{len(found.references)} references (training takes the first)"]
    source.note("a WMT test set", source.encoding, *(references if several else []))


def _side(source: Source, found: _TestSet, field: str) -> Segments:
    """`target 2` is the second reference. A file with one side serves as either."""
    name, _, number = field.partition(" ")
    if name != "target" or not found.references:
        return found.source or found.references[0]
    return found.references[(int(number or 1) - 1) % len(found.references)]


def _parse(source: Source) -> _TestSet:
    is_xml = re.search(r"<dataset[\s>]", source.start)
    found = _parse_xml(source) if is_xml else _parse_sgml(source)
    if not (found.source or found.references):
        raise UserError(f"{source.path} holds no segments. Check the file.")
    return found


def _parse_xml(source: Source) -> _TestSet:
    """A document's references are counted in order, and those that it lacks are blank."""
    rows: list[tuple[int, list[str]]] = []
    for unit in read_units(source, ("doc",)):
        if "testsuite" in unit.element.attrib:
            continue  # it has no references, and is no part of the official score
        sides = [*unit.element.findall("src")[:1], *unit.element.findall("ref")]
        texts = [
            {s.get("id", str(n)): "".join(s.itertext()) for n, s in enumerate(side.iter("seg"))}
            for side in sides
        ]
        if texts:
            rows += [(unit.line, [side.get(id, "") for side in texts]) for id in texts[0]]
    most = max((len(texts) for _, texts in rows), default=1)
    columns = [
        [(line, texts[n] if n < len(texts) else "") for line, texts in rows] for n in range(most)
    ]
    return _TestSet(columns[0], columns[1:])


def _parse_sgml(source: Source) -> _TestSet:
    """A document that comes again, or under another `refset`, is a further reference."""
    text = source.whole_text("WMT's SGML")
    documents: dict[tuple[bool, str], list[Segments]] = {}
    segments: Segments = []
    is_source = False
    line = 1
    position = 0
    opened = None
    for tag in _SGML_TAG.finditer(text):
        line += text.count("\n", position, tag.start())
        position = tag.start()
        name = (tag[1] or "/seg").lower()
        if (name == "/seg") != (opened is not None):
            raise source.error(line, "<seg> and </seg> do not pair up. Fix the file.")
        if opened is not None:
            content = " ".join(part.strip("\r") for part in text[opened:position].split("\n"))
            segments.append((line, unescape(content.strip(), _ENTITIES)))
            opened = None
        elif name == "seg":
            opened = tag.end()
        elif name == "doc":
            ids = {key.lower(): value for key, value in _SGML_ATTRIBUTE.findall(tag[2] or "")}
            segments = []
            documents.setdefault((is_source, ids.get("docid", str(line))), []).append(segments)
        else:
            is_source = name == "srcset"
            segments = []
            documents[is_source, f"outside {position}"] = [segments]
    if opened is not None:
        raise source.error(line, "a <seg> does not end, so the file is cut short. Copy it again.")
    sources = [s for (of_source, _), found in documents.items() if of_source for s in found]
    targets = [found for (of_source, _), found in documents.items() if not of_source and found[0]]
    return _TestSet(
        [segment for found in sources for segment in found], _references(source, targets)
    )


def _references(source: Source, documents: list[list[Segments]]) -> list[Segments]:
    references: list[Segments] = [[] for _ in range(max(map(len, documents), default=0))]
    for versions in documents:
        first = versions[0]
        for number, reference in enumerate(references):
            version = versions[number] if number < len(versions) else [(n, "") for n, _ in first]
            if len(version) != len(first):
                raise source.error(
                    first[0][0], "this document's references differ in length. Fix the file."
                )
            reference += version
    return references
