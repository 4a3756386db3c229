"""Find where the sentences of a paragraph begin, in any language."""

from collections.abc import Collection, Iterator

import regex

_WINDOW = 2000  # characters, since the library's time grows with the square of some texts
_CONTEXT = 200
_LINE_START = regex.compile(r"(?<=\S)[^\S\r\n]*+[\r\n]\s*+(?=\S)")
_GAP = regex.compile(r"(?:</[\w:.-]+>)*+\s*+")
_ORDINAL = regex.compile(r"(?<![\w.,])(\d{1,2}|[IVX]+)\.\Z")
_NEEDS_NO_SPACE = regex.compile(r"(?![\x00-\x7f])\p{Sentence_Terminal}\Z")  # such as 。
_LAST_WORD = regex.compile(r"(?<![\w.])(\p{L}[\p{L}\p{M}.]*)\.\Z")


def line_starts(text: str) -> Iterator[int]:
    """Yield the place of each line's first visible character, except for the first line."""
    return (found.end() for found in _LINE_START.finditer(text))


def sentence_starts(
    text: str, language: str | None = None, abbreviations: Collection[str] = ()
) -> list[int]:
    """The same for sentences. In doubt none begins, since a missed end does little harm."""
    starts = set(line_starts(text))
    for end in _ends(text, language):
        gap = _GAP.match(text, end)
        before = text[max(0, end - 30) : end]
        if not gap or gap.end() == len(text):
            continue
        is_apart = gap[0][-1:].isspace() or _NEEDS_NO_SPACE.search(before)
        word = _LAST_WORD.search(before)
        is_abbreviation = _ORDINAL.search(before) or (word and word[1] in abbreviations)
        first = text[gap.end()]
        is_small = first.title() != first  # Georgian's letters are not
        if is_apart and not (is_abbreviation or is_small):
            starts.add(gap.end())
    return sorted(starts)


def _ends(text: str, language: str | None) -> Iterator[int]:
    """The rules for English are the library's general ones. Greek has its own question mark."""
    import sentencex

    language = language or ("el" if regex.search(r"\p{Greek};", text) else "en")
    for start in range(0, len(text), _WINDOW):
        end = max(0, start - _CONTEXT)
        window = text[end : start + _WINDOW + _CONTEXT]
        for sentence in map(str.strip, sentencex.segment(language.partition("-")[0], window)):
            if sentence and (found := text.find(sentence, end, start + _WINDOW)) >= 0:
                end = found + len(sentence)
                if end > start:
                    yield end
