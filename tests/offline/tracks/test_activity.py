from itertools import product

import numpy as np
from numpy.testing import assert_allclose

from rtsep.offline.tracks.activity import SWITCH_PROBABILITY, compute_activity, compute_posteriors
from rtsep.offline.tracks.allocation import allocate_bins
from rtsep.offline.tracks.steps import StepGrid


def test_posteriors_equal_a_sum_over_every_path(rng):
    log_likelihoods = 6 * rng.standard_normal((6, 3))
    transitions = (1 - SWITCH_PROBABILITY) * np.eye(3) + SWITCH_PROBABILITY / 3
    expected = np.zeros((6, 3))
    for path in product(range(3), repeat=6):
        expected[range(6), path] += (
            np.exp(log_likelihoods[range(6), path].sum()) * transitions[path[:-1], path[1:]].prod()
        )
    assert_allclose(compute_posteriors(log_likelihoods), expected / expected.sum(1, keepdims=True))


def test_speech_that_two_estimates_claim_goes_to_the_more_similar_voice(target):
    grid = StepGrid(len(target), 16000)
    scores = np.array([[1.2], [1.8]]).repeat(grid.count, 1)
    activity = compute_activity(target, np.array([target, target]), scores, grid)
    assert activity[0].mean() < 0.02
    assert activity[1].mean() > 0.98


def test_both_speakers_are_active_in_overlap(target, mixture):
    grid = StepGrid(len(target), 16000)
    scores = np.array([[1.2], [1.8]]).repeat(grid.count, 1)
    activity = compute_activity(mixture, np.array([target, mixture - target]), scores, grid)
    for row, source in zip(activity, (target, mixture - target), strict=True):
        assert np.average(row, weights=grid.compute_power(source)) > 0.95


def test_bins_that_are_claimed_twice_sum_to_the_mixture_and_unclaimed_ones_stay_empty():
    mixture = np.array([[1 + 1j, 2j]], np.complex64)
    tracks = allocate_bins(mixture, np.array([[[1 + 1j, 0]], [[0.5 + 0.5j, 0]]], np.complex64))
    assert_allclose(tracks.sum(0), [[1 + 1j, 0]], atol=1e-6)
    assert abs(tracks[0, 0, 0]) > abs(tracks[1, 0, 0])
