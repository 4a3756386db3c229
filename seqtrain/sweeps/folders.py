"""Which folder a job of a sweep gets, when the sweep may have run before with other values."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from seqtrain.config.compose import Request
from seqtrain.config.stored import Stored, parse_config, read_config
from seqtrain.config.tree import flatten, to_tree
from seqtrain.errors import UserError
from seqtrain.store.kinds import Kind, kind_of
from seqtrain.store.run_folder import RunFolder
from seqtrain.training.resume import continued, relocated


def folder_of_job(
    numbered: Path, earlier: Sequence[Path], request: Request, swept: Collection[str]
) -> Path:
    """The job's own run if it has one, or else `numbered`, with a suffix if another run has that.

    Hydra's number for a job changes when values are added. `earlier` are the runs from before
    this sweep began, and `swept` are the keys that differ between its jobs.
    """
    names = itertools.chain([numbered], (Path(f"{numbered}_{n}") for n in itertools.count(2)))
    taken = []
    while kind_of(free := next(names)) is not Kind.EMPTY:
        taken.append(free)
    runs = [*taken, *(run for run in earlier if run.parent == numbered.parent)]
    swept = {*swept, *_varied_keys(earlier)}
    return next((run for run in runs if _is_run_of(run, request, swept)), free)


def _varied_keys(runs: Sequence[Path]) -> set[str]:
    """Those that an earlier sweep has varied. A single run may have moved to other devices."""
    asked = [_as_asked(parse_config(run)) for run in runs]
    varied = {key for keys in asked for key in keys if keys[key] != asked[0].get(key, keys[key])}
    return varied - {"run.dir", "parallel.device", "parallel.devices"}


def _as_asked(stored: Stored) -> dict[str, object]:
    return flatten(to_tree(stored.config)) | dict.fromkeys(stored.chosen, "auto")


def _is_run_of(path: Path, request: Request, swept: Collection[str]) -> bool:
    folder = RunFolder(path)
    try:
        stored = relocated(read_config(path, trust=set(request.config.imports())), folder)
        config = replace(request.config, run=replace(request.config.run, dir=str(path)))
        continued(stored, replace(request, config=config), folder)
    except UserError:
        return False
    # A resume may change such keys as a limit. Between jobs, they tell the runs apart.
    before, wanted = _as_asked(stored), flatten(to_tree(config))
    changed = [key for key in wanted if wanted[key] != before.get(key)]
    return not any(key in swept or key.partition(".")[0] in swept for key in changed)
