"""The front end: samples at any rate become 25 ms frames at 16 kHz, each with a spectrum and a relative log power."""

import math

import numpy as np

from rtsep.constants import (
    BIN_COUNT,
    FFT_SIZE,
    FRAMES_PER_SECOND,
    HOP_SAMPLES,
    POWER_FLOOR,
    REFINER_BIN_COUNT,
    SAMPLE_RATE,
    WINDOW_SAMPLES,
)
from rtsep.dsp.bandwidth import PROBE_BINS, BandwidthTracker, track_bandwidth
from rtsep.dsp.fft import rfft
from rtsep.dsp.level import VOWEL_BINS, LevelTracker, track_level
from rtsep.dsp.resampling import Interpolator, RingBuffer, interpolate, read_sample, write_sample
from rtsep.native.functions import log
from rtsep.native.jit import entry, kernel
from rtsep.native.simd import LANES, load, round_up_to_lanes, store
from rtsep.native.structs import Complexes, Doubles, Floats, Floats2, Ints, Struct, zeros

PADDED_BIN_COUNT = round_up_to_lanes(BIN_COUNT)  # the padding is equal for all components, so it cancels
HANN = np.hanning(WINDOW_SAMPLES + 1)[:WINDOW_SAMPLES]
DC_MEMORY_SAMPLES = 2.0 * SAMPLE_RATE  # the DC offset is the mean of about this many samples
MAX_SAMPLE_MAGNITUDE = 1e12  # beyond it, a sample is treated as NaN


