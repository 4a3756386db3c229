"""The mark before a menu's underlined letter, as in `_File`. It is no part of the word."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import regex

MARKS = "_&"
_FEWEST = 3  # messages that show a catalogue to use a mark
_LONGEST = 80
_SHORT_LABEL = 4  # words


def _whole(word: str) -> str:
    return rf"(?<!\w){regex.escape(word)}(?!\w)"


def without_marks(output: str, marks: str) -> str:
    """A model that has been trained on menus writes them unasked. `R&D` has none."""
    for sign in map(regex.escape, marks):
        output = regex.sub(rf" ?\({sign}\w\)|(?!(?<=\p{{Lu}}).\p{{Lu}}){sign}(?=\w)", "", output)
    return output


@dataclass(frozen=True)
class Accelerator:
    """It stood in `word` at `place`, and that word had occurred `earlier` times before."""

    mark: str
    word: str
    place: int
    earlier: int

    @property
    def letter(self) -> str:
        return self.word[self.place]

    def put_into(self, texts: Sequence[str]) -> list[str]:
        """`texts` are what lies between a translation's placeholders.

        It goes on the same letter, best in the same word, or else on the first.
        """
        letter = regex.escape(self.letter)
        in_same_word = rf"(?<=(?={_whole(self.word)}).{{{self.place}}}){letter}"
        any_letter = r"[\p{Latin}\p{Cyrillic}\p{Greek}]"
        choices = (in_same_word, self.earlier), (f"(?i){letter}", 0), (any_letter, 0)
        for pattern, skipped in choices:
            found = [
                (n, m.start()) for n, t in enumerate(texts) for m in regex.finditer(pattern, t)
            ]
            if found:
                number, place = found[: skipped + 1][-1]
                marked = texts[number][:place] + self.mark + texts[number][place:]
                return [*texts[:number], marked, *texts[number + 1 :]]
        in_brackets = f"({self.mark}{self.letter.upper()})"  # as in Chinese and Japanese menus
        return [*texts[:-1], texts[-1] + in_brackets]


@dataclass(frozen=True)
class Accelerators:
    """`words` are known ones in capitals, which tell `clo_se` from `user_id`."""

    marks: str
    words: Container[str]

    @classmethod
    def of(cls, messages: Sequence[str], declared: str | None = None) -> "Accelerators":
        """Those of a catalogue. `declared` is the mark that its header names, if any."""
        words = {word.upper() for text in messages for word in regex.findall(r"\w+", text)}
        counts = {
            mark: sum(bool(cls(mark, words).taken_out(message)[1]) for message in messages)
            for mark in MARKS
        }
        commonest = max(counts, key=counts.__getitem__)
        is_common = counts[commonest] >= max(_FEWEST, len(messages) / 100)
        return cls(declared or (commonest if is_common else ""), words)

    def taken_out(self, text: str) -> tuple[str, Accelerator | None]:
        for mark in self.marks:
            if found := self._find(text, mark):
                plain = text[: found.end(1)] + text[found.start(2) :]
                word = "".join(found.groups())
                earlier = len(regex.findall(_whole(word), text[: found.start()]))
                return plain, Accelerator(mark, word, len(found[1]), earlier)
        return text, None

    def _find(self, text: str, mark: str) -> regex.Match[str] | None:
        """A doubled mark and `&amp;` have none."""
        if len(text) > _LONGEST or text.replace(2 * mark, "").count(mark) != 1:
            return None
        sign = regex.escape(mark)
        pattern = rf"(?<![\w%${{&/])(\p{{L}}*+){sign}([\p{{L}}\d])([\p{{L}}\d]*+)(?![\w;])"
        if not (found := regex.search(pattern, text)):
            return None
        word = "".join(found.groups())
        is_label = word.istitle() and len(text.split()) <= _SHORT_LABEL
        return found if not found[1] or is_label or word.upper() in self.words else None
