"""Find the spans of a text that have to come out unchanged, and say which orders they may have."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import regex

from seqtrain.data.scripts import UNSPACED
from seqtrain.data.transforms.lexicon import WORD, Span
from seqtrain.data.transforms.markers import MARKERS
from seqtrain.text import icu
from seqtrain.text.glossary import Glossary

_ENDS_A_URL = r"""\s<>"()\u2018-\u201f«»\u3000-\u303f\uff00-\uffef"""
_IN_URL = rf"[^{_ENDS_A_URL}{UNSPACED}]"
_REST_OF_URL = rf"(?:{_IN_URL}|\({_IN_URL}*+\))+(?<![.,;:!?'\]])"
_SCHEME = r"(?i:[a-z]{2,9}://|www\.|mailto:)"
_SPACED = rf"[^\W{UNSPACED}]"  # a letter or digit of a script that spaces its words
_CONVERSION = (
    r"[-+#0']{0,5}(?:\d+|\*)?(?:\.(?:\d+|\*))?"
    r"(?:(?:hh|ll|[hlLqjzt])?[diouxXeEfFgGaAcspmr@]|[nqvSTbtwU](?![a-z]))"
)
_TAG = regex.compile(r"<(/?)([A-Za-z0-9][\w:.-]*+)(?:\s[^<>]*+|/)?>")
_FLAG = r"\p{Regional_Indicator}{1,2}"  # `\X` would look back over the whole run of them
_CERTAIN = {
    "url": rf"(?<![A-Za-z]){_SCHEME}{_REST_OF_URL}",
    "url between spaces": rf"(?<!\S){_SCHEME}[^{_ENDS_A_URL}/]++/[^{_ENDS_A_URL}]+"
    r"(?<![.,;:!?'\]])(?=[.,;:!?]?(?!\S))",
    "domain": rf"(?i)(?<![.-]|{_SPACED})(?:[a-z0-9-]++\.)+"
    rf"(?:com|org|net|edu|gov|info|io|eu|de|uk|fr)(?!{_SPACED})(?:/{_REST_OF_URL})?",
    "e-mail": rf"(?<![.+-]|{_SPACED})(?:[.+-]|{_SPACED})++"
    rf"@(?:-|{_SPACED})++(?:\.(?:-|{_SPACED})++)+",
    # In `50%ige`, there is none.
    "printf": rf"%%|(?:(?<!\d)|(?!%\p{{L}}{{2}}))%(?:\d+\$|\([\w.]+\)|\[\d\])?{_CONVERSION}",
    "ruby": rf"%<\w+>(?:{_CONVERSION})?",
    "date or time": r"(?<!\d)%[-_0^:]?[EO]?[A-Za-z](?![a-z]{2})",
    "template": r"<%[^%\n]{1,200}+%>|\[\[[^\[\]\n]{1,200}+\]\]",
    "named": r"%[A-Za-z_][A-Za-z0-9_]{2,}%(?![a-z])|%#@\w+@|\$t\([^()]*\)|\[X\d+X\]",
    "variable or escape": r"\$[A-Za-z_][A-Za-z0-9_]*|\\[nrt]|&(?:\w{2,10}|#\w{1,8});|&&",
    "tag": _TAG.pattern,
    "code in backticks": r"(?<!\w)`[^`'\n]{1,200}+`(?!\w)",
    "emoji": rf"{_FLAG}|(?=\p{{Extended_Pictographic}}|[#*0-9]\ufe0f?\u20e3)\X",
    "marker": f"[{MARKERS}]",
}
# Letters with digits, unless it is a number with an ending such as `1990s` or `20-year`.
_WITH_A_DIGIT = (
    rf"(?=[A-Za-z_-]*\d)(?!\d{{1,4}}-?\p{{L}}+\b(?!-))"
    rf"[A-Za-z0-9][A-Za-z0-9_-]{{4,}}[A-Za-z0-9](?!-|{_SPACED})"
)
_HAS_A_WORD = r"(?:\w++-)*?(?![a-f]++\b)[A-Za-z][a-z]++\b"
# Whether these are copied depends on the language and the field, so the corpus decides.
GUESSED = {
    name: regex.compile(pattern)
    for name, pattern in {
        "numbered argument": r"%\d+",  # or a Turkish percentage
        "code": rf"(?<!-|{_SPACED})(?!{_HAS_A_WORD}){_WITH_A_DIGIT}",
        "word with a number": rf"(?<!-|{_SPACED})(?={_HAS_A_WORD}){_WITH_A_DIGIT}",  # `5-year-old`
        "long number": r"(?<!\d)(?:\d(?:[.,:/-]?\d){6,}|\d{5,}|\d{2,4}(?: \d{2,4}){3,})",
        "file name": rf"(?<![.*-]|{_SPACED})(?:[A-Za-z][A-Za-z0-9_-]++(?:\.[a-z][a-z0-9]{{1,3}})++"
        rf"|\*(?:\.[A-Za-z0-9]++)++)(?!{_SPACED})(?:\?\w+={_REST_OF_URL})?",
        "path": rf"(?<![/<>.%}}]|{_SPACED})(?:(?:~|\.\.?|/[a-z][a-z0-9_.-]++)(?:/[A-Za-z0-9_.-]+)+"
        r"(?:/|(?<!\.))|[A-Z]:\\[A-Za-z0-9_.\\-]+(?<!\.))",
        "dotted name": r"(?<![\w.])[A-Z][A-Za-z]{2,}+(?:\.[A-Z][A-Za-z]{2,}+)++(?!\w)",
        "named argument": r"(?<!\S):[a-z][a-z_]+",
        "option": r"(?<![\w-])--[a-z][a-z0-9-]+",
        # Not the dash before a line of dialogue, as in `-I think so`.
        "short option": r"(?<![^\s\[('\"])-(?:[a-z](?![\w-]|['\u2019]\w)|[A-Z](?=, --|\]))",
        "constant": rf"(?<!{_SPACED})[A-Z]{{2,}}+(?:_[A-Z0-9]++)++(?!{_SPACED})",
    }.items()
}
_USUALLY_TRANSLATED = ("word with a number",)
_CERTAIN_PATTERNS = [regex.compile(pattern) for pattern in _CERTAIN.values()]
_GLUE = regex.compile(r"[.,:;/@=_-]")
_BY_ORDER = regex.compile(rf"%%|%\w{{3,}}%(?![a-z])|(%{_CONVERSION}|\{{(?:[!:][^{{}}]*)?\}})")
_VOID_TAGS = ("br", "hr", "img", "input", "wbr")


