"""Score how well each step of a chunk matches each voice, in nats. Only differences between voices matter."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp

from rtsep.offline.tracks.activity import Array
from rtsep.offline.tracks.steps import StepFeatures
from rtsep.speaker.embedding import pool_embeddings
from rtsep.voices.voice import Voice

SIMILARITY_WEIGHT = 8.0  # for each unit of the dot product of embeddings
LIKELIHOOD_WEIGHT = 0.03  # neighbouring bins and frames are far from independent
MAX_LIKELIHOOD_RATIO_NATS = 30.0  # that one frame can count for, before that weight


def score_embeddings(features: StepFeatures, voices: Sequence[Voice]) -> Array:
    """(voices, steps)."""
    return SIMILARITY_WEIGHT * np.array([features.embeddings @ pool_embeddings([voice]) for voice in voices], float)


def score_spectra(features: StepFeatures, voices: Sequence[Voice]) -> Array:
    """(voices, steps), from the voices' Gaussians. They time a change of speaker better than the embeddings do.

    They also score the microphone and the room, so they compare only voices that were learnt from this recording.
    """
    frames = features.log_powers
    squares = np.square(frames)
    log_likelihoods = []
    for voice in voices:
        constant = np.log(voice.weights + 1e-30) - 0.5 * (
            voice.means**2 / voice.variances + np.log(voice.variances)
        ).sum(1)
        scores = frames @ (voice.means / voice.variances).T - squares @ (0.5 / voice.variances).T + constant
        log_likelihoods.append(logsumexp(scores, 1))
    ratios = (log_likelihoods - np.max(log_likelihoods, 0)).clip(-MAX_LIKELIHOOD_RATIO_NATS)
    return LIKELIHOOD_WEIGHT * ratios.reshape(len(voices), len(features.embeddings), -1).mean(2, float)
