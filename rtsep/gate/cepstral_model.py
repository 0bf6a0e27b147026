"""A voice's likelihood over liftered cepstra, from its Gaussians' means alone.

The cepstra leave out the gain and the band's edges and reduce the weight of the overall tilt, which say more about the
microphone than about the talker. Arrays with a leading axis of 2 hold the wideband form, then the telephone band's.
"""

from functools import cache

import numpy as np

from rtsep.constants import REFINER_BIN_COUNT
from rtsep.dsp.bandwidth import BANDWIDTH_BINS, TELEPHONE_BAND
from rtsep.native.functions import LOG_ZERO, compute_dot, copy, softmax
from rtsep.native.jit import kernel
from rtsep.native.simd import LANES, load, load_scalar, round_up_to_lanes, splat, store
from rtsep.native.structs import Floats, Floats2, Floats3, Struct, allocate_on_stack, zeros
from rtsep.nn.layers import Int8Linear
from rtsep.refiner.band_edge import EDGE_BIN

CEPSTRUM_BINS = ((3, EDGE_BIN), BANDWIDTH_BINS[TELEPHONE_BAND])  # the first is 90 Hz to 7 kHz
CEPSTRUM_SIZE = 96
CEPSTRUM_COUNTS = (CEPSTRUM_SIZE, 42)  # both reach the same quefrency
ENVELOPE_COUNTS = (28, 12)  # the first cepstra, which are too coarse to show the pitch
LIFTER_EXPONENT = 0.3
CHANNEL_MEMORY_FRAMES = 150.0
_CHANNEL_RELEVANCE_FRAMES = (3 + np.arange(1, LANES + 1) ** 2 / 4).astype(np.float32)  # a finer ripple needs more


@cache
def _build_transforms() -> Floats3:
    """(2, CEPSTRUM_SIZE, REFINER_BIN_COUNT): orthonormal DCT rows times the lifter."""
    transforms = np.zeros((2, CEPSTRUM_SIZE, REFINER_BIN_COUNT), np.float32)
    lifter_norm = np.linalg.norm(np.arange(2, CEPSTRUM_SIZE + 2) ** LIFTER_EXPONENT)
    for transform, (first, end), count in zip(transforms, CEPSTRUM_BINS, CEPSTRUM_COUNTS, strict=True):
        order = np.arange(1, count + 1)[:, None]
        lifter = 4 / lifter_norm * (order * CEPSTRUM_SIZE / count + 1) ** LIFTER_EXPONENT
        basis = np.cos(np.pi * order * (np.arange(end - first) + 0.5) / (end - first))
        transform[:count, first:end] = lifter * basis * np.sqrt(2 / (end - first))
    return transforms


@cache
def create_transform_layers() -> list[Int8Linear]:
    """From log power to cepstra: wideband, then the telephone band."""
    return [Int8Linear(transform, np.zeros(CEPSTRUM_SIZE, np.float32)) for transform in _build_transforms()]


class CepstralModel(Struct):
    cepstra: Floats3  # (2, CEPSTRUM_SIZE, components)
    log_weight: Floats
    posterior: Floats  # of each component, in the latest call

    def __init__(self, log_weight: Floats, means: Floats2) -> None:
        count = len(means)
        self.cepstra = zeros(2, CEPSTRUM_SIZE, round_up_to_lanes(count))
        # In float32, the result would depend on the number of BLAS threads.
        self.cepstra[..., :count] = np.matmul(_build_transforms(), means[:, :REFINER_BIN_COUNT].T, dtype=np.float64)
        self.log_weight, self.posterior = (zeros(round_up_to_lanes(count)) for _ in range(2))
        self.log_weight[:] = LOG_ZERO
        self.log_weight[:count] = log_weight[:count]


class ChannelEstimate(Struct):
    """The microphone and room that best explain the last seconds, if one given voice is speaking."""

    residual_sum: Floats  # of the first LANES cepstra
    frame_count: float

    def __init__(self) -> None:
        self.residual_sum = zeros(LANES)


@kernel
def compute_log_likelihood(model: CepstralModel, band_index: int, cepstrum: Floats, count: int) -> float:
    """Of the first `count` elements of cepstrum, an even number, up to a constant."""
    cepstra = model.cepstra[band_index]
    posterior = model.posterior
    for k in range(0, posterior.size, LANES):
        even_sum = odd_sum = splat(0.0)
        for c in range(0, count, 2):
            even = load(cepstra, (c, k)) - load_scalar(cepstrum, c)
            odd = load(cepstra, (c + 1, k)) - load_scalar(cepstrum, c + 1)
            even_sum += even * even
            odd_sum += odd * odd
        store(posterior, k, load(model.log_weight, k) - 0.5 * (even_sum + odd_sum))
    return softmax(posterior)


@kernel
def compute_compensated_log_likelihood(
    model: CepstralModel, band_index: int, cepstrum: Floats, channel: ChannelEstimate, weight: float
) -> float:
    """The log likelihood with the channel removed. The frame then updates the channel by `weight`, from 0 to 1."""
    compensated = allocate_on_stack(CEPSTRUM_SIZE)
    copy(cepstrum, compensated)
    shift = load(channel.residual_sum, 0) / (channel.frame_count + load(_CHANNEL_RELEVANCE_FRAMES, 0))
    store(compensated, 0, load(cepstrum, 0) - shift)
    log_likelihood = compute_log_likelihood(model, band_index, compensated, CEPSTRUM_COUNTS[band_index])
    decay = 1 - weight / CHANNEL_MEMORY_FRAMES
    cepstra = model.cepstra[band_index]
    for c in range(LANES):
        residual = cepstrum[c] - compute_dot(model.posterior, cepstra[c])
        channel.residual_sum[c] = decay * channel.residual_sum[c] + weight * residual
    channel.frame_count = decay * channel.frame_count + weight
    return log_likelihood
