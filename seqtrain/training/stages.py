"""`train.in_stages`: several ordinary runs under one command.

    stages/plain              the command's own config
    stages/reverse            from plain, on the swapped pairs
    stages/back-translation   from plain, on the pairs and on what reverse makes of monolingual text
    the run's folder itself   from the best so far, on the real pairs alone

Each later run validates its starting model, and keeps that unless it finds one as good or better.
So the last holds the best of them all. Its config follows from what the earlier runs have stored,
so repeating the command finds the stage to go on with.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from seqtrain.config.compose import Request, override
from seqtrain.config.plugins import named_code
from seqtrain.config.schema import Config
from seqtrain.config.stored import Stored, read_config, write_config
from seqtrain.config.tree import keys_of, to_config
from seqtrain.distributed.devices import Hardware, under_torchrun
from seqtrain.engine.state import State, read_state
from seqtrain.errors import UserError
from seqtrain.keys import matches
from seqtrain.progress import log
from seqtrain.store.files import read_json, write_json
from seqtrain.store.kinds import Kind, find_run, kind_of, require_trainable
from seqtrain.store.layout import PLAIN, STAGES
from seqtrain.store.run_folder import RunFolder
from seqtrain.training import start as one_run
from seqtrain.training.back_translation import read_monolingual
from seqtrain.training.languages import read_in_languages
from seqtrain.training.named_files import INPUTS, SPLIT_FILES, relocated
from seqtrain.training.prepare import require_same_data
from seqtrain.training.resume import BOOKKEEPING, HARDWARE, LIMITS, continued
from seqtrain.training.sources import Sources
from seqtrain.training.stage_configs import (
    BACK_TRANSLATION,
    LAST,
    REVERSE,
    Stage,
    StageConfigs,
)
from seqtrain.training.train_log import log_file
from seqtrain.training.vocabularies import build_vocabulary


def start(request: Request, hardware: Hardware | None = None) -> RunFolder:
    """Train until the last stage ends. Without `train.in_stages`, the run is its only stage."""
    folder = one_run.folder_of(request.config)
    if not request.config.train.in_stages:
        if folder.first_stage != folder and not _has_begun(folder):
            raise UserError(
                f"run.dir: {folder.path} holds a run in stages. Choose another, or go on with it: "
                f"{folder.first_stage.resume_command}"
            )
        return one_run.start(request, hardware)
    stages = _Stages(request, folder, hardware)
    with folder.locked():
        configs = stages.train_plain()
        if configs.monolingual:
            reverse = stages.train(REVERSE, configs.reverse)
            if configs.write_back_translations(reverse):
                stages.train(BACK_TRANSLATION, configs.back_translation)
            else:
                log.warning("data.monolingual is not used: the reverse model writes nothing")
    stages.train(LAST, configs.last)
    with log_file(folder):
        for line in stages.table():
            log.info("%s", line)
    return folder


def check(request: Request) -> None:
    """The plan is that of the first stage."""
    if request.config.train.in_stages:
        folder = one_run.folder_of(request.config)
        has_text = _Stages(request, folder, None).monolingual
        later = [REVERSE, BACK_TRANSLATION, LAST] if has_text else [LAST]
        print(f"stages: {PLAIN}, {', '.join(s.name for s in later)}. This is the plan of the first")
        request = request.into(folder.stage(PLAIN).path)
    one_run.check(request)


def resumption(run: Path, overrides: Sequence[str], trust: bool) -> Request:
    """The request that goes on with a run, given its folder or that of any of its stages."""
    folder = RunFolder(Path(os.path.abspath(run))).last_stage
    is_finished = kind_of(folder.path) is Kind.FINISHED  # then only its last stage can go on
    origin = find_run(folder.path if is_finished else folder.first_stage.path)
    require_trainable(origin.path)
    stored = relocated(read_config(origin.path, trust), origin)
    config = Request(stored.config).into(origin.last_stage.path).config
    if under_torchrun():
        config = replace(config, parallel=replace(config.parallel, devices="auto"))
    request = override(config, overrides)
    if request.config.run.dir != config.run.dir:
        raise UserError("run.dir cannot change in a resume. Move the folder, and resume it there.")
    return request


def _state(folder: RunFolder) -> State:
    newest = folder.newest_checkpoint()
    assert newest, "a finished run has one"
    return read_state(*newest)


def _has_begun(folder: RunFolder) -> bool:
    return require_trainable(folder.path) is not Kind.EMPTY


def _require_one_vocabulary(config: Config, sources: Sources) -> None:
    if not build_vocabulary(config, sources.train, sources.tags).shared:
        raise UserError(
            "data.monolingual needs one vocabulary for both sides (vocab.shared=true), for the "
            "reverse model."
        )


class _Stages:
    def __init__(self, request: Request, folder: RunFolder, hardware: Hardware | None) -> None:
        """It finds all that would otherwise fail only after the first stage."""
        if under_torchrun():
            raise UserError("train.in_stages starts its own ranks. Run it without torchrun.")
        if _has_begun(folder) and folder.first_stage == folder:
            raise UserError(f"run.dir: {folder.path} holds a run without stages. Choose another.")
        self._request = request.into(folder.stage(PLAIN).path)
        self._folder = folder
        self._hardware = hardware
        self._plain = folder.stage(PLAIN)
        self._later = {stage: folder.stage(stage.name) for stage in (REVERSE, BACK_TRANSLATION)}
        self._later[LAST] = folder
        has_begun = _has_begun(self._plain)
        config = self._plain_config() if has_begun else request.config
        self._sources, _ = read_in_languages(config)
        if has_begun:
            require_same_data(self._stored(self._plain).record, self._sources, self._plain)
        elif config.data.monolingual:
            _require_one_vocabulary(config, self._sources)
        self.monolingual = read_monolingual(config, self._sources)

    def _stored(self, folder: RunFolder) -> Stored:
        trusted = named_code(keys_of(self._request.config))
        return relocated(read_config(folder.path, trusted), folder)

    def _plain_config(self) -> Config:
        return continued(self._stored(self._plain), self._request, self._plain).config

    def train_plain(self) -> StageConfigs:
        if kind_of(self._plain.path) is not Kind.FINISHED or self._has_new_limit():
            log.info("stage: %s", PLAIN)
            one_run.start(self._request, self._hardware)
        self._hold_to_monolingual()
        config = self._plain_config()
        self._remember_files(config)
        state = _state(self._plain)
        return StageConfigs(self._folder, config, state, self._sources, self.monolingual)

    def _remember_files(self, config: Config) -> None:
        """The next resume starts from the plain run's config, though that run has finished."""
        stored = self._stored(self._plain)
        files = {k: v for k, v in keys_of(config).items() if matches(k, (*INPUTS, "data.test.*"))}
        with_files = to_config(keys_of(stored.config) | files)
        if with_files != stored.config:
            write_config(self._plain.path, replace(stored, config=with_files))

    def _hold_to_monolingual(self) -> None:
        """It may change until a later stage has begun."""
        record = self._folder / STAGES / "monolingual.json"
        now = {"fingerprint": self.monolingual.texts.fingerprint if self.monolingual else None}
        if not any(map(_has_begun, self._later.values())):
            write_json(record, now)
        elif read_json(record)["fingerprint"] != now["fingerprint"]:
            raise UserError(
                f"data.monolingual is not as it was when the later stages of {record.parent} "
                "began. Restore it, or choose another run.dir."
            )

    def _has_new_limit(self) -> bool:
        before = keys_of(self._stored(self._plain).config)
        after = keys_of(self._plain_config())
        changed = [key for key in LIMITS if after[key] != before[key]]
        if changed and any(map(_has_begun, self._later.values())):
            raise UserError(
                f"{changed[0]} cannot change any more, since later stages build on "
                f"{self._plain.path}. Leave it as it was, or choose another run.dir."
            )
        return bool(changed)

    def train(self, stage: Stage, new_config: Callable[[], Config]) -> Config:
        """One that has begun keeps its config, but for what any resume may change."""
        folder = self._later[stage]
        asked = keys_of(self._plain_config())
        files = (*SPLIT_FILES, "data.test.*") if stage is LAST else ()
        given = asked.keys() & self._request.given
        typed = {key: asked[key] for key in given if matches(key, (*BOOKKEEPING, *files))}
        changes = typed | {key: asked[key] for key in asked if matches(key, HARDWARE)}
        if stage is LAST or kind_of(folder.path) is not Kind.FINISHED:
            log.info("stage: %s", stage.name)
            config = self._stored(folder).config if _has_begun(folder) else new_config()
            request = Request(to_config(keys_of(config) | changes), frozenset(typed))
            one_run.start(request.into(folder.path), self._hardware)
        return to_config(keys_of(self._stored(folder).config) | changes)

    def table(self) -> Iterator[str]:
        best_by = self._stored(self._plain).config.train.best_by
        yield f"{'stage':<18}{'updates':>9}{'minutes':>9}  {best_by}"
        later = {stage.name: run for stage, run in self._later.items() if _has_begun(run)}
        for name, folder in {PLAIN: self._plain, **later}.items():
            state = _state(folder)
            seen = state.validations
            if name == REVERSE.name:
                verdict = f"(loss {seen.best:.4g} in its own direction)"
            elif seen.best_update:
                verdict = f"{seen.best:.4g}, kept"
            else:
                verdict = "no gain, dropped"
            yield f"{name:<18}{state.update:>9,}{state.elapsed / 60:>9.1f}  {verdict}"
