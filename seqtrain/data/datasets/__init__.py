"""Public data sets, converted into line-aligned files."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from seqtrain.data.datasets import (
    an4,
    cmu_dog,
    inflections,
    multi30k,
    pronunciations,
    sorbian,
    stsb,
)
from seqtrain.data.datasets.rows import write_rows
from seqtrain.data.languages import Languages, standard_code
from seqtrain.errors import UserError, suggestion
from seqtrain.progress import Progress
from seqtrain.store.cache import cached

Converter = Callable[[str, Path], None]  # writes a language's files into a folder


@dataclass(frozen=True)
class Dataset:
    convert: Converter
    terms: str
    languages: tuple[str, ...] = ("en",)  # the first is the default


def _pairs(read: Callable[[str], Mapping[str, Iterable[tuple[str, str]]]]) -> Converter:
    return lambda language, folder: write_rows(folder, read(language))


DATASETS = {
    "multi30k": Dataset(_pairs(multi30k.read_raw), multi30k.TERMS, multi30k.RAW_PAIRS),
    "multi30k_tokenized": Dataset(
        _pairs(multi30k.read_tokenized), multi30k.TERMS, ("en-de", "de-en")
    ),
    "sorbian": Dataset(_pairs(sorbian.read), sorbian.TERMS, sorbian.PAIRS),
    "cmudict": Dataset(_pairs(pronunciations.read_cmudict), pronunciations.CMU_TERMS),
    "cmudict_current": Dataset(_pairs(pronunciations.read_current), pronunciations.CMU_TERMS),
    "sigmorphon2020": Dataset(
        _pairs(pronunciations.read_sigmorphon),
        pronunciations.SIGMORPHON_TERMS,
        pronunciations.LANGUAGES,
    ),
    "sigmorphon2022": Dataset(inflections.convert, inflections.TERMS, inflections.LANGUAGES),
    "stsb": Dataset(stsb.convert, stsb.TERMS),
    "an4": Dataset(an4.convert, an4.TERMS),
    "cmu_dog": Dataset(cmu_dog.convert, cmu_dog.TERMS),
}


def prepare_dataset(name: str, language: str | None) -> Path:
    """Return a folder in the cache with a `<split>.<field>` for each split and field."""
    if name not in DATASETS:
        raise UserError(f"unknown data.dataset {name}. {suggestion(name, DATASETS)}")
    dataset = DATASETS[name]
    language = language or dataset.languages[0]
    if language not in dataset.languages:
        raise UserError(f"data.language={language}: {name} has {', '.join(dataset.languages)}.")

    def convert(folder: Path) -> None:
        with Progress(f"converting {name}"):
            dataset.convert(language, folder)

    return cached("datasets", [name, language], convert)


def languages_of_dataset(name: str, language: str | None) -> Languages:
    """Only sets of translations have two, as in `en-de`."""
    source, _, target = (language or DATASETS[name].languages[0]).partition("-")
    return (standard_code(source), standard_code(target)) if target else (None, None)
