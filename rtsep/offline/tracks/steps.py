"""The 40 ms steps in which the activity of speakers is decided, and each step's power and speaker embedding."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtsep.constants import BIN_COUNT, EMBEDDING_SIZE, HOP_SAMPLES, SAMPLE_RATE
from rtsep.dsp.frontend import FrontEnd, analyze_block
from rtsep.native.structs import Floats2
from rtsep.samples import Samples
from rtsep.speaker.dimensions import SPEECH_POWER
from rtsep.speaker.encoder import SpeakerEncoder, encode_frames
from rtsep.speaker.validation import MIN_SPEECH_CONFIDENCE

type Mask = NDArray[np.bool]

STEPS_PER_SECOND = 25
_FRAMES_PER_STEP = SAMPLE_RATE // HOP_SAMPLES // STEPS_PER_SECOND


class StepFeatures(NamedTuple):
    embeddings: Floats2  # (steps, EMBEDDING_SIZE), with zeros for steps too quiet to be speech
    is_confident: Mask  # that the step is speech, as enrolment requires. Unvoiced sounds often are not
    log_powers: Floats2  # (frames, BIN_COUNT), with the same number of frames in each step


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


def _encode_frames(log_powers: Floats2) -> Floats2:
    embeddings = np.empty((len(log_powers), EMBEDDING_SIZE), np.float32)
    encode_frames(SpeakerEncoder(), np.ascontiguousarray(log_powers), embeddings)
    return embeddings


def analyze_steps(samples: Samples, grid: StepGrid) -> StepFeatures:
    """The encoder lags after a change of speaker, so it runs in both directions and the results are averaged."""
    frame_count = grid.count * _FRAMES_PER_STEP
    padded = np.pad(samples, (0, 2 * grid.sample_rate // STEPS_PER_SECOND), "edge")
    capacity = frame_count + 3 * _FRAMES_PER_STEP
    log_powers = np.empty((capacity, BIN_COUNT), np.float32)
    analyze_block(FrontEnd(grid.sample_rate), padded, log_powers, np.empty(capacity), np.empty(capacity, np.int64))
    log_powers = log_powers[1 : frame_count + 1]  # frame t + 1 is centred within hop t
    embeddings = np.stack([_encode_frames(log_powers), _encode_frames(log_powers[::-1])[::-1]])
    is_audible = np.exp(log_powers).reshape(grid.count, -1).mean(1) > SPEECH_POWER
    steps = embeddings.reshape(2, grid.count, _FRAMES_PER_STEP, -1).mean(2, np.float32) * is_audible[:, None]
    return StepFeatures(steps.mean(0), np.linalg.norm(steps[0], axis=1) > MIN_SPEECH_CONFIDENCE, log_powers)
