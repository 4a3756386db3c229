"""Which folder a job of a sweep gets, when the sweep may have run before with other values."""

import itertools
from collections.abc import Collection, Sequence
from pathlib import Path

from seqtrain.config.compose import Request
from seqtrain.config.plugins import named_code
from seqtrain.config.stored import read_config
from seqtrain.config.tree import keys_of
from seqtrain.errors import UserError
from seqtrain.keys import Keys
from seqtrain.store.config_file import read_config_file
from seqtrain.store.kinds import Kind, kind_of
from seqtrain.store.run_folder import RunFolder
from seqtrain.training.named_files import relocated
from seqtrain.training.resume import continued


def folder_of_job(
    numbered: Path, earlier: Sequence[Path], request: Request, swept: Collection[str]
) -> Path:
    """The job's own run if it has one, or else `numbered`, with a suffix if another run has that.

    Hydra's number for a job changes when values are added. `earlier` are the runs from before
    this sweep began, and `swept` are the keys that differ between those or its jobs.
    """
    names = itertools.chain([numbered], (Path(f"{numbered}_{n}") for n in itertools.count(2)))
    taken = []
    while kind_of(RunFolder(free := next(names)).first_stage.path) is not Kind.EMPTY:
        taken.append(free)
    runs = [*taken, *(run for run in earlier if run.parent == numbered.parent)]
    return next((run for run in runs if _is_run_of(run, request, swept)), free)


def varied_keys(runs: Sequence[Path]) -> set[str]:
    """Those that an earlier sweep has varied. A single run may have moved to other devices."""
    asked = list(map(_as_asked, runs))
    varied = {key for keys in asked for key in keys if keys[key] != asked[0].get(key, keys[key])}
    return varied - {"run.dir", "parallel.device", "parallel.devices"}


def _as_asked(run: Path) -> Keys:
    keys, record = read_config_file(RunFolder(run).first_stage.path)
    return record.as_asked(keys)


def _is_run_of(path: Path, request: Request, swept: Collection[str]) -> bool:
    folder = RunFolder(path).first_stage
    request = request.into(folder.path)
    wanted = keys_of(request.config)
    try:
        continued(relocated(read_config(folder.path, named_code(wanted)), folder), request, folder)
    except UserError:
        return False
    # A resume may change such keys as a limit. Between jobs, they tell the runs apart.
    before = _as_asked(path)
    changed = [key for key in wanted if wanted[key] != before.get(key)]
    return not any(key in swept or key.partition(".")[0] in swept for key in changed)
