"""`train.in_stages`: several ordinary runs under one command.

    stages/plain              the command's own config
    stages/reverse            from plain, on the swapped pairs
    stages/back-translation   from plain, on the pairs and on what reverse makes of monolingual text
    the run's folder itself   from the best so far, on the real pairs alone, with R-Drop

Each later run validates its starting model, and keeps that unless it finds a better one. So the
last holds the best of them all. Its config follows from what the earlier runs have stored, so
repeating the command finds the stage to go on with.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from seqtrain.config.checks import check_config, with_values
from seqtrain.config.compose import Request
from seqtrain.config.inheritance import MEASURED
from seqtrain.config.options import option_defaults
from seqtrain.config.plugins import named_code
from seqtrain.config.stored import Stored, read_config
from seqtrain.config.tree import keys_of, to_config
from seqtrain.data.config import LANGUAGE_KEYS
from seqtrain.data.strings import Fields
from seqtrain.distributed.devices import Hardware, under_torchrun
from seqtrain.engine.state import State, read_state
from seqtrain.errors import UserError
from seqtrain.keys import Keys, matches, outside
from seqtrain.progress import log
from seqtrain.store.kinds import Kind, kind_of, require_trainable
from seqtrain.store.layout import PLAIN, STAGES
from seqtrain.store.run_folder import RunFolder
from seqtrain.training import start as one_run
from seqtrain.training.back_translation import (
    back_translations,
    read_monolingual,
    rows_of,
    swapped,
    usable_lines,
    write_table,
)
from seqtrain.training.languages import read_in_languages
from seqtrain.training.limits import training_limits
from seqtrain.training.named_files import SPLIT_FILES, relocated
from seqtrain.training.resume import HARDWARE, LIMITS, continued
from seqtrain.training.train_log import log_file
from seqtrain.vocab.vocabulary import Vocabulary


@dataclass(frozen=True)
class _Stage:
    """Its updates and its learning rate are shares of the plain model's."""

    name: str
    updates: float
    rate: float
    minutes: float  # as a share of those that the plain model leaves


_REVERSE = _Stage("reverse", updates=0.25, rate=1.0, minutes=0.2)
_BACK_TRANSLATION = _Stage("back-translation", updates=0.5, rate=1.0, minutes=0.45)
_LAST = _Stage("real pairs", updates=0.125, rate=0.3, minutes=0.25)
_WRITING_MINUTES = 0.1  # the rest of them
_LEAST_MINUTES = 0.5  # of the plain model's, for back-translation to be worth starting
_CONSISTENCY = 1.5


def start(request: Request, hardware: Hardware | None = None) -> RunFolder:
    """Train until the last stage ends. Without `train.in_stages`, the run is its only stage."""
    if not request.config.train.in_stages:
        return one_run.start(request, hardware)
    folder = one_run.folder_of(request.config)
    stages = _Stages(request, folder, hardware)
    with folder.locked():
        best = stages.train_all_but_last()
    stages.train_last(best)
    with log_file(folder):
        for line in stages.table():
            log.info("%s", line)
    return folder


def check(request: Request) -> None:
    """The plan is that of the first stage."""
    if request.config.train.in_stages:
        folder = one_run.folder_of(request.config)
        names = [stage.name for stage in _Stages(request, folder, None).planned]
        print(f"stages: {', '.join([PLAIN, *names])}. This is the plan of the first")
        request = request.into(folder.stage(PLAIN).path)
    one_run.check(request)


def _state(folder: RunFolder) -> State:
    newest = folder.newest_checkpoint()
    assert newest, "a finished run has one"
    return read_state(*newest)


def _has_begun(folder: RunFolder) -> bool:
    return require_trainable(folder.path) is not Kind.EMPTY