class FrontEnd(Struct):
    """Frame t ends with sample (t + 1) · HOP_SAMPLES - 1 of the 16 kHz signal."""

    sample_rate: int
    input_sample_count: int  # samples so far, at sample_rate
    input_buffer: RingBuffer  # those samples
    downsampler: Interpolator
    frame_end: int  # of the latest frame, in resampled_buffer
    resampled_buffer: RingBuffer  # at 16 kHz
    spectrum: Complexes  # (BIN_COUNT,), with its phase taken about the window's centre
    log_power: Floats  # (PADDED_BIN_COUNT,)
    power: float  # the mean over the bins
    level: float
    fixed_level: float  # the paper's setting when above 0: no level or bandwidth tracking and no DC removal
    tracker: LevelTracker
    bandwidth: int  # an index into BANDWIDTH_BINS
    bandwidth_tracker: BandwidthTracker
    dc_offset: float
    dc_weight: float
    samples: Doubles  # scratch
    work: Complexes
    probe_powers: Doubles

    def __init__(self, sample_rate: int, fixed_level: float = 0.0) -> None:
        self.sample_rate = sample_rate
        self.fixed_level = fixed_level
        self.input_buffer = RingBuffer(sample_rate // 16)
        self.downsampler = Interpolator(sample_rate, SAMPLE_RATE)
        self.resampled_buffer = RingBuffer(WINDOW_SAMPLES)
        self.spectrum = zeros(BIN_COUNT, dtype=np.complex128)
        self.log_power = zeros(PADDED_BIN_COUNT)
        self.tracker = LevelTracker()
        self.bandwidth_tracker = BandwidthTracker()
        self.probe_powers = zeros(len(PROBE_BINS), dtype=np.float64)
        self.samples = zeros(FFT_SIZE, dtype=np.float64)
        self.work = zeros(FFT_SIZE // 2, dtype=np.complex128)


@kernel
def compute_power(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag


@kernel
def count_missing_samples(front_end: FrontEnd) -> int:
    """How many more samples the next frame needs."""
    return (
        (front_end.frame_end + HOP_SAMPLES - 1) * front_end.sample_rate // SAMPLE_RATE
        + front_end.downsampler.lookahead_samples
        + 1
        - front_end.input_sample_count
    )


@kernel
def buffer_samples(front_end: FrontEnd, samples: Floats, offset: int) -> int:
    """Buffer samples[offset:] up to the end of the next frame, and return the next offset. NaN counts as silence."""
    stop = min(len(samples), offset + count_missing_samples(front_end))
    for i in range(offset, stop):
        write_sample(
            front_end.input_buffer,
            front_end.input_sample_count + i - offset,
            samples[i] if abs(samples[i]) < MAX_SAMPLE_MAGNITUDE else front_end.dc_offset,
        )
    front_end.input_sample_count += stop - offset
    return stop


@kernel
def _track_dc_offset(front_end: FrontEnd, first: int) -> None:
    """Update the DC offset. It stays within the frame's range, so digital silence stays exactly silent."""
    total = 0.0
    weight = 0.0
    low = math.inf
    high = -math.inf
    for i in range(first, WINDOW_SAMPLES):
        value = read_sample(front_end.resampled_buffer, front_end.frame_end - WINDOW_SAMPLES + i)
        total = total + HANN[i] * value
        weight = weight + HANN[i]
        low = min(low, value)
        high = max(high, value)
    front_end.dc_weight = min(front_end.dc_weight + weight, DC_MEMORY_SAMPLES)
    front_end.dc_offset = min(
        max(front_end.dc_offset + (total - weight * front_end.dc_offset) / front_end.dc_weight, low), high
    )


@kernel
def _compute_spectrum(front_end: FrontEnd) -> None:
    """Resample the next hop, remove the DC offset and transform the frame."""
    for index in range(front_end.frame_end, front_end.frame_end + HOP_SAMPLES):
        position, remainder = divmod(index * front_end.sample_rate, SAMPLE_RATE)
        sample = interpolate(front_end.downsampler, front_end.input_buffer, position, remainder / SAMPLE_RATE)
        write_sample(front_end.resampled_buffer, index, sample)
    front_end.frame_end += HOP_SAMPLES
    first = max(WINDOW_SAMPLES - front_end.frame_end, 0)  # the first frames begin before the stream
    if front_end.fixed_level == 0:
        _track_dc_offset(front_end, first)
    samples = front_end.samples
    for i in range(first, WINDOW_SAMPLES):
        sample = read_sample(front_end.resampled_buffer, front_end.frame_end - WINDOW_SAMPLES + i)
        samples[(i - WINDOW_SAMPLES // 2) % FFT_SIZE] = HANN[i] * (sample - front_end.dc_offset)
    rfft(samples, front_end.spectrum, front_end.work)


@kernel
def sum_power(spectrum: Complexes, first_bin: int, end_bin: int) -> float:
    total = 0.0
    for d in range(first_bin, end_bin):
        total += compute_power(spectrum[d])
    return total


@kernel
def analyze_frame(front_end: FrontEnd) -> None:
    """Set spectrum, level, bandwidth and log_power = log(|spectrum|² / level + POWER_FLOOR) for a complete frame."""
    _compute_spectrum(front_end)
    spectrum = front_end.spectrum
    total_power = sum_power(spectrum, 0, REFINER_BIN_COUNT)
    front_end.power = total_power / REFINER_BIN_COUNT
    front_end.level = front_end.fixed_level
    if front_end.fixed_level == 0:
        vowel_share = sum_power(spectrum, VOWEL_BINS[0], VOWEL_BINS[1]) / total_power
        front_end.level = track_level(front_end.tracker, front_end.power, vowel_share)
        for index in range(len(PROBE_BINS)):
            first_bin, end_bin = PROBE_BINS[index]
            front_end.probe_powers[index] = sum_power(spectrum, first_bin, end_bin) / (end_bin - first_bin)
        front_end.bandwidth = track_bandwidth(front_end.bandwidth_tracker, front_end.probe_powers)
    scale = 1 / front_end.level
    log_power = front_end.log_power
    for d in range(PADDED_BIN_COUNT):
        log_power[d] = min(compute_power(spectrum[d]) * scale, 1e30) if d < BIN_COUNT else 1.0
    for d in range(0, PADDED_BIN_COUNT, LANES):
        store(log_power, d, log(load(log_power, d) + POWER_FLOOR))


@entry
def analyze_block(front_end: FrontEnd, samples: Floats, log_powers: Floats2, powers: Doubles, bandwidths: Ints) -> int:
    """Write a row of each output for each frame that `samples` completes. Returns the number of frames."""
    offset = frame_count = 0
    while offset < len(samples):
        offset = buffer_samples(front_end, samples, offset)
        if count_missing_samples(front_end) == 0:
            analyze_frame(front_end)
            powers[frame_count] = front_end.power
            bandwidths[frame_count] = front_end.bandwidth
            for d in range(BIN_COUNT):
                log_powers[frame_count, d] = front_end.log_power[d]
            frame_count += 1
    return frame_count


def analyze_recording(samples: Floats, sample_rate: int) -> Floats2:
    """(frames, BIN_COUNT): the log power of a new stream's frames."""
    capacity = len(samples) * FRAMES_PER_SECOND // sample_rate + 1
    log_powers = np.empty((capacity, BIN_COUNT), np.float32)
    outputs = log_powers, np.empty(capacity), np.empty(capacity, np.int64)
    return log_powers[: analyze_block(FrontEnd(sample_rate), samples, *outputs)]
