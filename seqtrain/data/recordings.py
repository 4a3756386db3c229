"""The frames of a corpus's audio files, computed once and mapped into memory."""

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from seqtrain.data.audio import MELS, SUBSAMPLING, BadAudio, log_mel, read_audio
from seqtrain.data.cache import cached, digest, sha256
from seqtrain.data.fields import AUDIO
from seqtrain.data.ragged import Array, Ragged, RaggedWriter
from seqtrain.data.texts import Texts
from seqtrain.errors import UserError
from seqtrain.progress import Progress, count
from seqtrain.storage import write_text

_NAMED = 10


def locate(name: str, listing: Path | None) -> Path:
    """A relative path starts beside the file that lists it, or else in the working folder."""
    path = Path(name).expanduser()
    return listing.parent / path if listing and not _lacks(listing.parent / path) else path


def _lacks(path: Path) -> bool:
    try:
        return not path.is_file()
    except OSError:
        return True


def _paths(texts: Texts) -> dict[int, Path]:
    names = enumerate(texts.read(AUDIO, range(len(texts))))
    paths = {row: locate(name, texts.path(row)) for row, name in names if name}
    _refuse(texts, {row: f"{path} is not a file" for row, path in paths.items() if _lacks(path)})
    return paths


def _refuse(texts: Texts, faults: dict[int, str]) -> None:
    if faults:
        named = [f"{texts.origin(row)}: {fault}" for row, fault in list(faults.items())[:_NAMED]]
        raise UserError(
            f"{count(len(faults), 'audio file')} cannot be read. Mend or remove these lines:\n  "
            + "\n  ".join(named + ["..."] * (len(faults) > _NAMED))
        )


@functools.lru_cache(16)  # a `Texts` lasts for one start, which asks twice
def audio_fingerprint(texts: Texts) -> str:
    """The hash of all the audio. It is read again only once a file has been touched."""
    paths = _paths(texts).values()
    stats = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, paths)]

    def hash_once(folder: Path) -> None:
        with Progress("hashing the audio"):
            write_text(folder / "sha256", digest([sha256(path) for path in paths]))

    return (cached("hashes", [texts.folder.name, stats], hash_once) / "sha256").read_text()


class Recordings:
    """The audio column of a corpus, at its own speed and at any of `speeds`."""

    unit, marks = "frame", 0

    def __init__(self, texts: Texts, speeds: Sequence[float] = ()) -> None:
        speeds = list(dict.fromkeys([1.0, *speeds]))
        key = [texts.folder.name, audio_fingerprint(texts), speeds]
        folder = cached("frames", key, lambda folder: _write(texts, speeds, folder))
        self._versions = [Ragged(folder / str(speed), np.float16, len(texts)) for speed in speeds]
        self.unknown = np.zeros(len(texts), np.uint16)

    def commonest_unknown(self, rows: Array) -> list[tuple[str, int]]:
        return []

    def lengths(self) -> Array:
        return self._versions[0].lengths() // MELS

    def cut_lengths(self, limit: int) -> tuple[Array, Array]:
        lengths = self.lengths()
        return lengths.clip(max=limit), lengths > limit

    def get(self, row: int, limit: int, random: np.random.Generator | None) -> Array:
        frames = self._versions[random.integers(len(self._versions)) if random else 0][row]
        if len(frames) > limit * MELS:
            frames = self._versions[0][row]
        return frames.reshape(-1, MELS)[:limit].astype(np.float32)

    def too_short(self, targets: Ragged) -> Array:
        """CTC needs a state for each token, and one more between two equal tokens."""
        frames = np.min([version.lengths() for version in self._versions], axis=0) // MELS
        states, needed = -(-frames // SUBSAMPLING), targets.lengths()
        for row in np.flatnonzero(states < 2 * needed).tolist():
            needed[row] += (targets[row][1:] == targets[row][:-1]).sum()
        return np.asarray(states < needed)


def _write(texts: Texts, speeds: Sequence[float], folder: Path) -> None:
    from joblib import Parallel, delayed

    paths, faults = _paths(texts), {}

    def convert(row: int) -> list[Array]:
        try:
            if row in paths:
                samples, rate = read_audio(paths[row])
                return [log_mel(samples, rate, speed) for speed in speeds]
        except BadAudio as fault:
            faults[row] = str(fault)
        return [np.empty(0, np.float16)] * len(speeds)

    with ExitStack() as stack:
        progress = stack.enter_context(Progress("converting the audio", len(texts), "files"))
        writers = [stack.enter_context(RaggedWriter(folder / str(speed))) for speed in speeds]
        threads = Parallel(-1, prefer="threads", return_as="generator")
        for versions in threads(map(delayed(convert), range(len(texts)))):
            for writer, frames in zip(writers, versions, strict=True):
                writer.extend(frames.tobytes(), [frames.size])
            progress.advance()
    _refuse(texts, dict(sorted(faults.items())))
    if audio_fingerprint.__wrapped__(texts) != audio_fingerprint(texts):
        raise UserError(f"the audio of {texts.files.paths[0]} has changed while in use. Run again.")
