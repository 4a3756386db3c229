"""Choose the sides of a translation unit by their language codes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from seqtrain.data.files import Row
from seqtrain.data.formats.source import Source
from seqtrain.data.strings import MAX_LINE
from seqtrain.errors import UserError

_OF_A_PAIR = ("source", "target")


def normal_code(code: str) -> str:
    return code.strip().casefold().replace("_", "-")


def find_code(source: Source, line: int, wanted: str, codes: Iterable[str]) -> str | None:
    """`en` finds `en-US`, unless there is an `en` too."""
    wanted = normal_code(wanted)
    codes = list(codes)
    if wanted in codes:
        return wanted
    found = [code for code in codes if code.startswith(f"{wanted}-")]
    if len(found) > 1:
        raise source.error(
            line, f"both {found[0]} and {found[1]} are {wanted}. Name one with data.columns.*."
        )
    return found[0] if found else None


def rows_of(source: Source, line: int, texts: list[str]) -> Iterator[Row]:
    """The row of a unit, if it has all the wanted sides."""
    if not all(map(str.strip, texts)):
        source.skip("untranslated units")
    elif max(map(len, texts)) > MAX_LINE:
        problem = f"a text is longer than the limit of {MAX_LINE:,} characters"
        source.bad_row(line, texts[0][:100], problem)
    else:
        yield Row(source.path, line, texts)


@dataclass(frozen=True)
class Pair:
    """A unit of a bilingual file. `texts` and `codes` have the keys `source` and `target`."""

    line: int
    texts: Mapping[str, str]
    codes: Mapping[str, str]
    is_fuzzy: bool = False

    def rows(self, source: Source) -> Iterator[Row]:
        sides = [self._side(source, field) for field in source.fields]
        if self.is_fuzzy and "target" in sides and self.texts["target"].strip():
            source.skip("fuzzy units")
        else:
            yield from rows_of(source, self.line, [self.texts[side] for side in sides])

    def _side(self, source: Source, field: str) -> str:
        name = normal_code(source.column(field))
        name = {"msgid": "source", "msgstr": "target"}.get(name, name)
        if name in _OF_A_PAIR:
            return name
        sides = {normal_code(self.codes[side]): side for side in _OF_A_PAIR}
        if code := find_code(source, self.line, name, sides):
            return sides[code]
        if "" in sides and field in _OF_A_PAIR and field in source.format.columns:
            return sides[""] if len(sides) > 1 else field  # the file does not say
        raise UserError(
            f"{source.path}, line {self.line}: no language {source.column(field)!r}. Set "
            f"data.columns.{field} to one of: {', '.join([*filter(None, sides), *_OF_A_PAIR])}."
        )
