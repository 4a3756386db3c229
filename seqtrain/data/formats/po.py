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
from seqtrain.data.formats.bilingual import Pair
from seqtrain.data.formats.source import Source
from seqtrain.errors import UserError

_STRING = r'"((?:[^"\\\n]|\\.)*+)"'
_STRINGS = re.compile(rf"(?m)^([ \t]*+(?:msg[\w\[\]]++)?[ \t]*+)((?:{_STRING}[ \t]*+)++)")
_ESCAPES = re.compile(r"((?:\\[0-7]{1,3}|\\x[0-9a-fA-F]{2}|\\a)+)|\\.")


def read(source: Source) -> Iterator[Row]:
    catalog = parse(source)
    source.note("gettext PO", source.encoding)
    header = catalog.metadata
    codes = {"source": header.get("X-Source-Language", "en"), "target": header.get("Language", "")}
    singular = singular_form(header.get("Plural-Forms", ""))
    most_forms = None if len(source.fields) > 1 else 2  # alone, the original's plural comes once
    for entry in catalog:
        line = max(1, entry.linenum)
        if entry.obsolete:
            yield source.skipped(line, "obsolete units", entry.msgctxt)
            continue
        for original, translation in _texts(entry, singular)[:most_forms]:
            texts = {"source": original, "target": translation}
            yield Pair(line, entry.msgctxt, texts, codes, entry.fuzzy).row(source)


def parse(source: Source) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy.po")  # given a string, polib also ends a line at U+2028
        text = source.whole_text("PO")
        try:
            copy.write_text(_in_polibs_form(text, source.encoding), "utf-8", newline="")
            return polib.pofile(str(copy), encoding="utf-8")
        except (OSError, ValueError, IndexError) as error:
            line = re.search(r"line (\d+)", str(error))
            place = f"{source.path}, line {line[1]}" if line else source.path
            raise UserError(f"{place}: not valid gettext PO. Fix it.") from None


def _in_polibs_form(text: str, encoding: str) -> str:
    """gettext also allows `#comment`, `#,fuzzy`, `"a" "b"` on one line, and numeric escapes."""

    def spelt_out(escapes: re.Match[str]) -> str:
        if not escapes[1]:
            return escapes[0]
        raw = escapes[1].encode().decode("unicode_escape").encode("latin-1")
        return str(polib.escape(raw.decode(encoding.removesuffix("-sig"))))

    def joined(strings: re.Match[str]) -> str:
        content = "".join(re.findall(_STRING, strings[2]))
        return f'{strings[1].strip()} "{_ESCAPES.sub(spelt_out, content)}"'.lstrip()

    text = re.sub(r"(?m)^#([,.:]?+)(?=[^\s~|])", r"#\1 ", text)
    return _STRINGS.sub(joined, text)


def singular_form(plural_forms: str) -> int:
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
