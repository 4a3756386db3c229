"""Read a gettext PO file."""

import gettext
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import polib

from seqtrain.data.files import Row
from seqtrain.data.formats.languages import Pair
from seqtrain.data.formats.source import Source
from seqtrain.errors import UserError


def read(source: Source) -> Iterator[Row]:
    catalog = _parse(source)
    source.note("gettext PO", source.encoding)
    header = catalog.metadata
    codes = {"source": header.get("X-Source-Language", "en"), "target": header.get("Language", "")}
    singular = _singular_form(header.get("Plural-Forms", ""))
    for entry in catalog:
        if entry.obsolete:
            source.skip("obsolete units")
            continue
        for original, translation in _texts(entry, singular):
            texts = {"source": original, "target": translation}
            yield from Pair(entry.linenum, texts, codes, entry.fuzzy).rows(source)


def _parse(source: Source) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy.po")  # given a string, polib also ends a line at U+2028
        copy.write_text(source.whole_text("PO"), "utf-8", newline="")
        try:
            return polib.pofile(str(copy), encoding="utf-8")
        except (OSError, ValueError, IndexError) as error:
            line = re.search(r"line (\d+)", str(error))
            place = f"{source.path}, line {line[1]}" if line else source.path
            raise UserError(f"{place}: not valid gettext PO. Fix it.") from None


def _singular_form(plural_forms: str) -> int:
    """Which form goes with the number 1. In Arabic, the first one goes with 0."""
    with suppress(ValueError, ArithmeticError):
        return int(gettext.c2py(plural_forms.partition("plural=")[2].partition(";")[0])(1))
    return 0


def _texts(entry: Any, singular: int) -> list[tuple[str, str]]:
    """The original's plural goes with each form but the singular, or else with the only one."""
    if not entry.msgid_plural:
        return [(entry.msgid, entry.msgstr)]
    forms = dict(entry.msgstr_plural)
    one = forms.pop(singular, "")
    plurals = dict.fromkeys(forms.values()) or [one]
    return [(entry.msgid, one), *((entry.msgid_plural, form) for form in plurals)]