@dataclass(frozen=True)
class Protection:
    """`copies` is what the corpus has shown of the guessed kinds. `patterns` are the user's."""

    patterns: Sequence[str] = ()
    copies: Mapping[str, bool] = field(default_factory=dict)
    glossary: Glossary | None = None

    def spans(self, text: str) -> list[Span]:
        """Two that one sign joins, as in `%d.%d`, are one."""
        own = _matches(map(regex.compile, self.patterns), text)
        glued: list[Span] = []
        for start, end in merged([*certain_spans(text), *own, *self._guessed(text)]):
            if glued and _GLUE.fullmatch(text, glued[-1][1], start):
                start = glued.pop()[0]
            glued.append((start, end))
        return glued

    def _guessed(self, text: str) -> list[Span]:
        """A term of the glossary wins over a guess."""
        kinds = (k for k in GUESSED if self.copies.get(k, k not in _USUALLY_TRANSLATED))
        found = list(_matches(map(GUESSED.__getitem__, kinds), text))
        terms = self.glossary.find(text) if self.glossary and found else ()
        in_terms = {place for span, _ in terms for place in range(*span)}
        return [span for span in found if not in_terms.issuperset(range(*span))]


def _matches(patterns: Iterable[regex.Pattern[str]], text: str) -> Iterator[Span]:
    return (match.span() for pattern in patterns for match in pattern.finditer(text))


def certain_spans(text: str) -> list[Span]:
    return merged([*_matches(_CERTAIN_PATTERNS, text), *_braces(text)])


def unknown_spans(text: str, unknown: Collection[str]) -> Iterator[Span]:
    """A word with a letter that the model lacks is most likely a name, so all of it is kept."""
    if unknown:
        for unit in regex.finditer(rf"{WORD.pattern}|{_FLAG}|\X", text):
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
    unclosed = (start for start in opened[:100] if icu.START.match(text, start))
    yield from ((start, len(text.rstrip())) for start in unclosed)


def masked(text: str, found: Iterable[Span], stand_ins: Iterable[str]) -> str:
    parts = []
    done = 0
    for (start, end), stand_in in zip(found, stand_ins, strict=False):
        parts += [text[done:start], stand_in]
        done = end
    return "".join([*parts, text[done:]])


def blanked(text: str, found: Sequence[Span]) -> str:
    """No pattern matches in these spans any more, and all else keeps its place."""
    return masked(text, found, ("\0" * (end - start) for start, end in found))


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, and with those joined that touch or overlap."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        elif start < end:
            joined.append((start, end))
    return joined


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
