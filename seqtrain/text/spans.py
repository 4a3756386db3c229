"""Find the spans of a text that have to come out unchanged, and say which orders they may have."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import regex

from seqtrain.data.scripts import UNSPACED
from seqtrain.data.transforms.lexicon import WORD, Span
from seqtrain.data.transforms.markers import MARKERS

_IN_URL = rf"""[^\s<>"()\u2018-\u201f«»\u3000-\u303f\uff00-\uffef{UNSPACED}]"""
_REST_OF_URL = rf"(?:{_IN_URL}|\({_IN_URL}*+\))+(?<![.,;:!?'\]])"
_CONVERSION = r"[-+#0']{0,5}(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh|ll|[hlLqjzt])?[diouxXeEfFgGaAcspmr@]"
_TAG = regex.compile(r"<(/?)([A-Za-z0-9][\w:.-]*+)(?:\s[^<>]*+|/)?>")
_PATTERNS = {
    "url": rf"(?i)(?<![a-z])(?:[a-z]{{2,9}}://|www\.|mailto:){_REST_OF_URL}",
    "domain": r"(?i)(?<![\w.-])(?:[a-z0-9-]++\.)+(?:com|org|net|edu|gov|info|io|eu|de|uk|fr)\b"
    rf"(?:/{_REST_OF_URL})?",
    "e-mail": r"(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)+",
    # In `50%ige`, there is none.
    "printf": rf"%%|(?:(?<!\d)|(?!%\p{{L}}{{2}}))%(?:\d+\$|\([\w.]+\))?{_CONVERSION}|%\d+|%<\w+>",
    "variable or escape": r"\$[A-Za-z_]\w*|\\[nrt]|&(?:\w{2,10}|#\w{1,8});",
    "tag": _TAG.pattern,
    "emoji": r"(?=[\p{Extended_Pictographic}\p{Regional_Indicator}]|[#*0-9]\ufe0f?\u20e3)\X",
    # Letters with digits, unless it is a number with an ending such as `1990s` or `20-year`.
    "code": r"(?<![\w-])(?=[\w-]*\d)(?!\d{1,4}-?\p{L}+\b(?!-))"
    r"[A-Za-z0-9][A-Za-z0-9_-]{4,}[A-Za-z0-9](?![\w-])",
    "long number": r"(?<!\d)(?:\d(?:[.,:/-]?\d){6,}|\d{5,}|\d{2,4}(?: \d{2,4}){3,})",
    "marker": f"[{MARKERS}]",
}
_BUILT_IN = [regex.compile(pattern) for pattern in _PATTERNS.values()]
_ICU = regex.compile(r"\{\s*\w+\s*,\s*(?:plural|select|selectordinal)\s*,")
_BY_ORDER = regex.compile(rf"%%|(%{_CONVERSION}|\{{(?:[!:][^{{}}]*)?\}})")
_VOID_TAGS = ("br", "hr", "img", "input", "wbr")


def find_spans(text: str, own_patterns: Sequence[str] = ()) -> list[Span]:
    patterns = [*_BUILT_IN, *map(regex.compile, own_patterns)]
    found = (match.span() for pattern in patterns for match in pattern.finditer(text))
    return merged([*found, *_braces(text)])


def unknown_spans(text: str, unknown: Collection[str]) -> Iterator[Span]:
    """A word with a letter that the model lacks is most likely a name, so all of it is kept."""
    if unknown:
        for unit in regex.finditer(rf"{WORD.pattern}|\X", text):
            if any(char in unknown for char in unit[0]):
                yield unit.span()


def _braces(text: str) -> Iterator[Span]:
    """Each pair with all that it holds. An ICU message that does not close runs to the end."""
    opened: list[int] = []
    for brace in regex.finditer("[{}]", text):
        if brace[0] == "{":
            opened.append(brace.start())
        elif opened:
            start = opened.pop()
            yield start - (text[start - 1 : start] in ("$", "%", "#")), brace.end()
    yield from ((start, len(text.rstrip())) for start in opened[:100] if _ICU.match(text, start))


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, and with those joined that touch or overlap."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        elif start < end:
            joined.append((start, end))
    return joined


def is_icu_message(item: str) -> bool:
    return bool(_ICU.search(item))


def has_tag(item: str) -> bool:
    return bool(_TAG.search(item))


def _arguments(items: Iterable[str]) -> list[str]:
    """The placeholders that take their values in order, such as `%s` and `{}`."""
    return [found for item in items for found in _BY_ORDER.findall(item) if found]


def is_bound_by_order(item: str) -> bool:
    return has_tag(item) or bool(_arguments([item]))


def may_become(source: Sequence[str], output: Sequence[str]) -> bool:
    """Whether the same items may stand in this other order."""
    if _arguments(source) != _arguments(output):
        return False
    tags_stay = list(filter(has_tag, source)) == list(filter(has_tag, output))
    return tags_stay or (_is_nested(source) and _is_nested(output))


def _is_nested(items: Iterable[str]) -> bool:
    opened: list[str] = []
    for tag in (tag for item in items for tag in _TAG.finditer(item)):
        if tag[0].endswith("/>") or tag[2].lower() in _VOID_TAGS:
            continue
        if not tag[1]:
            opened.append(tag[2])
        elif not opened or opened.pop() != tag[2]:
            return False
    return not opened
