"""Fit a voice's Gaussians to frames of log power: adapt a prior to seconds of speech, or run full EM on more."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtsep.constants import BIN_COUNT, MAP_RELEVANCE_FRAMES, TEMPER, VARIANCE_FLOOR
from rtsep.voices.voice import Voice

type Progress = Callable[[Sequence[int]], Iterable[int]]  # wraps the iterations, as a progress bar does

MAP_ITERATIONS = 4
SUBSET_ITERATIONS = 24  # full EM starts on a subset of the frames
FULL_SET_ITERATIONS = 8
SUBSET_FRAMES_PER_COMPONENT = 160
SEED_RELEVANCE_FRAMES = 0.01  # keeps the mean of a component that loses all its frames defined
MIN_COMPONENT_COUNT = 0.1  # added to each component's frames in its weight


class FrameSet(NamedTuple):
    runs: Sequence[NDArray[np.float32]]  # of consecutive frames of log power, each (frames, BIN_COUNT)
    bin_mask: NDArray[np.float32]  # (BIN_COUNT,): 1 in the bins that decide which component a frame belongs to


def _compute_moments(log_power: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.hstack([log_power, log_power * log_power])


def _compute_responsibilities(
    voice: Voice, moments: NDArray[np.float32], bin_mask: NDArray[np.float32], temper: float
) -> NDArray[np.float32]:
    """(frames, K): each component's posterior, from moments (frames, 2 · BIN_COUNT)."""
    precision = bin_mask / voice.variances
    constant = -0.5 * (voice.means**2 * precision + bin_mask * np.log(voice.variances)).sum(1)
    scores = temper * (moments @ np.hstack([voice.means * precision, -0.5 * precision]).T + constant)
    scores += np.log(voice.weights + 1e-30)
    responsibilities = np.exp(np.maximum(scores - scores.max(1, keepdims=True), -30))
    return responsibilities / responsibilities.sum(1, keepdims=True)


def _run_em_iteration(
    voice: Voice, frames: FrameSet, prior: Voice, relevance: NDArray[np.float32], frame_weight: float = 1.0
) -> Voice:
    """The prior's component k counts as relevance[k] frames, and each frame as frame_weight."""
    counts = np.zeros(len(voice.weights))
    sums = np.zeros((len(voice.weights), 2 * BIN_COUNT))
    for moments in map(_compute_moments, frames.runs):
        responsibilities = _compute_responsibilities(voice, moments, frames.bin_mask, 1.0)
        counts += frame_weight * responsibilities.sum(0)
        sums += frame_weight * (responsibilities.T @ moments)
    sums += relevance[:, None] * np.hstack([prior.means, prior.means**2 + prior.variances])
    means, squares = np.hsplit(sums / (counts + relevance)[:, None], 2)
    counts += prior.counts
    return Voice(counts + MIN_COMPONENT_COUNT, means, np.maximum(squares - means**2, VARIANCE_FLOOR), counts=counts)


def _count_transitions(voice: Voice, frames: FrameSet) -> NDArray[np.float32]:
    """(K, K) frames that went from one component to another, under the tempered posterior that a stream uses."""
    total = np.zeros((len(voice.weights),) * 2, np.float32)
    for moments in map(_compute_moments, frames.runs):
        responsibilities = _compute_responsibilities(voice, moments, frames.bin_mask, TEMPER)
        total += responsibilities[:-1].T @ responsibilities[1:]
    return total


def adapt_voice(prior: Voice, frames: FrameSet, progress: Progress = iter, frame_weight: float = 1.0) -> Voice:
    """MAP-EM: move the prior towards the frames, further where they are many and its own counts are few."""
    voice = prior
    for _ in progress(range(MAP_ITERATIONS)):
        voice = _run_em_iteration(voice, frames, prior, prior.counts + MAP_RELEVANCE_FRAMES, frame_weight)
    prior_transitions = 0 if prior.transitions is None else prior.transitions
    return replace(voice, transitions=prior_transitions + frame_weight * _count_transitions(voice, frames))


def fit_voice(component_count: int, frames: FrameSet, progress: Progress = iter) -> Voice:
    """Maximum-likelihood EM, seeded with frames picked at random. The same frames give the same voice."""
    step = max(1, sum(map(len, frames.runs)) // (SUBSET_FRAMES_PER_COMPONENT * component_count))
    sample = np.concatenate([run[::step] for run in frames.runs])
    seeds = sample[np.random.default_rng(0).choice(len(sample), component_count, replace=False)]
    voice = prior = Voice(np.ones(component_count, np.float32), seeds, np.full_like(seeds, 4.0))
    subset = frames._replace(runs=np.array_split(sample, -(-len(sample) // 4096)))
    relevance = np.full(component_count, SEED_RELEVANCE_FRAMES, np.float32)
    for iteration in progress(range(SUBSET_ITERATIONS + FULL_SET_ITERATIONS)):
        voice = _run_em_iteration(voice, subset if iteration < SUBSET_ITERATIONS else frames, prior, relevance)
    return replace(voice, transitions=_count_transitions(voice, frames))