class _Stages:
    def __init__(self, request: Request, folder: RunFolder, hardware: Hardware | None) -> None:
        """It finds all that would otherwise fail only after the first stage."""
        if under_torchrun():
            raise UserError("train.in_stages starts its own ranks. Run it without torchrun.")
        self._request = request
        self._folder = folder
        self._hardware = hardware
        self._plain = folder.stage(PLAIN)
        self._minutes: float | None = None  # that the plain model leaves
        if _has_begun(folder) and not self._stored(folder).config.train.init_from:
            raise UserError(f"run.dir: {folder.path} holds a run without stages. Choose another.")
        config = request.config
        if config.data.monolingual and config.vocab.arguments().get("shared") is False:
            raise UserError("data.monolingual needs vocab.shared=true, for the reverse model.")
        self._sources, _ = read_in_languages(config)
        self._monolingual = read_monolingual(config, self._sources)
        self.planned = [_REVERSE, _BACK_TRANSLATION, _LAST] if self._monolingual else [_LAST]

    def _stored(self, folder: RunFolder) -> Stored:
        trusted = named_code(keys_of(self._request.config))
        return relocated(read_config(folder.path, trusted), folder)

    def _folder_of(self, stage: _Stage) -> RunFolder:
        return self._folder if stage is _LAST else self._folder.stage(stage.name)

    def train_all_but_last(self) -> RunFolder:
        """Return the run with the best model."""
        self._train_plain()
        plain = _state(self._plain)
        if budget := self._stored(self._plain).config.train.max_minutes:
            self._minutes = budget - plain.elapsed / 60
            if self._monolingual and self._minutes < _LEAST_MINUTES * plain.elapsed / 60:
                log.warning("train.max_minutes leaves too little time to use data.monolingual")
                self.planned = [_LAST]
        if self.planned == [_LAST]:
            return self._plain
        self._train(_REVERSE, self._reverse_keys)
        self._train(_BACK_TRANSLATION, self._mixed_keys)
        return self._folder_of(_BACK_TRANSLATION)

    def _train_plain(self) -> None:
        request = self._request.into(self._plain.path)
        if kind_of(self._plain.path) is Kind.FINISHED:
            stored = self._stored(self._plain)
            before = keys_of(stored.config)
            after = keys_of(continued(stored, request, self._plain).config)
            changed = [key for key in LIMITS if after[key] != before[key]]
            if not changed:
                return
            if any(_has_begun(self._folder_of(stage)) for stage in self.planned):
                raise UserError(
                    f"{changed[0]} cannot change any more, since later stages build on "
                    f"{self._plain.path}. Leave it as it was, or choose another run.dir."
                )
        log.info("stage: %s", PLAIN)
        one_run.start(request, self._hardware)

    def train_last(self, best: RunFolder) -> None:
        def keys() -> Keys:
            keys = self._keys(_LAST, best)
            with suppress(UserError):  # a model may lack dropout, or a plain loss
                if not keys.get("task.consistency", True):
                    return keys_of(with_values(to_config(keys), {"task.consistency": _CONSISTENCY}))
            return keys

        self._train(_LAST, keys)

    def _train(self, stage: _Stage, new_keys: Callable[[], Keys]) -> None:
        """One that has begun keeps its config, but for the hardware and where the files lie."""
        folder = self._folder_of(stage)
        if stage is not _LAST and kind_of(folder.path) is Kind.FINISHED:
            return
        log.info("stage: %s", stage.name)
        keys = keys_of(self._stored(folder).config) if _has_begun(folder) else new_keys()
        asked = keys_of(self._request.config)
        files = [key for key in self._request.given if matches(key, (*SPLIT_FILES, "data.test.*"))]
        typed = {key: asked[key] for key in files if stage is _LAST and key in asked}
        config = to_config(keys | typed | {k: asked[k] for k in asked if matches(k, HARDWARE)})
        check_config(config)
        one_run.start(Request(config, frozenset(typed)).into(folder.path), self._hardware)

    def _keys(self, stage: _Stage, origin: RunFolder) -> Keys:
        """Those of the plain run, for a shorter one that starts from `origin`."""
        keys = keys_of(self._stored(self._plain).config)
        minutes = None
        if self._minutes is not None:
            minutes = max(1e-3, self._minutes * (stage.minutes if self.planned[1:] else 1))
        changes = {
            "data.monolingual": None,
            "vocab.path": None,
            "vocab.extend": None,
            "vocab.max_unknown_rate": 1.0,
            "optim.lr": stage.rate * keys["optim.lr"],
            "train.init_from": str(origin.path),
            "train.in_stages": False,
            "train.until_plateau": False,
            "train.max_updates": math.ceil(stage.updates * _state(self._plain).update),
            "train.max_epochs": None,
            "train.max_minutes": minutes,
        }
        return keys | {key: value for key, value in changes.items() if key in keys}

    def _on_tables(self, stage: _Stage) -> Keys:
        """With none of the user's files, nor of the keys that say how to read them."""
        keys = self._keys(stage, self._plain)
        vocabulary = Vocabulary.load(self._plain / "model")
        longest = max(training_limits(self._stored(self._plain).config, vocabulary).values())
        data = option_defaults("data", "files") | dict.fromkeys(LANGUAGE_KEYS)
        data |= {key: keys[key] for key in ("data.sources", "data.normalize")}
        data |= {f"data.max_length.{name}": longest for name in self._sources.train[0].fields.names}
        return outside(keys, "data") | data | {"data.allow": ["slips", "languages"]}

    def _table(self, name: str, rows: Iterator[Fields]) -> str:
        return write_table(self._folder / STAGES / "corpora" / f"{name}.jsonl", rows)

    def _reverse_keys(self) -> Keys:
        valid = next(iter(self._sources.valid.values()))
        return self._on_tables(_REVERSE) | {
            "data.train.path": self._table("reverse", swapped(rows_of(self._sources.train))),
            "data.valid.path": self._table("reverse.valid", swapped(rows_of(valid))),
            "task.metrics": ["chrf"],
            "train.best_by": "chrf",
            "train.valid_every": None,
            "decode.glossary": None,
            "decode.prefix": None,
            **{f"decode.{name}": "auto" for name in MEASURED},
        }

    def _mixed_keys(self) -> Keys:
        """Half of each update is real."""
        plain = keys_of(self._stored(self._plain).config)
        keys = self._on_tables(_BACK_TRANSLATION) | {key: plain[key] for key in LANGUAGE_KEYS}
        keys["data.corpora.real.path"] = self._table("real", rows_of(self._sources.train))
        keys["data.corpora.back.path"] = self._table("back", self._back_translations())
        keys["data.corpora.real.weight"] = keys["data.corpora.back.weight"] = 1.0
        for name, selections in self._sources.valid.items():
            key = f"data.valid_sets.{name}" if name else "data.valid"
            keys[f"{key}.path"] = self._table(key.removeprefix("data."), rows_of(selections))
            keys[f"{key}.columns.target"] = list(selections[0].texts.fields[1:])
        return keys

    def _back_translations(self) -> Iterator[Fields]:
        assert self._monolingual
        seen = math.ceil(_BACK_TRANSLATION.updates * _state(self._plain).examples / 2)
        text = usable_lines(self._monolingual, self._sources, seen, self._request.config.seed)
        reverse = self._folder_of(_REVERSE)
        config = with_values(self._stored(reverse).config, {"task.teacher": [str(reverse.path)]})
        config = replace(config, parallel=self._request.config.parallel)
        return back_translations(config, text, self._minutes and _WRITING_MINUTES * self._minutes)

    def table(self) -> Iterator[str]:
        best_by = self._stored(self._plain).config.train.best_by
        yield f"{'stage':<18}{'updates':>9}{'minutes':>9}  {best_by}"
        folders = {PLAIN: self._plain} | {s.name: self._folder_of(s) for s in self.planned}
        for name, folder in folders.items():
            state = _state(folder)
            seen = state.validations
            if name == _REVERSE.name:
                verdict = f"(chrf {seen.best:.4g} in its own direction)"
            elif seen.best_update:
                verdict = f"{seen.best:.4g}, kept"
            else:
                verdict = "no gain, dropped"
            yield f"{name:<18}{state.update:>9,}{state.elapsed / 60:>9.1f}  {verdict}"
