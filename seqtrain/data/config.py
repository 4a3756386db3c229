"""The `data.*` keys."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from seqtrain.data.fields.field_type import RESERVED
from seqtrain.data.files import Format
from seqtrain.errors import UserError, suggestion
from seqtrain.keys import Idle, Section, key

if TYPE_CHECKING:
    from seqtrain.config.schema import Config

Paths = str | list[str] | None


@dataclass
class Split:
    source: Paths = key(None, "Line-aligned source file, list of files or glob.", path=True)
    target: Paths = key(None, "The target files that go with them.", path=True)
    files: dict[str, Paths] = key(dict, "The files of further `data.sources`.", path=True)
    path: Paths = key(None, "Or tables in any format, or a Kaldi or LJSpeech folder.", path=True)
    limit: int | None = key(None, "Use only the first N examples.", least=1)
    tag: str | None = key(None, "A token to put before each source, such as its target language.")

    @property
    def given(self) -> bool:
        named = self.source, self.target, self.path, *self.files.values()
        return any(files is not None for files in named)


@dataclass
class TrainingCorpus(Split):
    weight: float | None = key(None, "This corpus's relative share of the examples.", above=0)


@dataclass
class DataConfig(Section):
    dataset: str | None = key(None, "A public data set, used unless training files are given.")
    language: str | None = key(None, "Which part of the public set, such as `en-fr` or `hun`.")
    train: Split = key(Split, "Training data.")
    valid: Split = key(Split, "Validation data. Without any, 5% (at most 1,000) is held out.")
    test: Split = key(Split, "Test data, scored once with the best model.")
    corpora: dict[str, TrainingCorpus] = key(dict, "Named training corpora, in place of `train`.")
    temperature: float = key(1.0, "Draw from corpora by their size to the power 1/T.", above=0)
    valid_sets: dict[str, Split] = key(dict, "Further named validation sets.")
    sources: list[str] = key(
        lambda: ["source"], "The source fields, in order. One that is called `audio` holds paths."
    )
    lists: list[str] = key(list, "The source fields that hold a list of texts, as JSON.")
    features: list[str] = key(list, "Those that hold features such as `V;PST;3`, each one token.")
    block_size: int | None = key(
        None, "Train a language model on plain text, in blocks of N tokens.", least=2
    )
    speeds: list[float] = key(lambda: [0.9, 1.1], "Audio is also trained on at these speeds.")
    columns: dict[str, str] = key(
        dict, "A field's column: a name, a number from 1, or a language code."
    )
    max_length: dict[str, int] = key(
        dict, "A field's most tokens in training (256), or frames (3,000).", least=1
    )
    too_long: Literal["drop", "truncate"] = key("drop", "What training does with longer examples.")
    encoding: str = key("utf-8", "The encoding of files that are neither UTF-8 nor UTF-16.")
    force_encoding: bool = key(
        False, "Read every file in `encoding`, even one that is valid UTF-8."
    )
    normalize: bool = key(True, "Trim each text and bring it into Unicode NFC.")
    delimiter: str | None = key(None, "The separator of tables: any string, or `tab`.")
    sheet: str | None = key(None, "The sheet of workbooks: a name, or a number from 1.")
    audio_dir: str | None = key(None, "Where relative audio paths start.", path=True)
    header: bool | None = key(None, "Whether tables have a header. By default it is detected.")
    quoting: bool | None = key(None, "Whether tables quote cells. By default it is detected.")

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

    def ignores_dataset(self, config: "Config") -> bool:
        """Whether the user's own files leave no use for the public set."""
        has_valid = self.valid.given or bool(self.valid_sets)
        return self.has_own_training_files and (has_valid or config.task.can_hold_out)

    def format(self) -> Format:
        return Format(
            columns=self.columns,
            encoding=self.encoding,
            normalize=self.normalize,
            delimiter="\t" if self.delimiter in ("tab", "\\t") else self.delimiter,
            header=self.header,
            quoting=self.quoting,
            lists=tuple(self.lists),
            force_encoding=self.force_encoding,
            sheet=self.sheet,
        )

    def check(self, config: "Config") -> None:
        self._check_splits()
        self._check_weights()
        self._check_reading()
        self._check_fields(config)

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

    def _check_reading(self) -> None:
        for name, column in self.columns.items():
            if column.isdecimal() and not int(column):
                raise UserError(f"data.columns.{name}=0: columns count from 1.")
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

    def _check_fields(self, config: "Config") -> None:
        sources = self.sources
        usable = {name for name in sources if re.fullmatch(r"\w+", name) and name not in RESERVED}
        if not sources or len(usable) < len(sources):
            raise UserError(
                f"data.sources=[{','.join(sources)}]: give different names of letters, digits and "
                f"_, and none of {', '.join(RESERVED)}."
            )
        known = config.field_types
        named = {f"data.columns.{name}": name for name in self.columns}
        named |= {f"data.max_length.{name}": name for name in self.max_length}
        for prefix, split in self.splits.items():
            named |= {f"{prefix}.files.{name}": name for name in split.files}
        for place, name in named.items():
            if name not in known:
                raise UserError(
                    f"unknown field in {place}. {suggestion(name, known)} data.sources adds fields."
                )
        if set(self.lists) - set(sources):
            raise UserError("data.lists may name only text fields of data.sources.")
        if set(self.features) - (set(sources[1:]) - set(self.lists)):
            raise UserError(
                "data.features may name only text fields of data.sources but the first."
            )
        for name, field in known.items():
            field.check(name, config)

    def idle_keys(self, config: "Config") -> Iterator[Idle]:
        if not any(field.is_path for field in config.field_types.values()):
            yield ("data.speeds", "data.audio_dir"), "without audio"
        if self.block_size:
            yield ("data.too_long", "model.separator"), "with data.block_size"
        if not any(split.path for split in self.splits.values()):
            table_keys = "data.columns.", "data.delimiter", "data.header", "data.quoting"
            yield (*table_keys, "data.sheet"), "unless a table is given, as in data.train.path"
        own_files = self.has_own_training_files and config.task.can_hold_out
        if own_files or not self.dataset:
            yield ("data.language",), "without a public data set"
            if not self.test.given:
                yield ("data.test.limit", "data.test.tag"), "without test files"
        if own_files and self.dataset:
            yield ("data.dataset",), "beside your own training files"
