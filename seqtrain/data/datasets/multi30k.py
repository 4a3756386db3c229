"""Multi30k: translated image captions."""

from collections.abc import Iterable
from itertools import permutations

from seqtrain.data.datasets.origins import fetch_public
from seqtrain.data.lines import read_lines

TERMS = "Elliott et al. 2016; for non-commercial research and education"
RAW_PAIRS = tuple("-".join(pair) for pair in permutations(("en", "de", "fr"), 2))
_SPLITS = {"train": "train", "valid": "val", "test": "test_2016_flickr"}


def _read(pattern: str, pair: str) -> dict[str, Iterable[tuple[str, str]]]:
    def lines(split: str, language: str) -> Iterable[str]:
        return read_lines(fetch_public("multi30k/data/task1/" + pattern.format(split, language)))

    source, target = pair.split("-")
    return {  # not strict, since some files end in a blank line
        split: zip(lines(name, source), lines(name, target), strict=False)
        for split, name in _SPLITS.items()
    }


def read_raw(pair: str) -> dict[str, Iterable[tuple[str, str]]]:
    return _read("raw/{}.{}.gz", pair)


def read_tokenized(pair: str) -> dict[str, Iterable[tuple[str, str]]]:
    return _read("tok/{}.lc.norm.tok.{}", pair)
