"""Upper Sorbian and German: sentences from news and other prose."""

import tarfile
from collections.abc import Iterable

from seqtrain.data.datasets.origins import fetch_public
from seqtrain.data.lines import read_lines

TERMS = "the WMT 2020 task on very low resources; no terms are stated"
PAIRS = ("hsb-de", "de-hsb")


def _lines(split: str, language: str) -> Iterable[str]:
    if split == "train":
        return read_lines(fetch_public(f"sorbian/train.hsb-de.{language}.gz"))
    with tarfile.open(fetch_public("sorbian/devtest.tar.gz")) as archive:
        member = archive.extractfile(f"{split}.hsb-de.{language}")
        assert member is not None
        return member.read().decode().removesuffix("\n").split("\n")


def read(pair: str) -> dict[str, Iterable[tuple[str, str]]]:
    source, target = pair.split("-")
    return {
        split: zip(_lines(name, source), _lines(name, target), strict=True)
        for split, name in {"train": "train", "valid": "devel", "test": "devel_test"}.items()
    }
