"""Public data sets, converted into line-aligned files."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from seqtrain.data.cache import cached
from seqtrain.data.datasets import multi30k, pronunciations
from seqtrain.errors import UserError, suggestion


@dataclass(frozen=True)
class Dataset:
    read: Callable[[str], Mapping[str, Iterable[tuple[str, str]]]]  # a language's pairs, by split
    languages: tuple[str, ...]  # the first is the default
    terms: str


DATASETS = {
    "multi30k": Dataset(multi30k.read_raw, multi30k.RAW_PAIRS, multi30k.TERMS),
    "multi30k_tokenized": Dataset(multi30k.read_tokenized, ("en-de", "de-en"), multi30k.TERMS),
    "cmudict": Dataset(pronunciations.read_cmudict, ("en",), pronunciations.CMU_TERMS),
    "cmudict_current": Dataset(pronunciations.read_current, ("en",), pronunciations.CMU_TERMS),
    "sigmorphon2020": Dataset(
        pronunciations.read_sigmorphon, pronunciations.LANGUAGES, pronunciations.SIGMORPHON_TERMS
    ),
}


def prepare_dataset(name: str, language: str | None) -> Path:
    """Return a folder in the cache with `<split>.source` and `<split>.target`."""
    if name not in DATASETS:
        raise UserError(f"unknown data.dataset {name}. {suggestion(name, DATASETS)}")
    dataset = DATASETS[name]
    language = language or dataset.languages[0]
    if language not in dataset.languages:
        raise UserError(f"data.language={language}: {name} has {', '.join(dataset.languages)}.")

    def convert(folder: Path) -> None:
        for split, pairs in dataset.read(language).items():
            for field, texts in zip(("source", "target"), zip(*pairs, strict=True), strict=True):
                (folder / f"{split}.{field}").write_text("\n".join(texts) + "\n", encoding="utf-8")

    return cached("datasets", [name, language], convert)
