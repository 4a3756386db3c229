"""Turn an audio file into log-mel frames, a hundred a second."""

import functools
from pathlib import Path

import numpy as np

from seqtrain.data.ragged import Array
from seqtrain.errors import UserError, import_extra

MELS = 80
SUBSAMPLING = 4  # frames for each state of an encoder
_RATE, _WINDOW, _HOP, _FFT = 16_000, 400, 160, 512
_MOST_MINUTES = 10


class BadAudio(UserError, ValueError):
    pass


def read_audio(path: Path) -> tuple[Array, int]:
    """Return the mean of the channels, and the sample rate."""
    soundfile = import_extra("soundfile", "reading audio", "speech")
    if not path.is_file():
        raise BadAudio(f"{path} is not a file")
    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            if file.frames > 60 * _MOST_MINUTES * file.samplerate:
                raise BadAudio(f"{path} is longer than the limit of {_MOST_MINUTES} minutes")
            samples = file.read(dtype="float32", always_2d=True).mean(1)
            rate, expected = file.samplerate, file.frames
    except (RuntimeError, OSError, TypeError) as error:
        cause = getattr(error, "error_string", error)
        raise BadAudio(f"{path} is damaged, or not WAV or FLAC ({cause})") from None
    if len(samples) < expected or _is_cut_short(path) or not np.isfinite(samples).all():
        raise BadAudio(f"{path} is damaged or cut short")
    return samples, rate


def _is_cut_short(path: Path) -> bool:
    """libsndfile reads a WAV file as far as it goes. A streamed one states a huge size."""
    with path.open("rb") as stream:
        head = stream.read(8)
    stated = int.from_bytes(head[4:], "little")
    return head.startswith(b"RIFF") and path.stat().st_size + _WINDOW < stated < 0x7FFF0000


def log_mel(samples: Array, rate: int, speed: float = 1.0) -> Array:
    """`[frames, MELS]`, with at least one frame."""
    if rate * speed != _RATE:
        soxr = import_extra("soxr", "reading audio", "speech")
        samples = soxr.resample(samples, rate * speed, _RATE)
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
