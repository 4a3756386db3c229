"""The `data.*` keys."""

import codecs
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from seqtrain.data.fields.field_type import RESERVED
from seqtrain.data.files import Format
from seqtrain.data.languages import Languages, standard_code
from seqtrain.errors import UserError, suggestion
from seqtrain.keys import Idle, Section, optional, rules

Paths = str | list[str] | None
Columns = dict[str, str | list[str]]
LANGUAGE_KEYS = ("data.source_language", "data.target_language")
_SYNTHETIC = re.compile(r"(?i)(bt|back|back.?translat[a-z]+|synth|synthetic|pseudo)([_-]?\d+)?")


def says_synthetic(name: str | None) -> bool:
    return bool(_SYNTHETIC.fullmatch(name or ""))


@dataclass(kw_only=True)
class Split(Section):
    """A set of files. conf/data/files.yaml explains its keys, which are all unset at first."""

    source: Paths = optional(path=True)
    target: Paths = optional(path=True)
    files: dict[str, Paths] = field(default_factory=dict, metadata={"path": True})
    path: Paths = optional(path=True)
    limit: int | None = optional(least=1)
    tag: str | None = None
    columns: Columns = field(default_factory=dict)

    @property
    def given(self) -> bool:
        named = self.source, self.target, self.path, *self.files.values()
        return any(files is not None for files in named)


@dataclass
class TrainingCorpus(Split):
    weight: float | None = optional(above=0)
    synthetic: bool | None = None


