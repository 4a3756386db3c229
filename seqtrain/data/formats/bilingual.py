"""Choose the sides of a translation unit by their languages, and keep languages from mixing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from seqtrain.data.files import Row, UnclearColumns
from seqtrain.data.formats.source import Source
from seqtrain.data.languages import described, same_language, standard_code
from seqtrain.data.strings import MAX_LINE
from seqtrain.errors import UserError

UNTRANSLATED, FUZZY, OTHER_LANGUAGES = (
    "untranslated units",
    "fuzzy units",
    "units in other languages",
)
_OF_A_PAIR = ("source", "target")


def normal_code(code: str) -> str:
    return (standard_code(code) or code.strip().replace("_", "-")).casefold()


def find_code(source: Source, line: int, wanted: str, codes: Iterable[str]) -> str | None:
    """`en` finds `en-US`, unless there is an `en` too."""
    wanted = normal_code(wanted)
    codes = list(codes)
    if wanted in codes:
        return wanted
    found = [code for code in codes if code.startswith(f"{wanted}-")]
    if len(found) > 1:
        raise UnclearColumns(
            f"{source.path}, line {line}: both {found[0]} and {found[1]} are {wanted}. Name one "
            "with data.columns.*."
        )
    if found:
        return found[0]
    return next((code for code in codes if same_language(code, wanted)), None)


def unit_row(
    source: Source, line: int, id: str | None, texts: Sequence[str], codes: Sequence[str | None]
) -> Row:
    """`texts` and `codes` have an entry for each field."""
    if not all(map(str.strip, texts)):
        return source.skipped(line, UNTRANSLATED, id)
    if max(map(len, texts)) > MAX_LINE:
        problem = f"a text is longer than the limit of {MAX_LINE:,} characters"
        source.bad_row(line, texts[0][:100], problem)
        return source.skipped(line, "overlong units", id)
    _note_languages(source, line, [standard_code(code or "") for code in codes])
    return Row(source.path, line, texts, id)


def _note_languages(source: Source, line: int, codes: list[str | None]) -> None:
    """A side that `data.columns.*` has chosen may have all that its code finds."""
    seen = source.reading.languages
    languages = codes[0], codes[-1] if codes[1:] else None
    if languages in seen:
        return
    is_free = [
        field not in source.format.columns for field in (source.fields[0], source.fields[-1])
    ]
    for earlier, place in seen.items():
        sides = zip(languages, earlier, is_free, strict=True)
        differs = any(a and b and free and not same_language(a, b) for a, b, free in sides)
        if differs and "languages" not in source.format.allow:
            keys = " and ".join(f"data.columns.{field}" for field in source.fields)
            raise UnclearColumns(
                f"{source.path}, line {line} has {described(languages)}, but {place} has "
                f"{described(earlier)}. Choose languages with {keys}. If no unit has more than "
                "two, data.allow=[languages] keeps them all."
            )
    seen[languages] = f"{source.path}, line {line}"


@dataclass(frozen=True)
class Pair:
    """A unit of a bilingual file. `texts` and `codes` have the keys `source` and `target`."""

    line: int
    id: str | None
    texts: Mapping[str, str]
    codes: Mapping[str, str]
    is_fuzzy: bool = False

    def row(self, source: Source) -> Row:
        found = [self._side(source, field) for field in source.fields]
        sides = list(dict.fromkeys(filter(None, found)))
        if len(sides) < len(found):
            return source.skipped(self.line, OTHER_LANGUAGES, self.id)
        if self.is_fuzzy and "target" in sides and self.texts["target"].strip():
            return source.skipped(self.line, FUZZY, self.id)
        texts = [self.texts[side] for side in sides]
        return unit_row(source, self.line, self.id, texts, [self.codes[side] for side in sides])

    def _side(self, source: Source, field: str) -> str | None:
        name = source.column(field).strip().casefold()
        name = {"msgid": "source", "msgstr": "target"}.get(name, name)
        if name in _OF_A_PAIR:
            return name
        sides = {normal_code(self.codes[side]): side for side in _OF_A_PAIR}
        source.reading.codes |= dict.fromkeys(filter(None, sides))
        if code := find_code(source, self.line, name, filter(None, sides)):
            return sides[code]
        if field not in source.format.columns:
            raise UserError(
                f"{source.path} has only a source and a target. Set data.columns.{field}."
            )
        if "" in sides and field in _OF_A_PAIR:
            return sides[""] if len(sides) > 1 else field  # the file does not say
        return None


def numbered(ids: Iterable[str | None]) -> list[str]:
    """Give each placeholder without an id the lowest number that no other has."""
    ids = list(ids)
    taken = set(ids)
    free = (str(number) for number in range(1, 2 * len(ids) + 1) if str(number) not in taken)
    return [id or next(free) for id in ids]
