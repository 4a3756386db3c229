"""`train.in_stages`: several ordinary runs under one command.

    stages/plain              the command's own config
    stages/reverse            from plain, on the swapped pairs
    stages/back-translation   from plain, on the pairs and on what reverse makes of monolingual text
    the run's folder itself   from the best so far, on the real pairs alone, with R-Drop

Each later run validates its starting model, and keeps that unless it finds a better one. So the
last holds the best of them all. Its config follows from what the earlier runs have stored, so
repeating the command finds the stage to go on with.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from seqtrain.config.compose import Request, override
from seqtrain.config.plugins import named_code
from seqtrain.config.schema import Config
from seqtrain.config.stored import Stored, read_config
from seqtrain.config.tree import keys_of, to_config
from seqtrain.distributed.devices import Hardware, under_torchrun
from seqtrain.engine.state import State, read_state
from seqtrain.errors import UserError
from seqtrain.keys import matches
from seqtrain.progress import log
from seqtrain.store.kinds import Kind, find_run, kind_of, require_trainable
from seqtrain.store.layout import PLAIN
from seqtrain.store.run_folder import RunFolder
from seqtrain.training import start as one_run
from seqtrain.training.back_translation import read_monolingual
from seqtrain.training.languages import read_in_languages
from seqtrain.training.named_files import SPLIT_FILES, relocated
from seqtrain.training.resume import HARDWARE, LIMITS, continued
from seqtrain.training.stage_configs import BACK_TRANSLATION, LAST, REVERSE, Stage, StageConfigs
from seqtrain.training.train_log import log_file


def start(request: Request, hardware: Hardware | None = None) -> RunFolder:
    """Train until the last stage ends. Without `train.in_stages`, the run is its only stage."""
    if not request.config.train.in_stages:
        return one_run.start(request, hardware)
    folder = one_run.folder_of(request.config)
    stages = _Stages(request, folder, hardware)
    with folder.locked():
        configs = stages.train_plain()
        if configs.back_translates:
            reverse = stages.train(REVERSE, configs.reverse)
            stages.train(BACK_TRANSLATION, lambda: configs.back_translation(reverse))
        elif configs.monolingual:
            log.warning("train.max_minutes leaves too little time to use data.monolingual")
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


class _Stages:
    def __init__(self, request: Request, folder: RunFolder, hardware: Hardware | None) -> None:
        """It finds all that would otherwise fail only after the first stage."""
        if under_torchrun():
            raise UserError("train.in_stages starts its own ranks. Run it without torchrun.")
        if _has_begun(folder) and folder.first_stage == folder:
            raise UserError(f"run.dir: {folder.path} holds a run without stages. Choose another.")
        config = request.config
        if config.data.monolingual and config.vocab.arguments().get("shared") is False:
            raise UserError("data.monolingual needs vocab.shared=true, for the reverse model.")
        self._request = request
        self._hardware = hardware
        self._plain = folder.stage(PLAIN)
        self._later = {stage: folder.stage(stage.name) for stage in (REVERSE, BACK_TRANSLATION)}
        self._later[LAST] = folder
        self._sources, _ = read_in_languages(config)
        self.monolingual = read_monolingual(config, self._sources)

    def _stored(self, folder: RunFolder) -> Stored:
        trusted = named_code(keys_of(self._request.config))
        return relocated(read_config(folder.path, trusted), folder)

    def train_plain(self) -> StageConfigs:
        request = self._request.into(self._plain.path)
        if kind_of(self._plain.path) is not Kind.FINISHED or self._has_new_limit(request):
            log.info("stage: %s", PLAIN)
            one_run.start(request, self._hardware)
        config = continued(self._stored(self._plain), request, self._plain).config
        state = _state(self._plain)
        return StageConfigs(self._later[LAST], config, state, self._sources, self.monolingual)

    def _has_new_limit(self, request: Request) -> bool:
        stored = self._stored(self._plain)
        before = keys_of(stored.config)
        after = keys_of(continued(stored, request, self._plain).config)
        changed = [key for key in LIMITS if after[key] != before[key]]
        if changed and any(map(_has_begun, self._later.values())):
            raise UserError(
                f"{changed[0]} cannot change any more, since later stages build on "
                f"{self._plain.path}. Leave it as it was, or choose another run.dir."
            )
        return bool(changed)

    def train(self, stage: Stage, new_config: Callable[[], Config]) -> Config:
        """One that has begun keeps its config, but for the hardware and where the files lie."""
        folder = self._later[stage]
        asked = keys_of(self._request.config)
        files = [key for key in self._request.given if matches(key, (*SPLIT_FILES, "data.test.*"))]
        typed = {key: asked[key] for key in files if stage is LAST and key in asked}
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
                verdict = f"(chrf {seen.best:.4g} in its own direction)"
            elif seen.best_update:
                verdict = f"{seen.best:.4g}, kept"
            else:
                verdict = "no gain, dropped"
            yield f"{name:<18}{state.update:>9,}{state.elapsed / 60:>9.1f}  {verdict}"
