"""Decide who speaks in each step of a chunk, with a hidden Markov model whose states are sets of speakers.

A state is likely where its speakers' estimates sum to the mixture and where the step sounds like one of them.
Two estimates of the same word sum to twice the mixture, so only one of them is kept.
"""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from rtsep.native.structs import Floats
from rtsep.offline.tracks.spectra import compute_power, compute_spectra, get_hop_samples
from rtsep.offline.tracks.steps import Mask, StepGrid
from rtsep.samples import Samples

type Array = NDArray[np.float64]

SWITCH_PROBABILITY = 0.003  # per step
ERROR_FLOOR = 0.02  # of the mixture's power: a smaller reconstruction error is no further evidence
OVERLAP_COST = 0.3  # nats per step, for each speaker after the first
AUDIBLE_POWER_RATIO = 0.003  # to the chunk's speech level: a step this quiet counts half
NOISE_QUANTILE = 0.1
NOISE_MARGIN = 3.0  # explaining this multiple of the noise floor is no evidence: an idle speaker's estimate holds noise
SPEECH_LOG_ODDS = (-1.0, 4.0)  # the limits of one step's evidence: muting speech is worse than passing noise
POWER_FLOOR = 1e-30


def estimate_noise_power(samples: Samples, sample_rate: int) -> float:
    """The power of steady noise, from a low quantile of each bin. Speech without pauses still leaves gaps in a bin."""
    hop_samples = get_hop_samples(sample_rate)
    quantiles = np.quantile(compute_power(compute_spectra(samples, hop_samples)[::2]), NOISE_QUANTILE, axis=0)
    return float(quantiles.sum() / hop_samples**2 / -np.log1p(-NOISE_QUANTILE))  # a bin's power is exponential


def compute_audibility(power: Array) -> Array:
    """From 0 to 1 for each step's power, relative to the level Σp² / Σp."""
    level = power @ power / (power.sum() + POWER_FLOOR)
    return power / (power + AUDIBLE_POWER_RATIO * level + POWER_FLOOR)


def compute_posteriors(log_likelihoods: Array) -> Array:
    """The forward-backward algorithm on (steps, states). A switch leads to any state with equal probability."""
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(1, keepdims=True))
    state_count = likelihoods.shape[1]
    posteriors = likelihoods.copy()
    for steps in (range(len(likelihoods)), reversed(range(len(likelihoods)))):
        prior = np.full(state_count, 1 / state_count)
        for step in steps:
            posteriors[step] *= prior
            prior = prior * likelihoods[step]
            prior = prior * ((1 - SWITCH_PROBABILITY) / prior.sum()) + SWITCH_PROBABILITY / state_count
    return posteriors / posteriors.sum(1, keepdims=True)


def detect_speech(probabilities: Floats) -> Mask:
    """(steps,): whether each step is speech, and not music or noise, from the speech detector's probabilities."""
    log_odds = logit(probabilities.astype(float)).clip(*SPEECH_LOG_ODDS)
    return compute_posteriors(np.outer(log_odds, (1, 0)))[:, 0] > 0.5


def _list_states(speaker_count: int) -> Array:
    """(states, speakers), 1 for a member: each speaker alone, each pair, and everyone."""
    sizes = sorted({1, 2, speaker_count})
    members = [state for size in sizes for state in combinations(range(speaker_count), size)]
    return np.array([np.isin(range(speaker_count), state) for state in members], float)


def compute_solo_probabilities(scores: Array) -> Array:
    """(speakers, steps) from the identity scores (speakers, steps) alone, with one speaker at a time."""
    return compute_posteriors(scores.T).T


def compute_activity(mixture: Samples, estimates: Samples, scores: Array, grid: StepGrid) -> Array:
    """(speakers, steps): the probability that each speaker is in the state. In a pause, someone still is.

    estimates: (speakers, samples). scores: (speakers, steps), of each step's identity, in nats.
    """
    states = _list_states(len(estimates))
    power = grid.compute_power(mixture)
    correlations = np.array([grid.compute_mean(mixture * estimate) for estimate in estimates])
    errors = power - 2 * states @ correlations + states @ [grid.compute_power(estimate) for estimate in estimates]
    for first, second in combinations(range(len(estimates)), 2):
        errors += 2 * np.outer(
            states[:, first] * states[:, second], grid.compute_mean(estimates[first] * estimates[second])
        )
    noise_power = NOISE_MARGIN * estimate_noise_power(mixture, grid.sample_rate) + POWER_FLOOR
    fit = -np.log((errors.clip(0) + noise_power) / (power + POWER_FLOOR) + ERROR_FLOOR)
    identity = np.where(states[..., None] > 0, scores, -np.inf).max(1)
    cost = OVERLAP_COST * (states.sum(1, keepdims=True) - 1)
    weights = compute_audibility(power) * power / (power + noise_power)
    return (compute_posteriors((weights * (fit + identity) - cost).T) @ states).T