@dataclass(kw_only=True)
class DataConfig(Section):
    dataset: str | None
    language: str | None
    source_language: str | None
    target_language: str | None
    train: Split
    valid: Split
    test: Split
    monolingual: Paths = rules(path=True)
    corpora: dict[str, TrainingCorpus]
    temperature: float = rules(above=0)
    valid_sets: dict[str, Split]
    sources: list[str]
    lists: list[str]
    features: list[str]
    block_size: int | None = rules(least=2)
    speeds: list[float]
    columns: Columns
    max_length: dict[str, int] = rules(least=1)
    too_long: Literal["drop", "truncate"]
    encoding: str
    force_encoding: bool
    normalize: bool
    delimiter: str | None
    sheet: str | None
    audio_dir: str | None = rules(path=True)
    header: bool | list[str] | None
    quoting: bool | None
    allow: list[Literal["slips", "languages", "sheets", "paragraphs"]]

    @property
    def splits(self) -> dict[str, Split]:
        """Every set of files that the config can name, by its key."""
        return {
            "data.train": self.train,
            **{f"data.corpora.{name}": corpus for name, corpus in self.corpora.items()},
            "data.valid": self.valid,
            **{f"data.valid_sets.{name}": split for name, split in self.valid_sets.items()},
            "data.test": self.test,
        }

    @property
    def training_tags(self) -> list[str | None]:
        return [corpus.tag for corpus in self.corpora.values() or [self.train]]

    @property
    def has_own_training_files(self) -> bool:
        return self.train.given or bool(self.corpora)

    @property
    def languages(self) -> Languages:
        """None stands for one that is unknown, or is yet to be found."""
        source, target = (
            standard_code(code or "") for code in (self.source_language, self.target_language)
        )
        return source, target

    def is_synthetic(self, name: str) -> bool:
        """Whether a model has written one side of a corpus, as in back-translation."""
        corpus = self.corpora[name]
        if corpus.synthetic is None:
            return says_synthetic(name) or says_synthetic(corpus.tag)
        return corpus.synthetic

    @property
    def has_tags(self) -> bool:
        return any(split.tag for split in self.splits.values())

    def of_split(self, split: Split) -> "DataConfig":
        return replace(self, columns=self.columns | split.columns)

    def format(self) -> Format:
        columns: dict[str, str] = {}
        for name, given in self.columns.items():
            first, *others = [given] if isinstance(given, str) else given
            columns |= {name: first} | {f"{name} {n}": other for n, other in enumerate(others, 2)}
        return Format(
            columns=columns,
            encoding=self.encoding,
            normalize=self.normalize,
            delimiter="\t" if self.delimiter in ("tab", "\\t") else self.delimiter,
            header=tuple(self.header) if isinstance(self.header, list) else self.header,
            quoting=self.quoting,
            lists=tuple(self.lists),
            force_encoding=self.force_encoding,
            sheet=self.sheet,
            allow=tuple(self.allow),
        )

    def check(self) -> None:
        self._check_splits()
        self._check_weights()
        self._check_reading()
        self._check_sources()
        for side in ("source", "target"):
            code = getattr(self, f"{side}_language")
            if code not in (None, "auto") and not standard_code(code):
                raise UserError(f"data.{side}_language={code}: give a code such as de or pt-BR.")

    def _check_splits(self) -> None:
        for name, split in self.splits.items():
            if split.path and (split.source or split.target or split.files):
                raise UserError(
                    f"{name}.path and {name}.source are two ways to give the same data. Keep one."
                )
            if name.count(".") > 1 and not split.given:
                raise UserError(
                    f"{name} has no files. Set {name}.source and {name}.target, or {name}.path."
                )
        for name in [*self.corpora, *self.valid_sets]:
            if not re.fullmatch(r"[\w-]+", name):
                raise UserError(f"data: {name!r} is not a name. Use letters, digits, - and _.")
        if self.corpora and (self.train.given or self.train.limit or self.train.tag):
            raise UserError(
                "data.corpora takes the place of data.train. Make that one of the corpora too."
            )

    def _check_weights(self) -> None:
        missing = [name for name, corpus in self.corpora.items() if not corpus.weight]
        weighted = len(missing) < len(self.corpora)
        if weighted and missing:
            raise UserError(
                f"data.corpora.{missing[0]}.weight is missing. Give all corpora a weight, or none."
            )
        if self.temperature != 1 and (weighted or len(self.corpora) < 2):
            raise UserError("data.temperature needs several data.corpora, and none with a weight.")
        if any(not 0.5 <= speed <= 2 for speed in self.speeds):
            raise UserError("data.speeds must lie from 0.5 to 2.")

    @property
    def _all_columns(self) -> dict[str, tuple[str, str | list[str]]]:
        """Each field with its column, by the key that names it."""
        owners = {"data": self.columns} | {key: s.columns for key, s in self.splits.items()}
        return {
            f"{key}.columns.{name}": (name, given)
            for key, columns in owners.items()
            for name, given in columns.items()
        }

    def _check_reading(self) -> None:
        for place, (name, given) in self._all_columns.items():
            if isinstance(given, list) and not (given and name == "target"):
                raise UserError(f"{place}: only the target can be a list of columns.")
            listed = given if isinstance(given, list) else [given]
            if any(column.isdecimal() and not int(column) for column in listed):
                raise UserError(f"{place}=0: columns count from 1.")
        delimiter = self.format().delimiter
        if delimiter is not None and delimiter.strip("\r\n") in ("", '"'):
            raise UserError(f"data.delimiter={delimiter!r} cannot separate cells. Give another.")
        if delimiter and len(delimiter) > 1 and self.quoting:
            raise UserError("data.quoting=true needs a data.delimiter of one character.")
        try:
            codecs.lookup(self.encoding)
            "a".encode(self.encoding)
        except LookupError:
            raise UserError(
                f"data.encoding={self.encoding} is unknown. Try cp1252 or utf-16."
            ) from None

    def _check_sources(self) -> None:
        sources = self.sources
        usable = {name for name in sources if re.fullmatch(r"\w+", name) and name not in RESERVED}
        if not sources or len(usable) < len(sources):
            raise UserError(
                f"data.sources=[{','.join(sources)}]: give different names of letters, digits and "
                f"_, and none of {', '.join(RESERVED)}."
            )
        if set(self.lists) - set(sources):
            raise UserError("data.lists may name only text fields of data.sources.")
        if set(self.features) - (set(sources[1:]) - set(self.lists)):
            raise UserError(
                "data.features may name only text fields of data.sources but the first."
            )

    def check_field_names(self, known: Collection[str]) -> None:
        named = {place: name for place, (name, _) in self._all_columns.items()}
        named |= {f"data.max_length.{name}": name for name in self.max_length}
        for prefix, split in self.splits.items():
            named |= {f"{prefix}.files.{name}": name for name in split.files}
        for place, name in named.items():
            if name not in known:
                raise UserError(
                    f"unknown field in {place}. {suggestion(name, known)} data.sources adds fields."
                )

    def idle_keys(self) -> Iterator[Idle]:
        for key in (key for key, split in self.splits.items() if not split.path):
            yield (f"{key}.columns.",), f"without {key}.path"
        if not any(split.path for split in self.splits.values()):
            table_keys = "data.columns.", "data.delimiter", "data.header", "data.quoting"
            yield (*table_keys, "data.sheet"), "unless a table is given, as in data.train.path"
