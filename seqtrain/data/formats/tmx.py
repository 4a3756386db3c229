"""Read a translation memory in TMX."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from seqtrain.data.files import Row, UnclearColumns
from seqtrain.data.formats.bilingual import find_code, normal_code, numbered, unit_row
from seqtrain.data.formats.markup import read_units
from seqtrain.data.formats.source import Source
from seqtrain.errors import UserError


def read(source: Source) -> Iterator[Row]:
    chosen = None
    seen = dict[str, None]()
    declared = ""
    for unit in read_units(source, ("header", "tu")):
        if unit.element.tag == "header":
            declared = normal_code(unit.element.get("srclang", "")).replace("*all*", "")
            continue
        variants = _variants(unit.element)
        seen |= dict.fromkeys(variants)
        source.reading.codes |= dict.fromkeys(variants)
        wanted = _languages(source, declared, list(seen))
        codes = [find_code(source, unit.line, language, variants) for language in wanted]
        if chosen is None and all(codes):
            chosen = " to ".join(map(str, codes))
            source.note("TMX", source.encoding, chosen)
        texts = [variants[code] if code else [""] for code in codes]
        for number in range(max(map(len, texts))):  # a unit may have several translations
            pair = [side[min(number, len(side) - 1)] for side in texts]
            yield unit_row(source, unit.line, unit.element.get("tuid"), pair, codes)
    if seen and chosen is None:
        raise UserError(
            f"{source.path} has no unit in all the wanted languages. Set data.columns.* to some "
            f"of: {', '.join(seen)}."
        )


def _variants(unit: Element) -> dict[str, list[str]]:
    variants: dict[str, list[str]] = {}
    for variant in unit.findall("tuv"):
        code = normal_code(variant.get("lang", ""))
        variants.setdefault(code, []).extend(map(_text, variant.findall("seg")))
    return {code: texts for code, texts in variants.items() if texts}


def _text(segment: Element) -> str:
    """Inline tags hold the markup of the original. An empty placeholder becomes `{1}`."""
    empty = [tag for tag in segment.iter("ph") if not (tag.text or len(tag))]
    for tag, id in zip(empty, numbered(tag.get("x") for tag in empty), strict=True):
        tag.text = f"{{{id}}}"
    return "".join(segment.itertext())


def _languages(source: Source, declared: str, seen: list[str]) -> list[str]:
    """Without `data.columns.*`, the source is the header's language, and the target the other."""
    named = {field: normal_code(code) for field, code in source.format.columns.items()}
    order = sorted(seen, key=lambda code: code.partition("-")[0] != declared.partition("-")[0])
    languages = list(dict.fromkeys(code.partition("-")[0] for code in order))
    if len(languages) == 1:  # such as en-US and en-GB
        languages = sorted(order, key=lambda code: code != declared)
    free = [
        code
        for code in languages
        if not any(f"{n}-".startswith(f"{code}-") for n in named.values())
    ]
    missing = [field for field in (*source.fields, *source.unused) if field not in named]
    unknown = set(missing) & set(source.fields)
    if declared and free and declared.partition("-")[0] == free[0].partition("-")[0]:
        unknown.discard("source")
    if unknown and len(free) > len(missing):
        keys = " and ".join(f"data.columns.{field}" for field in source.fields)
        raise UnclearColumns(
            f"{source.path} has the languages {', '.join(seen)}. Choose with {keys}."
        )
    named |= dict(zip(missing, free, strict=False))
    return [named.get(field, "none") for field in source.fields]
