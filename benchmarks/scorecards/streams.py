"""What the scorecards share: their audio, their channels, and the system that they score."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray
from scipy.signal import fftconvolve

import rtsep
from rtsep.dsp.telephone import apply_telephone_band
from rtsep.evaluation.measures import compute_si_sdr
from rtsep.samples import Samples

type Scores = dict[str, float]

ROOM_PAIRS = (  # the target's impulse response, then the colleague's
    ("arroyo-house-living-room-close-a", "arroyo-house-living-room-mid-a"),
    ("colonial-bedroom-light-treatment", "hotel-room-1-xy-balloon"),
    ("colonial-bedroom-mid-treatment", "colonial-bedroom-no-treatment"),
    ("colonial-bedroom-no-treatment", "arroyo-house-living-room-far-a"),
)
MUTED_GAIN = 0.5  # of amplitude: 6 dB down
LEAKED_POWER_GAIN = 10**-1.5


class System(NamedTuple):
    """Both take the audio and its rate first."""

    enroll: Callable[..., rtsep.Voice] = rtsep.enroll
    separate: Callable[..., Samples] = rtsep.separate


def set_level(audio: NDArray[np.floating], level_db: float = 0.0) -> Samples:
    """0 dB is an RMS of 0.04."""
    return (audio * 0.04 * 10 ** (level_db / 20) / np.sqrt(np.mean(audio**2))).astype(np.float32)


@cache
def read_audio(path: Path) -> Samples:
    return set_level(soundfile.read(path, dtype="float32")[0])


def find_colleague(speakers: list[Path], index: int, offset: int) -> Path:
    """The speaker `offset` after speakers[index] among those of the same sex, which is a name's first letter."""
    same_sex = [speaker for speaker in speakers if speaker.name[0] == speakers[index].name[0]]
    return same_sex[(same_sex.index(speakers[index]) + offset) % len(same_sex)]


def apply_room(audio: NDArray[np.floating], corpus: Path, name: str) -> Samples:
    return set_level(fftconvolve(audio, read_audio(corpus / f"rooms/dev/{name}.flac"))[: len(audio)])


def apply_telephone(audio: Samples) -> Samples:
    return set_level(apply_telephone_band(audio))


def create_fade(sample_count: int) -> NDArray[np.float64]:
    indices = np.arange(sample_count)
    return np.minimum(np.minimum(indices, indices[::-1]) / 320, 1)


def compute_si_sdr_gain(output: Samples, target: NDArray[np.floating], mixture: NDArray[np.floating]) -> float:
    return compute_si_sdr(output, target) - compute_si_sdr(mixture, target)
