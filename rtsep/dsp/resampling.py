"""Rings of samples, and a short windowed-sinc filter that reads them between samples."""

import math

import numpy as np

from rtsep.native.jit import inline, kernel
from rtsep.native.simd import LANES, Vector, lane_sum, load, round_up_to_lanes, splat, store
from rtsep.native.structs import Floats, Floats2, Struct, copy_aligned, zeros

LOOKAHEAD_SECONDS = 0.001375  # to each side, so down and up again adds under 3 ms
PHASE_COUNT = 64
# of the lower rate; about 70 dB of stop band
CUTOFF_RATIO = 0.48
KAISER_BETA = 6.5


class RingBuffer(Struct):
    """The latest samples, by their position in the stream. They are stored twice over, so any run is contiguous."""

    samples: Floats
    index_mask: int

    def __init__(self, min_size: int) -> None:
        size = 1 << (min_size - 1).bit_length()
        self.samples = zeros(2 * size)
        self.index_mask = size - 1

    def copy_range(self, start: int, stop: int) -> Floats:
        """A copy of these positions, which must still be in the ring."""
        return self.samples[start & self.index_mask :][: stop - start].copy()


@inline
def write_sample(ring: RingBuffer, position: int, value: float) -> None:
    index = np.uint64(position & ring.index_mask)
    ring.samples[index] = ring.samples[index + np.uint64(ring.index_mask + 1)] = value


@kernel
def read_sample(ring: RingBuffer, position: int) -> float:
    return ring.samples[np.uint64(position & ring.index_mask)]


@inline
def write_vector(ring: RingBuffer, position: int, values: Vector) -> None:
    """position must be a multiple of LANES."""
    store(ring.samples, position & ring.index_mask, values)
    store(ring.samples, (position & ring.index_mask) + ring.index_mask + 1, values)


@inline
def read_vector(ring: RingBuffer, position: int) -> Vector:
    return load(ring.samples, position & ring.index_mask)


class Interpolator(Struct):
    taps: Floats2  # (PHASE_COUNT + 1, whole vectors); the last tap of a row is `reach` samples ahead
    lookahead_samples: int  # 0 where the rates agree and samples pass untouched

    def __init__(self, from_rate: float, to_rate: float, lookahead_samples: int = 0) -> None:
        """With a `reach` of its own, it filters even between equal rates, for a reader whose clock drifts."""
        self.lookahead_samples = lookahead_samples or (
            0 if from_rate == to_rate else math.ceil(LOOKAHEAD_SECONDS * from_rate)
        )
        lookahead_samples = max(self.lookahead_samples, 1)
        band = 1 if from_rate == to_rate else 2 * CUTOFF_RATIO * min(1, to_rate / from_rate)
        width = round_up_to_lanes(2 * lookahead_samples)
        t = (
            np.arange(lookahead_samples - width + 1, lookahead_samples + 1)
            - np.arange(PHASE_COUNT + 1)[:, None] / PHASE_COUNT
        )
        window = np.i0(KAISER_BETA * np.sqrt(np.maximum(1 - (t / lookahead_samples) ** 2, 0))) * (
            abs(t) < lookahead_samples
        )
        taps = np.sinc(band * t) * window
        self.taps = copy_aligned(taps / taps.sum(1, keepdims=True))


@kernel
def interpolate(interpolator: Interpolator, ring: RingBuffer, position: int, fraction: float) -> float:
    """The ring's signal at position + fraction, with 0 <= fraction < 1."""
    if interpolator.lookahead_samples == 0:
        return read_sample(ring, position)
    taps = interpolator.taps
    samples = ring.samples
    phase = int(fraction * PHASE_COUNT)
    start = (position + interpolator.lookahead_samples + 1 - taps.shape[1]) & ring.index_mask
    lower_phase = upper_phase = splat(0.0)
    for i in range(0, taps.shape[1], LANES):
        window_samples = load(samples, start + i)
        lower_phase += window_samples * load(taps, (phase, i))
        upper_phase += window_samples * load(taps, (phase + 1, i))
    return lane_sum(lower_phase + (upper_phase - lower_phase) * (fraction * PHASE_COUNT - phase))
