"""Find where the sentences of a paragraph begin, in any language."""

from collections.abc import Iterator

import regex

# The library's rules for English are its general ones. They take an ordinal such as `3.` and the
# abbreviations of other languages for the end of a sentence. A missed end does little harm.
_ORDINAL = regex.compile(r"(?<![\w.,])(\d{1,2}|[IVX]+)\.\Z")
_GOES_ON = regex.compile(r"\p{Ll}")


def sentence_starts(text: str) -> Iterator[int]:
    """Yield the place of each sentence's first character, except for the first sentence."""
    import sentencex

    end = 0
    for sentence in filter(None, map(str.strip, sentencex.segment("en", text))):
        start = text.find(sentence, end)
        if start < 0:
            continue
        is_doubtful = _ORDINAL.search(text[max(0, end - 8) : end]) or _GOES_ON.match(sentence)
        if end and (not is_doubtful or "\n" in text[end:start]):
            yield start
        end = start + len(sentence)
