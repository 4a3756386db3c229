"""Turn an audio file into log-mel frames, a hundred a second."""

import functools
import io
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from seqtrain.data.ragged import Array
from seqtrain.errors import UserError, import_extra

MELS = 80
SUBSAMPLING = 4  # frames for each state of an encoder
_RATE = 16_000
_WINDOW = 400
_HOP = 160
_FFT = 512
_MOST_MINUTES = 10
_EMPTY_TAG = b"TAG".ljust(128, b"\0")


class BadAudio(UserError, ValueError):
    pass


@dataclass(frozen=True)
class Excerpt:
    start: float
    end: float | None
    in_samples: bool = False  # or in seconds
    channel: int | None = None  # from 0

    def bounds(self, path: Path, samples: int, rate: int) -> tuple[int, int]:
        """Like Kaldi, it lets a segment overshoot the recording by half a second."""
        scale = 1 if self.in_samples else rate
        start = self.start * scale
        end = samples if self.end is None else self.end * scale
        if not start < min(end, samples) or end > samples + rate / 2:
            raise BadAudio(
                f"{path} lasts {samples / rate:.2f} s, so it has no segment from "
                f"{start / rate:.2f} to {end / rate:.2f} s"
            )
        return round(start), min(round(end), samples)


def read_audio(path: Path, segment: Excerpt | None = None) -> tuple[Array, int]:
    """Return one channel of samples, and their rate."""
    soundfile = import_extra("soundfile", "reading audio", "speech")
    if not os.path.isfile(path):
        raise BadAudio(f"{path} is not a file")
    try:
        states_length = not _is_bare_mp3(path, soundfile)
        stream = path.open("rb") if states_length else _lengthened(path)
        with stream, soundfile.SoundFile(stream) as file:
            rate = file.samplerate
            most = 60 * _MOST_MINUTES * file.samplerate
            start, end = segment.bounds(path, file.frames, rate) if segment else (0, file.frames)
            if start:
                file.seek(start)
            too_long = states_length and end - start > most
            wanted = 0 if too_long else min(end - start, most + 1)
            samples = file.read(wanted, dtype="float32", always_2d=True)
    except (RuntimeError, OSError, TypeError) as error:
        cause = getattr(error, "error_string", error)
        raise BadAudio(f"{path} is damaged, or not WAV, FLAC, MP3 or Ogg ({cause})") from None
    if too_long or len(samples) > most:
        raise BadAudio(f"{path} is longer than the limit of {_MOST_MINUTES} minutes")
    if segment and not states_length and len(samples) < wanted:
        segment.bounds(path, start + len(samples), rate)  # now that its length is known
    is_short = states_length and len(samples) < wanted
    if is_short or _is_cut_short(path) or not np.isfinite(samples).all():
        raise BadAudio(f"{path} is damaged or cut short")
    return _mono(samples, segment.channel if segment else None, path), rate


def _mono(samples: Array, channel: int | None, path: Path) -> Array:
    """The mean of the channels, or the loudest one where they would cancel out."""
    if channel is not None and channel >= samples.shape[1]:
        raise BadAudio(f"{path} has no channel {channel}, counted from 0")
    if channel is not None or samples.shape[1] == 1:
        return samples[:, channel or 0]
    mean = samples.mean(1)
    energies = np.square(samples).sum(0)
    # Unrelated channels leave 1 / channels of their mean energy.
    cancels = np.square(mean).sum() < 0.5 * energies.mean() / len(energies)
    return samples[:, energies.argmax()] if cancels else mean


def _is_bare_mp3(path: Path, soundfile: Any) -> bool:
    """Whether it is an MP3 file without the header that states its length."""
    with path.open("rb") as stream:
        head = stream.read(1 << 16)
        if not head.startswith((b"ID3", b"\xff")) or re.search(rb"\0(Xing|Info)\0\0\0", head):
            return False
        stream.seek(0)
        return bool(soundfile.info(stream).format == "MP3")


def _lengthened(mp3: Path) -> BinaryIO:
    """libsndfile guesses the length from the size and stops there, even if there is more sound.

    Empty tags at the end make its guess too long, which does no harm.
    """
    content = mp3.read_bytes()
    return io.BytesIO(content + _EMPTY_TAG * (min(20 * len(content), 1 << 26) // len(_EMPTY_TAG)))


def _is_cut_short(path: Path) -> bool:
    """libsndfile reads a WAV file as far as it goes. A streamed one states a huge size."""
    with path.open("rb") as stream:
        head = stream.read(8)
    stated = int.from_bytes(head[4:], "little")
    return head.startswith(b"RIFF") and path.stat().st_size + _WINDOW < stated < 0x7FFF0000


def resampled(samples: Array, rate: int, speed: float = 1.0) -> Array:
    """The same sound at 16 kHz, played at this speed."""
    if rate * speed == _RATE:
        return samples
    return import_extra("soxr", "reading audio", "speech").resample(samples, rate * speed, _RATE)


def log_mel(samples: Array, rate: int, speed: float = 1.0) -> Array:
    """`[frames, MELS]`, with at least one frame."""
    samples = resampled(samples, rate, speed)
    samples = np.pad(samples, (0, max(0, _WINDOW - len(samples))))
    windows = np.lib.stride_tricks.sliding_window_view(samples, _WINDOW)[::_HOP]
    power = np.abs(np.fft.rfft(windows * np.hanning(_WINDOW), _FFT)) ** 2
    return np.log(power @ _filters() + 1e-8).astype(np.float16)


@functools.cache
def _filters() -> Array:
    """`[frequencies, MELS]`: triangles that are evenly spaced in mel."""
    pitches = np.log1p(np.fft.rfftfreq(_FFT, 1 / _RATE) / 700)
    centres, step = np.linspace(np.log1p(20 / 700), pitches[-1], MELS + 2, retstep=True)
    return np.asarray((1 - np.abs(pitches[:, None] - centres[1:-1]) / step).clip(min=0))
