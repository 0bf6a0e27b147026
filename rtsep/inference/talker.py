"""One talker's Gaussians, and their tables for the latest frame."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtsep.constants import BIN_COUNT
from rtsep.dsp.bandwidth import BANDWIDTH_MASKS
from rtsep.dsp.frontend import PADDED_BIN_COUNT
from rtsep.native.functions import LN2, LOG_ZERO, exp, get_mantissa, log, sum_weighted_rows
from rtsep.native.jit import inline, kernel
from rtsep.native.simd import (
    LANES,
    Vector,
    absolute,
    get_exponent,
    lane_sum,
    load,
    minimum,
    round_up_to_lanes,
    splat,
    store,
    where_greater,
)
from rtsep.native.structs import Floats, Floats2, Ints, Struct, copy_aligned, zeros
from rtsep.voices.voice import Voice

_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
# powers 11 and 17 dB under the speech level
QUIET_POWER = math.exp(-2.5)
SILENT_POWER = math.exp(-4.0)
# A component's score without the other talkers' tables. The values minimise the mask's error on held-out speakers.
MASKED_DEVIATION = 1.15  # a bin more deviations than this above the mean is taken to be another talker's
DOMINANT_SHARE = 0.25  # of the bins, in which the component's own variance counts
SILENCE_TRANSITION_FACTOR = 0.1  # scales the target's odds of becoming silent: muting is worse than leaking


def compute_stream_transitions(voice: Voice, is_target: bool) -> NDArray[np.float64]:
    """Overlapping frames repeat their evidence, so transitions count at half strength, and only from loud components.

    Otherwise silence, which follows itself almost surely, traps a talker whom the others briefly mask.
    """
    learned = np.sqrt(voice.compute_transition_probabilities() * voice.weights, dtype=float)
    power = np.exp(np.minimum(voice.means + voice.variances / 2, 50)).mean(1)
    loudness = (power / (power + QUIET_POWER))[:, None]
    transitions = loudness * learned / learned.sum(1, keepdims=True) + (1 - loudness) * voice.weights
    if is_target:
        transitions *= power / (power + SILENT_POWER) + SILENCE_TRANSITION_FACTOR
    return transitions / transitions.sum(1, keepdims=True)


class Gaussians(NamedTuple):
    weights: Floats
    means: Floats2
    variances: Floats2


def pool_voices(voices: Sequence[Voice]) -> Gaussians:
    """A copy of the voices' components, as the model of one talker who is any of them with equal probability."""
    weights, means, variances = (np.concatenate([getattr(v, name) for v in voices]) for name in Gaussians._fields)
    return Gaussians(weights / len(voices), means, variances)


class TalkerModel(Struct):
    """K components. Arrays over components are padded to whole vectors."""

    mean: Floats2  # (K, PADDED_BIN_COUNT)
    inverse_std: Floats2  # (K, PADDED_BIN_COUNT): 1 / standard deviation
    bin_masks: Floats2  # (bandwidths, PADDED_BIN_COUNT): 1 in the bins that count
    log_weight: Floats
    log_scale: Floats2  # per bandwidth: Σ_d log inverse_std
    transitions: Floats2  # (K, K): from a component to the next frame's. No rows when time is not modelled
    log_prior: Floats  # for this frame
    hazard: Floats2  # (K, PADDED_BIN_COUNT): density / distribution function at the frame's log power
    log_cdf: Floats  # Σ_d log distribution function
    log_density: Floats  # Σ_d log density, but for a constant
    masked_log_density: Floats  # about the same, if other talkers explain the bins that lie far above the component
    posterior: Floats  # each component's posterior probability
    message: Floats2  # (1, PADDED_BIN_COUNT): the hazard that the other talkers should expect from this one
    shortlist: Ints
    shortlist_length: int

    def __init__(
        self,
        voice: Voice | Gaussians,
        bin_count: int = BIN_COUNT,
        log_power_offset: float = 0.0,
        transitions: NDArray[np.float64] | None = None,
    ) -> None:
        """Only the first bin_count bins count. log_power_offset is added to the means."""
        count = len(voice.weights)
        padded_count = round_up_to_lanes(count)
        self.mean, self.inverse_std, self.hazard = (zeros(count, PADDED_BIN_COUNT) for _ in range(3))
        self.mean[:, :bin_count] = voice.means[:, :bin_count] + log_power_offset
        self.inverse_std[:] = 1
        self.inverse_std[:, :bin_count] = voice.variances[:, :bin_count] ** -0.5
        self.log_weight, self.log_prior = (zeros(padded_count) for _ in range(2))
        self.bin_masks = copy_aligned(np.pad(BANDWIDTH_MASKS, ((0, 0), (0, PADDED_BIN_COUNT - BIN_COUNT))))
        self.log_scale = zeros(len(self.bin_masks), padded_count)
        self.log_cdf, self.log_density, self.posterior = (zeros(padded_count) for _ in range(3))
        self.masked_log_density = zeros(padded_count)
        self.log_weight[:] = LOG_ZERO
        self.log_weight[:count] = np.log(np.maximum(voice.weights, 1e-300))
        self.log_scale[:, :count] = self.bin_masks @ np.log(self.inverse_std, dtype=float).T
        self.log_prior[:] = self.log_weight
        self.posterior[:count] = voice.weights
        self.transitions = zeros(0 if transitions is None else count, padded_count)
        self.transitions[:, :count] = 0 if transitions is None else transitions
        self.message = zeros(1, PADDED_BIN_COUNT)
        self.shortlist = np.arange(count)
        self.shortlist_length = count


