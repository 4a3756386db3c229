"""Fill the empty entries of a gettext catalogue, and mark them as fuzzy."""

import gettext
import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

from babel import UnknownLocaleError
from babel.messages.plurals import get_plural

from seqtrain.data.formats.po import parse
from seqtrain.data.languages import same_written_language
from seqtrain.documents.translator import combined
from seqtrain.documents.units import Job, Mark, Translation, Unit, spelt
from seqtrain.errors import UserError
from seqtrain.text.accelerators import Accelerator, Accelerators

_TRIED_NUMBERS = 200
# What only an entry's flags show to be a placeholder. Elsewhere, `%1` and `% d` may be percentages.
_ARGUMENTS = {
    **dict.fromkeys(("qt-format", "qt-plural-format", "kde-format"), r"%L?\d+"),
    **dict.fromkeys(
        ("c-format", "python-format", "perl-format", "php-format", "ruby-format"),
        r"%%|%[-+#0]* [-+#0 ]*[\d.]*[hlzjt]*[a-zA-Z]",
    ),
}


def translate(job: Job) -> bytes:
    catalog = parse(job.source)
    _set_language(catalog.metadata, job)
    entries = [e for e in catalog if not (e.obsolete or e.msgstr or any(e.msgstr_plural.values()))]
    for entry in catalog:  # a person has begun it, so a person has to finish it
        if any(entry.msgstr_plural.values()) and not all(entry.msgstr_plural.values()):
            job.count_as_left(Translation(()))
    singulars = (
        _singular_forms(catalog.metadata, job) if any(e.msgid_plural for e in entries) else []
    )
    declared = catalog.metadata.get("X-Accelerator-Marker")
    accelerators = Accelerators.of([entry.msgid for entry in catalog], declared)
    originals = list(dict.fromkeys(text for e in entries for text in (e.msgid, e.msgid_plural)))
    plain = [accelerators.taken_out(original) for original in originals]
    flags: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        for text in (entry.msgid, entry.msgid_plural):
            flags[text].update(entry.flags)
    units = [
        _with_arguments(text, flags[original])
        for original, (text, _) in zip(originals, plain, strict=True)
    ]
    results = dict(zip(originals, job.translate(units), strict=True))
    texts = {
        original: _with_accelerator(result.parts, accelerator) if accelerator else result.text
        for (original, result), (_, accelerator) in zip(results.items(), plain, strict=True)
    }
    for entry in entries:
        if entry.msgid_plural:
            forms = (
                entry.msgid if is_singular else entry.msgid_plural for is_singular in singulars
            )
            entry.msgstr_plural = dict(enumerate(map(texts.__getitem__, forms)))
        else:
            entry.msgstr = texts[entry.msgid]
        entry.fuzzy = True
        if note := combined([results[entry.msgid], results[entry.msgid_plural]]).note:
            entry.tcomment = f"{entry.tcomment}\n{note}".lstrip("\n")
    catalog.metadata["Content-Type"] = "text/plain; charset=UTF-8"
    return str(catalog).encode()


def _with_arguments(text: str, flags: set[str]) -> Unit:
    patterns = [pattern for flag, pattern in _ARGUMENTS.items() if flag in flags]
    parts = re.split(f"({'|'.join(patterns)})", text) if patterns else [text]
    return [Mark(p, is_ordered=" " in p) if n % 2 else p for n, p in enumerate(parts)]


def _with_accelerator(parts: Unit, accelerator: Accelerator) -> str:
    """It never goes into a placeholder."""
    parts = [*parts, ""]
    texts = iter(accelerator.put_into([part for part in parts if isinstance(part, str)]))
    return spelt([next(texts) if isinstance(part, str) else part for part in parts])


def _set_language(header: dict[str, str], job: Job) -> None:
    language = job.languages[1]
    if not same_written_language(header.get("Language"), language):
        raise UserError(
            f"{job.source.path} is a catalogue for {header['Language']}, and the model writes "
            f"{language}. Choose another model, or the template."
        )
    if language and not header.get("Language"):
        header["Language"] = language.replace("-", "_")


def _singular_forms(header: dict[str, Any], job: Job) -> list[bool]:
    """For each plural form, whether it serves the number 1 alone. Only then may it lack a `%d`."""
    if "INTEGER" in header.get("Plural-Forms", "INTEGER"):
        with suppress(ValueError, UnknownLocaleError, KeyError):
            header["Plural-Forms"] = get_plural(header["Language"]).plural_forms
    try:
        settings = dict(
            part.strip().partition("=")[::2] for part in header["Plural-Forms"].split(";")
        )
        form_of = gettext.c2py(settings["plural"])
        numbers = range(_TRIED_NUMBERS)
        served = [
            {n for n in numbers if form_of(n) == form} for form in range(int(settings["nplurals"]))
        ]
    except (KeyError, ValueError, ArithmeticError):
        raise UserError(
            f"{job.source.path} has plurals, and no valid Plural-Forms. Give it that header or a "
            "Language, or train the model with data.target_language."
        ) from None
    return [own in ({1}, {0, 1}) for own in served]
