"""The 40 ms steps in which the activity of speakers is decided, and each step's power and speaker embedding."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import minimum_filter1d

from rtsep.constants import BIN_COUNT, EMBEDDING_SIZE, FRAMES_PER_SECOND, REFINER_BIN_COUNT, STEPS_PER_SECOND
from rtsep.dsp.bandwidth import WIDEBAND
from rtsep.dsp.frontend import FrontEnd, analyze_block
from rtsep.native.structs import Floats, Floats2
from rtsep.samples import Samples
from rtsep.speaker.dimensions import SPEECH_POWER
from rtsep.speaker.encoder import SpeakerEncoder, encode_frames
from rtsep.tracker.frames import ACTIVE_FLOOR_RATIO, ACTIVITY_BINS

type Mask = NDArray[np.bool]

FRAMES_PER_STEP = FRAMES_PER_SECOND // STEPS_PER_SECOND
NOISE_FLOOR_STEPS = 100  # the floor is the minimum power over this many


class StepFeatures(NamedTuple):
    embeddings: Floats2  # (steps, EMBEDDING_SIZE): the bundled encoder's, with zeros for inaudible steps
    log_powers: NDArray[np.float32]  # (steps, FRAMES_PER_STEP, REFINER_BIN_COUNT), all on one scale
    speech_probabilities: Floats  # against music and noise
    is_active: Mask  # audible, and above the noise floor
    is_narrowband: Mask


class StepGrid:
    """The steps of `sample_count` samples. The last one may be short."""

    def __init__(self, sample_count: int, sample_rate: int) -> None:
        self.sample_rate = sample_rate
        self.count = -(-sample_count * STEPS_PER_SECOND // sample_rate)
        self._starts = np.arange(self.count) * sample_rate // STEPS_PER_SECOND
        self._lengths = np.diff(self._starts, append=sample_count)
        centers = self._starts + self._lengths // 2
        self._interval_lengths = np.diff(centers, prepend=0, append=sample_count)
        self._fractions = np.concatenate(
            [np.arange(length, dtype=np.float32) / length for length in self._interval_lengths.tolist()]
        )

    def convert_slice(self, samples: slice) -> slice:
        """The steps that start within a slice of the samples."""
        return slice(*np.searchsorted(self._starts, (samples.start, samples.stop)))

    def compute_mean(self, values: Samples) -> NDArray[np.float64]:
        """(samples,) -> (steps,)."""
        return np.add.reduceat(values, self._starts).astype(float) / self._lengths

    def compute_power(self, samples: Samples) -> NDArray[np.float64]:
        return self.compute_mean(np.square(samples))

    def expand_mask(self, mask: Mask) -> Mask:
        """(steps,) -> (samples,)."""
        return mask.repeat(self._lengths)

    def interpolate(self, values: NDArray[np.floating]) -> Samples:
        """(steps,) -> (samples,), linearly between the centres of the steps."""
        padded = np.pad(values.astype(np.float32), 1, "edge")
        slopes = np.diff(padded)
        return padded[:-1].repeat(self._interval_lengths) + slopes.repeat(self._interval_lengths) * self._fractions


def _analyze_frames(samples: Samples, grid: StepGrid) -> tuple[Floats2, Floats, Mask]:
    """Each frame's log power (frames, REFINER_BIN_COUNT) and the log of the level that it is relative to (frames,).

    The last result is whether each step is narrowband.
    """
    frame_count = grid.count * FRAMES_PER_STEP
    padded = np.pad(samples, (0, 2 * grid.sample_rate // STEPS_PER_SECOND), "edge")
    capacity = frame_count + 3 * FRAMES_PER_STEP
    log_powers = np.empty((capacity, BIN_COUNT), np.float32)
    powers, bandwidths = np.empty(capacity), np.empty(capacity, np.int64)
    analyze_block(FrontEnd(grid.sample_rate), padded, log_powers, powers, bandwidths)
    frames = slice(1, frame_count + 1)  # frame t + 1 is centred within hop t
    log_powers = log_powers[frames, :REFINER_BIN_COUNT]
    log_levels = np.log((powers[frames] + 1e-30) / np.exp(log_powers).mean(1)).astype(np.float32)
    return log_powers, log_levels, bandwidths[frames][::FRAMES_PER_STEP] != WIDEBAND


def _encode_steps(log_powers: Floats2) -> tuple[Floats2, Floats]:
    """The encoder's embeddings (steps, EMBEDDING_SIZE) and speech probabilities (steps,)."""
    encoder = SpeakerEncoder()
    steps = np.ascontiguousarray(log_powers).reshape(-1, FRAMES_PER_STEP, REFINER_BIN_COUNT)
    embeddings = np.empty((len(steps), FRAMES_PER_STEP, EMBEDDING_SIZE), np.float32)
    probabilities = np.empty(len(steps), np.float32)
    for index, frames in enumerate(steps):
        encode_frames(encoder, frames, embeddings[index])
        probabilities[index] = encoder.speech[0]
    return embeddings.mean(1), probabilities


def analyze_steps(samples: Samples, grid: StepGrid) -> StepFeatures:
    """The encoder lags after a change of speaker, so it runs in both directions and the embeddings are averaged."""
    log_powers, log_levels, is_narrowband = _analyze_frames(samples, grid)
    forward, speech_probabilities = _encode_steps(log_powers)
    backward = _encode_steps(log_powers[::-1])[0][::-1]
    is_audible = np.exp(log_powers).reshape(grid.count, -1).mean(1) > SPEECH_POWER
    log_powers = (log_powers + log_levels[:, None]).reshape(grid.count, FRAMES_PER_STEP, -1)
    band_power = np.exp(log_powers[..., slice(*ACTIVITY_BINS)], dtype=float).mean((1, 2))
    is_active = is_audible & (band_power > ACTIVE_FLOOR_RATIO * minimum_filter1d(band_power, NOISE_FLOOR_STEPS))
    embeddings = (forward + backward) / 2 * is_audible[:, None]
    return StepFeatures(embeddings, log_powers, speech_probabilities, is_active, is_narrowband)