@inline
def evaluate_normal(u: Vector) -> tuple[Vector, Vector, Vector]:
    """The standard normal at u, in parts that cannot underflow: (h, c, e), where e = exp(-u² / 2).

    Above the mean, the hazard is h·e and the distribution function c. Below it, they are h and c·e.
    """
    w = 1.0 / (1.0 + 0.25 * absolute(u))
    ww = w * w
    high = (-0.0400787813 * w + 0.0886389965) * ww + (0.00305388009 * w + 0.0763060008)
    low = (0.0789586806 * w + 0.0936529006) * ww + (0.0997320648 * w + 0.0997355781)
    tail = high * (ww * ww * w) + low * w  # the tail's mass / e, to 1.4e-6
    e = exp(-0.5 * u * u)
    c = where_greater(u, 0.0, 1.0 - tail * e, tail)
    return _NORMAL_PEAK / c, c, e


@kernel
def screen_components(talker: TalkerModel, log_power: Floats, bandwidth: int, screening_margin: float) -> None:
    """Set both log densities, and shortlist the components that log_power (PADDED_BIN_COUNT,) could mask.

    A component far above the frame cannot be active, whatever the other talkers do. That test is much cheaper than
    the component's tables. log_cdf gets its -u² / 2 part.
    """
    mean = talker.mean
    inverse_std = talker.inverse_std
    bin_mask = talker.bin_masks[bandwidth]
    max_log_cdf = -math.inf
    for k in range(len(mean)):
        squares = squares_below = clipped_squares = splat(0.0)
        for d in range(0, PADDED_BIN_COUNT, LANES):
            u = (load(log_power, d) - load(mean, (k, d))) * load(inverse_std, (k, d)) * load(bin_mask, d)
            squares += u * u
            squares_below += minimum(u, 0.0) * u
            clipped = minimum(u, MASKED_DEVIATION)
            clipped_squares += clipped * clipped
        talker.log_cdf[k] = -0.5 * lane_sum(squares_below)
        talker.log_density[k] = talker.log_scale[bandwidth, k] - 0.5 * lane_sum(squares)
        talker.masked_log_density[k] = DOMINANT_SHARE * talker.log_scale[bandwidth, k] - 0.5 * lane_sum(clipped_squares)
        max_log_cdf = max(max_log_cdf, talker.log_cdf[k])
    count = 0
    for k in range(len(mean)):
        talker.shortlist[count] = k
        count += talker.log_cdf[k] >= max_log_cdf - screening_margin
    talker.shortlist_length = count


@kernel
def tabulate_hazards(talker: TalkerModel, log_power: Floats, bandwidth: int) -> None:
    """Set hazard, and finish log_cdf, for the shortlisted components. Bins outside the bandwidth get one constant."""
    mean = talker.mean
    inverse_stds = talker.inverse_std
    hazard = talker.hazard
    bin_mask = talker.bin_masks[bandwidth]
    for k in talker.shortlist[: talker.shortlist_length]:
        product = splat(1.0)
        exponents = splat(-2 * 127.0)
        for d in range(0, PADDED_BIN_COUNT, LANES):
            inverse_std = where_greater(load(bin_mask, d), 0.0, load(inverse_stds, (k, d)), 1.0)
            u = (load(log_power, d) - load(mean, (k, d))) * inverse_std * load(bin_mask, d)
            h, c, e = evaluate_normal(u)
            store(hazard, (k, d), inverse_std * where_greater(u, 0.0, h * e, h))
            product *= c
            if d == PADDED_BIN_COUNT // LANES // 2 * LANES:  # half a row of factors is all that float32 is sure to hold
                exponents = exponents + get_exponent(product)
                product = get_mantissa(product)
        talker.log_cdf[k] += lane_sum((exponents + get_exponent(product)) * LN2 + log(get_mantissa(product)))


@kernel
def predict_prior(talker: TalkerModel) -> None:
    """The forward step of the talker's Markov chain: last frame's posterior becomes this frame's prior."""
    if len(talker.transitions):
        prior = talker.log_prior
        sum_weighted_rows(talker.posterior, talker.transitions, prior)
        for k in range(0, prior.size, LANES):
            store(prior, k, log(load(prior, k) + 1e-30))
