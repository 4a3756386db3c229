"""Pronouncing dictionaries: CMUdict, and the SIGMORPHON 2020 shared task."""

import importlib.util
import re
from collections.abc import Iterable
from pathlib import Path

from seqtrain.data.datasets.origins import fetch_public
from seqtrain.data.lines import read_lines
from seqtrain.data.texts import text_hash
from seqtrain.errors import install_hint

CMU_TERMS = "Carnegie Mellon University; BSD-style licence"
SIGMORPHON_TERMS = "Gorman et al. 2020, from Wiktionary; no terms are stated"
LANGUAGES = (
    "fre", "ady", "arm", "bul", "dut", "geo", "gre", "hin", "hun", "ice", "jpn", "kor", "lit",
    "rum", "vie",
)  # fmt: skip
_VALIDATION_WORDS = 2000

Pairs = list[tuple[str, str]]


def _entries(path: Path, separator: str) -> Pairs:
    parts = (line.partition(separator) for line in read_lines(path) if line.strip())
    return [(word, sounds.strip()) for word, _, sounds in parts]


def _hold_out_words(pairs: Pairs) -> dict[str, Pairs]:
    """Hold out by word, so that no pronunciation of a validation word is trained on."""
    held = set(sorted({word for word, _ in pairs}, key=text_hash)[:_VALIDATION_WORDS])
    return {
        "train": [pair for pair in pairs if pair[0] not in held],
        "valid": [pair for pair in pairs if pair[0] in held],
    }


def read_cmudict(_: str) -> dict[str, Pairs]:
    """The usual split of version 0.7b, in lower case."""
    train, test = (
        [
            (word.lower(), sounds)
            for word, sounds in _entries(fetch_public(f"cmudict-0.7b/cmudict-0.7b.{split}"), " ")
        ]
        for split in ("train", "test")
    )
    return {**_hold_out_words(train), "test": test}


def read_current(_: str) -> dict[str, Pairs]:
    """The data file of the `cmudict` package. Its code is under the GPL and is not imported."""
    package = importlib.util.find_spec("cmudict")
    if package is None or package.origin is None:
        raise install_hint("the CMU dictionary", "demo")
    entries = _entries(Path(package.origin).with_name("data") / "cmudict.dict", " ")
    # A line is like "word(2) W ER1 D # remark". Stress marks go, and so do the copies that leaves.
    pairs = ((re.sub(r"\(\d+\)$", "", w), re.sub(r"\d| *#.*", "", s)) for w, s in entries)
    return _hold_out_words(list(dict.fromkeys(pairs)))


def read_sigmorphon(language: str) -> dict[str, Iterable[tuple[str, str]]]:
    return {
        split: _entries(
            fetch_public(f"sigmorphon2020/task1/data/{name}/{language}_{name}.tsv"), "\t"
        )
        for split, name in {"train": "train", "valid": "dev", "test": "test"}.items()
    }
