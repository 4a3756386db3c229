"""Make up new words for inflection, so that a model learns to copy any stem."""

from difflib import SequenceMatcher

from numpy.random import Generator

from seqtrain.data.transforms.transform import Draw, Pair, PairTransform

_KEPT = 3  # characters at the stem's end, which often decide the ending
_SHORTEST = 2
_UNKNOWN = "\uffff"  # in no vocabulary
_WITH_UNKNOWN = 0.1


class NewStem(PairTransform):
    def change(self, source: str, target: str, random: Generator, draw: Draw) -> Pair:
        """Replace the start of what both sides share by the start of another word."""
        shared = SequenceMatcher(None, source, target, autojunk=False).find_longest_match()
        if shared.size < _SHORTEST:
            return source, target
        dropped = int(random.integers(max(0, shared.size - _KEPT) + 1))
        other = draw()[0].partition(" ")[0]
        start = other[: random.integers(len(other) + 1)]
        if random.random() < _WITH_UNKNOWN:
            place = random.integers(len(start) + 1)
            start = start[:place] + _UNKNOWN + start[place:]
        return (
            source[: shared.a] + start + source[shared.a + dropped :],
            target[: shared.b] + start + target[shared.b + dropped :],
        )
