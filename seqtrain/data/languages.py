"""Language codes in BCP 47, and the languages that names of files and columns give away."""

import functools
from contextlib import suppress
from pathlib import Path

from babel import Locale
from babel.core import get_global, parse_locale

Languages = tuple[str | None, str | None]  # of the source and of the target

_WRAPPERS = (".gz", ".bz2", ".xz", ".zst", ".txt", ".sgm")
_NAMED_IN = ("es", "fr", "de", "en")
_GETTEXTS_SCRIPTS = {"latin": "Latn", "cyrillic": "Cyrl"}


@functools.lru_cache(4096)
def standard_code(code: str) -> str | None:
    """`pt_br` becomes `pt-BR`, and `deu` becomes `de`. What is no code becomes None."""
    name, _, modifier = code.strip().replace("_", "-").partition("@")
    with suppress(ValueError):
        language, region, script, variant, *_ = parse_locale(name, sep="-")
        language = get_global("language_aliases").get(language, language).partition("_")[0]
        script = script or _GETTEXTS_SCRIPTS.get(modifier.lower())
        if len(language) in (2, 3):
            return "-".join(filter(None, [language, script, region, variant and variant.lower()]))
    return None


@functools.lru_cache(4096)
def _in_full(code: str) -> tuple[str | None, ...]:
    """With its likeliest script and region, so that `de` is `de-DE` and `zh` is not `zh-TW`."""
    if not (standard := standard_code(code)):
        return (code.casefold(),)
    language, region, script, variant, *_ = parse_locale(standard, sep="-")
    likely = get_global("likely_subtags")
    names = (f"{language}_{script}", f"{language}_{region}", language)
    usual = parse_locale(next((likely[name] for name in names if name in likely), language))
    return language, script or usual[2], region or usual[1], variant


def same_language(first: str, second: str) -> bool:
    return _in_full(first) == _in_full(second)


def same_written_language(first: str | None, second: str | None) -> bool:
    """Regions do not count here, and an unknown language goes with any."""
    return not (first and second) or _in_full(first)[:2] == _in_full(second)[:2]


def agree(first: Languages, second: Languages) -> bool:
    return all(map(same_written_language, first, second))


def described(languages: Languages) -> str:
    return " to ".join(language or "any language" for language in languages)


@functools.lru_cache(4096)
def _codes_by_name() -> dict[str, str]:
    names = (Locale(language).languages for language in _NAMED_IN)
    return {name.casefold(): code for known in names for code, name in known.items()}


def named_language(name: str) -> str | None:
    """The language of a word such as `de`, `pt_BR` or `German`. `src` and `tgt` name none."""
    code = standard_code(_codes_by_name().get(name.strip().casefold(), name))
    if name.casefold() == "src":  # which is also a code of Sardinian
        return None
    return code if code and code.partition("-")[0] in Locale("en").languages else None


def language_of_file(path: Path) -> str | None:
    """As in `train.de` and `train.de.gz`."""
    name = path.name
    while name.lower().endswith(_WRAPPERS):
        name = name.rpartition(".")[0]
    return named_language(name.rpartition(".")[2])
