"""SIGMORPHON 2022: a lemma and its features, and the inflected form."""

from pathlib import Path

from seqtrain.data.datasets.origins import fetch_public
from seqtrain.data.datasets.rows import write_rows
from seqtrain.data.lines import read_lines

TERMS = "Kodner et al. 2022, from UniMorph; no terms are stated"
LANGUAGES = (
    "hun", "ang", "ara", "asm", "evn", "got", "heb", "kat", "khk", "kor", "krl", "lud", "non",
    "pol", "poma", "slk", "tur", "vep",
)  # fmt: skip
_ENDINGS = {"train": "_large.train", "valid": ".dev", "test": ".gold"}


def convert(language: str, folder: Path) -> None:
    splits = {}
    for split, ending in _ENDINGS.items():
        path = fetch_public(f"sigmorphon2022/part1/development_languages/{language}{ending}")
        splits[split] = [line.split("\t") for line in read_lines(path) if line.strip()]
    write_rows(folder, splits, ("source", "target", "features"))
