"""A field that names an audio file. A corpus's frames are computed once, and mapped."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from seqtrain.data.fields.field_type import Column, FieldType, Origin, Variation
from seqtrain.data.fields.log_mel import MELS, SUBSAMPLING, BadAudio, Excerpt, log_mel, read_audio
from seqtrain.data.formats.recordings import SEGMENT
from seqtrain.data.ragged import Array, Ragged, RaggedWriter
from seqtrain.data.texts import Texts
from seqtrain.errors import UserError
from seqtrain.progress import Progress, count
from seqtrain.store.cache import cached, digest, sha256
from seqtrain.store.files import write_text
from seqtrain.vocab.tokenizer import Tokenizer

AUDIO = "audio"
_NAMED = 10
_SIGNATURES = (b"RIFF", b"fLaC", b"OggS", b"ID3\x02", b"ID3\x03", b"ID3\x04")
_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus")


@dataclass(frozen=True)
class Audio(FieldType):
    """The path of an audio file. An `Example` has it as `[frames, 80]` log-mel energies."""

    unit: ClassVar[str] = "frame"
    training_limit: ClassVar[int] = 3000
    input_limit: ClassVar[int] = 3000
    is_path: ClassVar[bool] = True
    width: ClassVar[int] = MELS  # numbers in a frame
    stored_type: ClassVar[type] = np.float16
    frames_per_state: ClassVar[int | None] = SUBSAMPLING  # if CTC has to align them with the text

    def frames(self, samples: Array, rate: int, speed: float = 1.0) -> Array:
        """Return `[frames, width]`, a hundred a second. Other features override this."""
        return log_mel(samples, rate, speed)

    def verify(self, texts: Texts, name: str) -> str:
        return audio_fingerprint(texts, name)[:16]

    def column(self, texts: Texts, name: str, tokenizer: Tokenizer, variation: Variation) -> Column:
        return Recordings(self, texts, name, variation.speeds)

    def encode(
        self, text: str, tokenizer: Tokenizer, limit: int, origin: Origin
    ) -> tuple[Array, bool]:
        if not text:
            return np.zeros((0, self.width), np.float32), False
        frames = self.frames(*read_audio(*locate(text, origin)))
        return frames[:limit].astype(np.float32), len(frames) > limit

    def from_python(self, value: Any, name: str) -> str:
        return super().from_python(
            os.fspath(value) if isinstance(value, os.PathLike) else value, name
        )

    def is_value(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            return stream.read(4) in _SIGNATURES or path.suffix.lower() in _SUFFIXES

    def weight(self, text: str) -> int:
        return 20_000  # its frames far outweigh its path


def locate(name: str, origin: Origin) -> tuple[Path, Excerpt | None]:
    """Return the file and the part of it that a name stands for."""
    path = _find(name, origin)
    marked = SEGMENT.fullmatch(name)
    if not marked or not _lacks(path):
        return path, None
    file, unit, start, end, channel = marked.groups()
    return _find(file, origin), Excerpt(
        float(start),
        float(end) if end else None,
        unit == "samples",
        int(channel) if channel else None,
    )


def _folders(origin: Origin) -> list[Path]:
    """Where a relative path may start. Common Voice has `clips/`, and LJSpeech `wavs/`."""
    if origin.audio_dir:
        return [Path(origin.audio_dir)]
    if not origin.listing:
        return [Path()]
    beside = origin.listing.parent
    return [beside, Path(), beside / "clips", beside / "wavs"]


def _find(name: str, origin: Origin) -> Path:
    """LJSpeech leaves out the ending, and SpeechBrain has a variable for the folder."""
    path = Path(os.path.expanduser(re.sub(r"^(\$data_root|\{data_root\})/", "", name)))
    places = (f"{folder / path}{end}" for end in ("", ".wav") for folder in _folders(origin))
    return next((place for place in map(Path, places) if not _lacks(place)), path)


def _missing(path: Path, origin: Origin) -> str:
    if path.is_absolute():
        return f"{path} is not a file"
    folders = dict.fromkeys(str(f.absolute()) for f in _folders(origin) if os.path.isdir(f))
    return f"{path} is not a file in {' or '.join(folders) or origin.audio_dir} (data.audio_dir)"


def _lacks(path: Path) -> bool:
    try:
        return not path.is_file()
    except OSError:
        return True


def _recordings(texts: Texts, field: str) -> dict[int, tuple[Path, Excerpt | None]]:
    found = {}
    faults = {}
    for row, name in enumerate(texts.read(field, range(len(texts)))):
        if name:
            origin = Origin(texts.path(row), texts.audio_dir)
            found[row] = locate(name, origin)
            if _lacks(found[row][0]):
                faults[row] = _missing(found[row][0], origin)
    _refuse(texts, faults)
    return found


def _refuse(texts: Texts, faults: dict[int, str]) -> None:
    if faults:
        named = [f"{texts.origin(row)}: {fault}" for row, fault in list(faults.items())[:_NAMED]]
        if len(faults) > _NAMED:
            named.append("...")
        raise UserError(
            f"{count(len(faults), 'audio file')} cannot be read. Fix or remove these lines:\n  "
            + "\n  ".join(named)
        )


@functools.lru_cache(16)  # a `Texts` lasts for one start, which asks twice
def audio_fingerprint(texts: Texts, field: str) -> str:
    """The hash of all the audio. It is read again only once a file has been touched."""
    paths = [path for path, _ in _recordings(texts, field).values()]
    stats = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, paths)]

    def hash_once(folder: Path) -> None:
        with Progress("hashing the audio"):
            write_text(folder / "sha256", digest(list(map(functools.cache(sha256), paths))))

    return (cached("hashes", [texts.folder.name, stats], hash_once) / "sha256").read_text()


class Recordings(Column):
    """The audio column of a corpus, at its own speed and at any of `speeds`."""

    def __init__(self, kind: Audio, texts: Texts, field: str, speeds: Sequence[float] = ()) -> None:
        self._kind = kind
        speeds = list(dict.fromkeys([1.0, *speeds]))
        key = [texts.folder.name, audio_fingerprint(texts, field), speeds, type(kind).__qualname__]
        folder = cached("frames", key, lambda folder: _write(kind, texts, field, speeds, folder))
        self._versions = [Ragged(folder / str(s), kind.stored_type, len(texts)) for s in speeds]

    def lengths(self) -> Array:
        return self._versions[0].lengths() // self._kind.width

    def get(self, row: int, limit: int, random: np.random.Generator | None) -> Array:
        frames = self._versions[random.integers(len(self._versions)) if random else 0][row]
        if len(frames) > limit * self._kind.width:
            frames = self._versions[0][row]
        return frames.reshape(-1, self._kind.width)[:limit].astype(np.float32, copy=False)

    def flaws(self, labels: Mapping[str, Column]) -> dict[str, Array]:
        """CTC needs a state for each token, and one more between two equal tokens."""
        width, frames_per_state = self._kind.width, self._kind.frames_per_state
        if "target" not in labels or not frames_per_state:
            return {}
        frames = np.min([version.lengths() for version in self._versions], axis=0) // width
        states = -(-frames // frames_per_state)
        needed = labels["target"].lengths()
        for row in np.flatnonzero(states < 2 * needed).tolist():
            ids = labels["target"].values(row)
            needed[row] += (ids[1:] == ids[:-1]).sum()
        return {"audio too short for its text": states < needed}


def _write(kind: Audio, texts: Texts, field: str, speeds: Sequence[float], folder: Path) -> None:
    from joblib import Parallel, delayed

    recordings = _recordings(texts, field)
    faults = {}

    def convert(row: int) -> list[Array]:
        try:
            if row in recordings:
                samples, rate = read_audio(*recordings[row])
                return [kind.frames(samples, rate, speed) for speed in speeds]
        except BadAudio as fault:
            faults[row] = str(fault)
        return [np.empty(0, kind.stored_type)] * len(speeds)

    with ExitStack() as stack:
        progress = stack.enter_context(Progress("converting the audio", len(texts), "files"))
        writers = [stack.enter_context(RaggedWriter(folder / str(speed))) for speed in speeds]
        threads = Parallel(-1, prefer="threads", return_as="generator")
        for versions in threads(map(delayed(convert), range(len(texts)))):
            for writer, frames in zip(writers, versions, strict=True):
                writer.extend(frames.tobytes(), [frames.size])
            progress.advance()
    _refuse(texts, dict(sorted(faults.items())))
    if audio_fingerprint.__wrapped__(texts, field) != audio_fingerprint(texts, field):
        raise UserError(f"the audio of {texts.files.paths[0]} has changed while in use. Run again.")
