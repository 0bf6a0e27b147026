"""Score how well each step of a chunk matches each voice, in nats. Only differences between voices matter."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from rtsep.constants import REFINER_BIN_COUNT
from rtsep.native.matrices import multiply_matrices
from rtsep.native.structs import Floats2, zeros
from rtsep.offline.tracks.activity import Array
from rtsep.offline.tracks.steps import StepFeatures
from rtsep.speaker.embedding import pool_embeddings
from rtsep.tracker.discriminant import MAX_FRAMES, SpeechCovariance
from rtsep.voices.voice import Voice

SIMILARITY_WEIGHT = 8.0  # for each unit of the dot product of the bundled encoder's embeddings
CONTRAST_WEIGHT = 1.0  # for a discriminant's score of 1, which is the difference between two speakers' means
MAX_CONTRAST = 1.5
WINDOW_WEIGHT = 1.0  # for each unit of the speaker model's cosine
SOLVER_PASS_COUNT = 3


def score_embeddings(features: StepFeatures, voices: Sequence[Voice]) -> Array:
    """(voices, steps)."""
    return SIMILARITY_WEIGHT * np.array([features.embeddings @ pool_embeddings([voice]) for voice in voices], float)


class RecordingIdentity:
    """What one recording shows of all its speakers.

    The speaker model's windows say whose turn it is. A linear discriminant of each pair of speakers times the changes.
    log_powers: for each speaker, (frames, REFINER_BIN_COUNT) of their speech.
    window_cosines: (speakers, the recording's steps), of the window that holds each step; 0 outside the windows.
    """

    def __init__(self, log_powers: Sequence[Floats2], window_cosines: Floats2) -> None:
        self._window_cosines = window_cosines
        count = len(log_powers)
        means = [frames.mean(0) for frames in log_powers]
        covariance = SpeechCovariance()
        for frames, mean in zip(log_powers, means, strict=True):
            covariance.add_frames(frames, np.full(len(frames), MAX_FRAMES / count / len(frames), np.float32), mean)
        self._weights = np.zeros((count, count, REFINER_BIN_COUNT), np.float32)
        self._biases = np.diag(np.full(count, MAX_CONTRAST))
        for first, second in combinations(range(count), 2):
            solution = zeros(REFINER_BIN_COUNT)
            for _ in range(SOLVER_PASS_COUNT):
                weights = covariance.fit_weights(means[first] - means[second], solution)
            bias = -weights @ (means[first] + means[second]) / 2
            self._weights[first, second], self._weights[second, first] = weights, -weights
            self._biases[first, second], self._biases[second, first] = bias, -bias

    def score_steps(self, features: StepFeatures, first_step: int) -> Array:
        """(speakers, steps), for a chunk that starts at first_step of the recording."""
        spectra = features.log_powers.mean(1)
        products = multiply_matrices(spectra, self._weights.reshape(-1, REFINER_BIN_COUNT).T)
        contrasts = (products.reshape(-1, *self._biases.shape) + self._biases).min(2).clip(-MAX_CONTRAST, MAX_CONTRAST)
        scores = CONTRAST_WEIGHT * features.is_active * contrasts.T
        cosines = self._window_cosines[:, first_step : first_step + len(spectra)]
        scores[:, : cosines.shape[1]] += WINDOW_WEIGHT * cosines
        return scores
