"""Read the training corpus's files. This needs no PyTorch."""

import zlib
from pathlib import Path

import numpy as np
import soundfile
from scipy.fft import irfft, rfft
from scipy.signal import resample_poly

from rtsep.constants import SAMPLE_RATE
from rtsep.samples import Samples

HELD_OUT_MODULUS = 16  # one speaker in this many is kept out of training, by a hash of the name
AUDIO_SUFFIXES = {".wav", ".flac", ".ogg", ".opus", ".mp3", ".aiff", ".aif"}


def is_held_out(name: str) -> bool:
    return zlib.crc32(name.encode()) % HELD_OUT_MODULUS == 0


def list_audio_files(directory: Path) -> list[Path]:
    paths = sorted(path for path in directory.rglob("*") if path.suffix.lower() in AUDIO_SUFFIXES)
    if not paths:
        raise SystemExit(f"{directory} holds no audio files ({', '.join(sorted(AUDIO_SUFFIXES))}).")
    return paths


def read_audio(path: Path, max_seconds: int | None = None) -> Samples:
    """The first channel, at 16 kHz."""
    with soundfile.SoundFile(path) as file:
        audio = file.read(max_seconds * file.samplerate if max_seconds else -1, "float32", always_2d=True)
        return resample_poly(audio[:, 0], SAMPLE_RATE, file.samplerate)


def measure_log_pitch(speech: Samples) -> float:
    frames = np.lib.stride_tricks.sliding_window_view(speech[: 20 * SAMPLE_RATE], 640)[::480]
    correlation = irfft(np.abs(rfft(frames, 1024)))[:, 36:230]
    is_periodic = correlation.max(1) >= np.quantile(correlation.max(1), 0.7)
    return float(np.log(SAMPLE_RATE / np.median(correlation.argmax(1)[is_periodic] + 36)))
