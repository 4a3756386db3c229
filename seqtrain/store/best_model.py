"""A run's `model/` folder: always whole, and never replaced by a worse model.

The folder is written after the checkpoint that it copies, so a kill can leave it behind that one.
It can also be ahead of the checkpoint that a resume starts from, if a later one is damaged, and
users delete it or put other weights there. So `open` finds out from checksums which update it
holds, keeps aside what is not the run's own, and writes again whatever is missing.
"""

import itertools
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from seqtrain.progress import log
from seqtrain.store.files import DamagedError, checksum, read_json, staged, write_json
from seqtrain.store.layout import BEST, CONFIDENCE, CONFIG, FROZEN, GLOSSARY, WEIGHTS
from seqtrain.store.run_folder import RunFolder, read_record


@dataclass(frozen=True)
class Best:
    """Which weights `model/` holds. `score` is their `train.best_by`."""

    update: int
    score: float | None
    checksum: int  # of the checkpoint's weights
    whole_checksum: int | None = field(default=None, compare=False)  # with the frozen ones added


class BestModel:
    """The folder has its own record, because it can be newer than the checkpoint of a resume.

    `assemble` writes a checkpoint's weights as one file, with the frozen ones that it lacks.
    """

    def __init__(
        self, run: RunFolder, assemble: Callable[[Path, Path], None] | None = None
    ) -> None:
        self.run = run
        self.path = run / "model"
        self._assemble = assemble
        self._files: dict[str, bytes] = {}
        self._best: Best | None = None

    def open(self, update: int | None, score: float | None) -> None:
        """Take over the folder, given the best update and score that the checkpoint knows of."""
        own = (self.run / name for name in (CONFIG, GLOSSARY, CONFIDENCE))
        paths = [*own, *(self.run / "vocab").iterdir()]
        self._files = {path.name: path.read_bytes() for path in paths if path.is_file()}
        self._best = self._identify(update, score)
        if self._best is None:
            self._set_aside()
            self._best = self._of_checkpoint(update, score)
        self.restore()

    def restore(self) -> Best | None:
        """Write whatever has gone missing. Return what the folder holds, if it can be had."""
        best = self._best
        if best and not (self.path / WEIGHTS).is_file():
            if self._of_checkpoint(best.update, best.score) != best:
                self._best = None
                return None
            log.info("%s is missing, so it is written again", self.path / WEIGHTS)
            self._write(best, with_weights=True)
        elif best:
            self._write(best, with_weights=False)
        return best

    def keep_as_best(self, update: int, score: float | None) -> None:
        """Make a checkpoint's weights those of the folder."""
        stored = _one_checksum(_weights_checksums(self.run.checkpoint(update)))
        self._best = Best(update, score, stored)
        self._write(self._best, with_weights=True)

    def keep_confidence(self, confidence: dict[str, Any]) -> None:
        """It goes with the next weights. The run has a copy, to write the folder again from."""
        write_json(self.run / CONFIDENCE, confidence)
        self._files[CONFIDENCE] = (self.run / CONFIDENCE).read_bytes()

    def free_name(self) -> Path:
        """For a model that is kept beside this one."""
        names = (Path(f"{self.path}.kept-{number}") for number in itertools.count(1))
        return next(name for name in names if not name.exists())

    def write_all_but_weights(self, folder: Path) -> None:
        for name, content in self._files.items():
            path = folder / name
            if not path.is_file() or path.read_bytes() != content:
                with staged(path) as partial:
                    partial.write_bytes(content)

    def _write(self, best: Best, with_weights: bool) -> None:
        self.write_all_but_weights(self.path)
        if with_weights:
            folder = self.run.checkpoint(best.update)
            with staged(self.path / WEIGHTS) as partial:
                if self._assemble and not _is_whole(folder):
                    self._assemble(folder / WEIGHTS, partial)
                    self._best = best = replace(best, whole_checksum=checksum(partial))
                else:
                    shutil.copyfile(folder / WEIGHTS, partial)
        if with_weights or self._recorded() != best:
            write_json(self.path / BEST, asdict(best))

    def _recorded(self) -> Best | None:
        with suppress(DamagedError, TypeError):
            return Best(**read_json(self.path / BEST))
        return None

    def _of_checkpoint(self, update: int | None, score: float | None) -> Best | None:
        """What keeping a checkpoint would give, if its weights are still whole."""
        with suppress(DamagedError, OSError, KeyError):
            if update is not None:
                folder = self.run.checkpoint(update)
                stored = _weights_checksums(folder)
                is_intact = all(checksum(folder / name) == stored[name] for name in stored)
                if stored and is_intact and (self._assemble or _is_whole(folder)):
                    return Best(update, score, _one_checksum(stored))
        return None

    def _identify(self, update: int | None, score: float | None) -> Best | None:
        if not (self.path / WEIGHTS).is_file():
            return None
        found = checksum(self.path / WEIGHTS)
        recorded = self._recorded()
        if recorded and (recorded.whole_checksum or recorded.checksum) == found:
            return recorded
        # Without a record, as after a kill between the two files, the checkpoints can tell.
        for number in reversed(self.run.checkpoints()):
            known = self._of_checkpoint(number, score if number == update else None)
            if known and known.checksum == found:
                return known
        return None

    def _set_aside(self) -> None:
        """Keep whatever else someone has put here, such as an average of checkpoints."""
        own = {*self._files, BEST, CONFIDENCE}
        if all(path.name in own or path.name[0] == "." for path in self.path.glob("*")):
            return
        kept = self.path.rename(self.free_name())
        log.warning("%s did not hold this run's best model. It is kept as %s.", self.path, kept)


def _weights_checksums(checkpoint: Path) -> dict[str, int]:
    recorded = read_record(checkpoint)["checksums"]
    return {name: recorded[name] for name in sorted(recorded) if name.startswith("model.")}


def _one_checksum(checksums: dict[str, int]) -> int:
    return checksums[WEIGHTS] if WEIGHTS in checksums else zlib.crc32(repr(checksums).encode())


def _is_whole(checkpoint: Path) -> bool:
    """Whether its file of weights can serve as the model's."""
    record = read_record(checkpoint)
    return WEIGHTS in record["checksums"] and not record[FROZEN]
