"""Make a clean example look like the text that users paste into a translator."""

import regex
from numpy.random import Generator

from seqtrain.data.casing import Casing
from seqtrain.data.transforms.lexicon import WORD
from seqtrain.data.transforms.transform import Draw, Pair, PairTransform

_FINAL_STOP = regex.compile(r"(?r)\s?[.。।!！]\Z")
_TYPO_SHARE = 0.15  # of the words of an example that has any
_SHORTEST_FOR_TYPO = 3


class Upper(PairTransform):
    def change(self, source: str, target: str, random: Generator, draw: Draw) -> Pair:
        return Casing.of_text(source).upper(source), Casing.of_text(target).upper(target)


class Lower(PairTransform):
    def change(self, source: str, target: str, random: Generator, draw: Draw) -> Pair:
        """The target keeps its case, so the model learns to restore it."""
        return Casing.of_text(source).lower(source), target


class Title(PairTransform):
    def change(self, source: str, target: str, random: Generator, draw: Draw) -> Pair:
        return " ".join(word[:1].upper() + word[1:] for word in source.split(" ")), target


class DropFinalStop(PairTransform):
    def change(self, source: str, target: str, random: Generator, draw: Draw) -> Pair:
        if _FINAL_STOP.search(source):
            return _FINAL_STOP.sub("", source) or source, _FINAL_STOP.sub("", target) or target
        return source, target


class Join(PairTransform):
    def change(self, source: str, target: str, random: Generator, draw: Draw) -> Pair:
        next_source, next_target = draw()
        return f"{source} {next_source}", f"{target} {next_target}"


class Typos(PairTransform):
    def change(self, source: str, target: str, random: Generator, draw: Draw) -> Pair:
        """Drop, double, swap or replace a letter. New ones come from the source, in any script."""
        letters = [char for char in source.lower() if char.isalpha()]

        def mistyped(match: regex.Match[str]) -> str:
            word = match[0]
            if (
                len(word) < _SHORTEST_FOR_TYPO
                or not word.isalpha()
                or random.random() >= _TYPO_SHARE
            ):
                return word
            place = int(random.integers(len(word)))
            pair = word[place : place + 2]
            other = letters[random.integers(len(letters))]
            mistakes = pair[1:], pair[0] + pair, pair[::-1], other + pair[1:], other + pair
            return word[:place] + mistakes[random.integers(len(mistakes))] + word[place + 2 :]

        return WORD.sub(mistyped, source), target
