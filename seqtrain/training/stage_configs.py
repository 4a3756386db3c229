"""The config of each later stage, which is that of the plain run with a few changes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from seqtrain.config.checks import with_values
from seqtrain.config.inheritance import MEASURED
from seqtrain.config.options import option_defaults
from seqtrain.config.schema import Config
from seqtrain.config.tree import keys_of, to_config
from seqtrain.data.config import LANGUAGE_KEYS
from seqtrain.data.selection import Selection
from seqtrain.data.strings import Fields
from seqtrain.engine.schedule import fitting_warmup
from seqtrain.engine.state import State
from seqtrain.keys import Keys, outside
from seqtrain.store.kinds import Kind, kind_of
from seqtrain.store.layout import PLAIN, STAGES
from seqtrain.store.run_folder import RunFolder
from seqtrain.training.back_translation import (
    back_translations,
    rows_of,
    swapped,
    usable_lines,
    write_table,
)
from seqtrain.training.limits import training_limits
from seqtrain.training.sources import Sources
from seqtrain.vocab.vocabulary import Vocabulary


@dataclass(frozen=True)
class Stage:
    """Its updates, its learning rate and its dropout are shares of the plain model's."""

    name: str
    updates: float
    rate: float
    dropout: float
    minutes: float  # as a share of those that the plain model leaves


REVERSE = Stage("reverse", updates=0.25, rate=0.7, dropout=0.5, minutes=0.2)
BACK_TRANSLATION = Stage("back-translation", updates=0.5, rate=0.5, dropout=0.5, minutes=0.65)
# More updates would undo a part of what back-translation has gained.
LAST = Stage("real pairs", updates=1 / 64, rate=0.025, dropout=0.5, minutes=0.05)
_WRITING_MINUTES = 0.1  # the rest of them


@dataclass(frozen=True)
class StageConfigs:
    """`plain` and `state` are those of the finished plain run. Corpora are written as needed."""

    folder: RunFolder
    plain: Config
    state: State
    sources: Sources
    monolingual: Selection | None

    @property
    def _minutes_left(self) -> float | None:
        budget = self.plain.train.max_minutes
        return None if budget is None else budget - self.state.elapsed / 60

    def reverse(self) -> Config:
        valid = next(iter(self.sources.valid.values()))
        own: Keys = {
            "data.train.path": self._table("reverse", swapped(rows_of(self.sources.train))),
            "data.valid.path": self._table("reverse.valid", swapped(rows_of(valid))),
            "task.metrics": [],
            "train.best_by": "loss",  # at first, a copy of the wrong language can have more chrF
            "decode.glossary": None,
            "decode.prefix": None,
            **{f"decode.{name}": "auto" for name in MEASURED},
        }
        limits = self._length_limits()
        own |= zip(limits, reversed(limits.values()), strict=True)
        return to_config(self._on_tables(REVERSE) | own)

    def write_back_translations(self, reverse: Config) -> bool:
        """Return whether there are any: a reverse model that has learnt nothing may write none."""
        return Path(self._table("back", self._back_translations(reverse))).stat().st_size > 0

    def back_translation(self) -> Config:
        """Half of each update is real."""
        plain = keys_of(self.plain)
        own = {
            "data.corpora.real.path": self._table("real", rows_of(self.sources.train)),
            "data.corpora.back.path": str(self._path("back")),
            "data.corpora.real.weight": 1.0,
            "data.corpora.back.weight": 1.0,
            **{key: plain[key] for key in LANGUAGE_KEYS},
            **self._length_limits(),
        }
        for name, selections in self.sources.valid.items():
            key = f"data.valid_sets.{name}" if name else "data.valid"
            own[f"{key}.path"] = self._table(key.removeprefix("data."), rows_of(selections))
            own[f"{key}.columns.target"] = list(selections[0].texts.fields[1:])
        return to_config(self._on_tables(BACK_TRANSLATION) | own)

    def last(self) -> Config:
        if kind_of(self.folder.stage(BACK_TRANSLATION.name).path) is Kind.FINISHED:
            return to_config(self._keys(LAST, BACK_TRANSLATION.name))
        return to_config(self._keys(replace(LAST, minutes=1.0), PLAIN))

    def _keys(self, stage: Stage, start: str) -> Keys:
        keys = keys_of(self.plain)
        left = self._minutes_left
        updates = math.ceil(stage.updates * self.state.update)
        warmup = self.plain.schedule.warmup
        changes = {
            "data.monolingual": None,
            "vocab.path": None,
            "vocab.extend": None,
            "vocab.max_unknown_rate": 1.0,
            "model.dropout": stage.dropout * keys.get("model.dropout", 0),
            "optim.lr": stage.rate * keys["optim.lr"],
            "schedule.min_lr": stage.rate * keys.get("schedule.min_lr", 0),
            "schedule.warmup_updates": warmup and min(warmup, fitting_warmup(updates)),
            "train.init_from": str(self.folder.stage(start).path),
            "train.in_stages": False,
            "train.until_plateau": False,
            "train.max_updates": updates,
            "train.max_epochs": None,
            "train.max_minutes": None if left is None else max(1e-3, stage.minutes * left),
        }
        return keys | {key: value for key, value in changes.items() if key in keys}

    def _on_tables(self, stage: Stage) -> Keys:
        """With none of the user's files, nor of the keys that say how to read them."""
        keys = self._keys(stage, PLAIN)
        own = {
            **dict.fromkeys(LANGUAGE_KEYS),
            **{key: keys[key] for key in ("data.sources", "data.normalize")},
            "data.too_long": "truncate" if keys["data.too_long"] == "truncate" else "drop",
            "data.allow": ["slips", "languages"],
        }
        return outside(keys, "data") | option_defaults("data", "files") | own

    def _length_limits(self) -> Keys:
        """That of the source, and that of the target."""
        vocabulary = Vocabulary.load(self.folder.stage(PLAIN) / "model")
        limits = training_limits(self.plain, vocabulary)
        return {f"data.max_length.{name}": limit for name, limit in limits.items()}

    def _path(self, table: str) -> Path:
        return self.folder / STAGES / "corpora" / f"{table}.jsonl"

    def _table(self, name: str, rows: Iterator[Fields]) -> str:
        return write_table(self._path(name), rows)

    def _back_translations(self, reverse: Config) -> Iterator[Fields]:
        assert self.monolingual
        seen = math.ceil(BACK_TRANSLATION.updates * self.state.examples / 2)
        sample = usable_lines(self.monolingual, self.sources, seen, self.plain.seed)
        lines = Path(self._table("monolingual", sample))
        teacher = {"task.teacher": [str(self.folder.stage(REVERSE.name).path)]}
        left = self._minutes_left
        minutes = None if left is None else _WRITING_MINUTES * left
        yield from back_translations(with_values(reverse, teacher), lines, minutes)
