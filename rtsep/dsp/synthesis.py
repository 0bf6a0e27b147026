"""Streaming overlap-add, back to the input's rate.

The output is (1 - attenuation) · x + correction, with x the delayed input. `attenuation` is that of the top of the
16 kHz spectrum, so whatever lies above 8 kHz follows it; `correction` does the rest, below 8 kHz. At strength 0 both
are exactly zero.
"""

import math

import numpy as np

from rtsep.constants import FFT_SIZE, HOP_SAMPLES, SAMPLE_RATE, WINDOW_SAMPLES
from rtsep.dsp.fft import irfft
from rtsep.dsp.frontend import HANN, FrontEnd, sum_power
from rtsep.dsp.resampling import Interpolator, RingBuffer, interpolate, read_sample, read_vector, write_vector
from rtsep.native.jit import kernel
from rtsep.native.simd import LANES, load
from rtsep.native.structs import Complexes, Floats, Struct, zeros

HIGH_BAND_PROBE_BINS = (176, 240)  # 5.5 to 7.5 kHz, clear of the resampler's roll-off
ACTIVITY_PEAK_DECAY = 0.99  # per frame
_OVERLAP = np.pad(HANN**2, (0, -WINDOW_SAMPLES % HOP_SAMPLES)).reshape(-1, HOP_SAMPLES).sum(0)
_ANALYSIS_WINDOW = HANN.astype(np.float32)
_SYNTHESIS_WINDOW = (HANN / np.resize(_OVERLAP, WINDOW_SAMPLES)).astype(np.float32)


class Synthesis(Struct):
    strength: float
    correction: RingBuffer  # at 16 kHz
    attenuation: RingBuffer
    upsampler: Interpolator
    target_peak: float  # the refiner's two activities, each held at its recent peak
    other_peak: float
    samples: Floats  # scratch: one frame, then its first LANES samples again

    def __init__(self, sample_rate: int, strength: float) -> None:
        self.strength = strength
        self.correction = RingBuffer(2 * WINDOW_SAMPLES)
        self.attenuation = RingBuffer(2 * WINDOW_SAMPLES)
        self.upsampler = Interpolator(SAMPLE_RATE, sample_rate)
        self.samples = zeros(FFT_SIZE + LANES)


def compute_latency_samples(front_end: FrontEnd, synthesis: Synthesis) -> int:
    """The least delay, in samples, at which every output sample is complete, for any block sizes."""
    return (
        math.ceil((WINDOW_SAMPLES - 1 + synthesis.upsampler.lookahead_samples) * front_end.sample_rate / SAMPLE_RATE)
        + front_end.downsampler.lookahead_samples
    )


@kernel
def count_completed_samples(synthesis: Synthesis, front_end: FrontEnd) -> int:
    """How many output samples no later frame will touch."""
    return -(
        -(front_end.frame_end - WINDOW_SAMPLES + HOP_SAMPLES - synthesis.upsampler.lookahead_samples)
        * front_end.sample_rate
        // SAMPLE_RATE
    )


@kernel
def track_high_band_scale(synthesis: Synthesis, target_activity: float, other_activity: float) -> float:
    """The scale of the gain above 8 kHz, from 0 to 1, which falls while only an interferer has been active.

    A sibilant may be only a weak hiss below 8 kHz, which the refiner keeps, so it is assigned to whoever just spoke.
    """
    synthesis.target_peak = max(target_activity, ACTIVITY_PEAK_DECAY * synthesis.target_peak, 1e-6)
    synthesis.other_peak = max(other_activity, ACTIVITY_PEAK_DECAY * synthesis.other_peak, 1e-6)
    return min(max(1 - 2 * (synthesis.other_peak - synthesis.target_peak - 0.25), 0.0), 1.0)


@kernel
def overlap_add_frame(
    synthesis: Synthesis, front_end: FrontEnd, target_spectrum: Complexes, high_band_scale: float
) -> None:
    """Overlap-add target_spectrum (BIN_COUNT,) in place of the latest frame."""
    first_bin, end_bin = HIGH_BAND_PROBE_BINS
    target_power = sum_power(target_spectrum, first_bin, end_bin) + 1e-12 * front_end.level
    mixture_power = sum_power(front_end.spectrum, first_bin, end_bin) + 1e-12 * front_end.level
    gain = high_band_scale * math.sqrt(min(target_power / mixture_power, 1.0))
    samples = synthesis.samples
    irfft(target_spectrum, samples, front_end.work)
    for i in range(LANES):
        samples[FFT_SIZE + i] = samples[i]
    for i in range(0, WINDOW_SAMPLES, LANES):
        position = front_end.frame_end - WINDOW_SAMPLES + i
        weight = synthesis.strength * load(_SYNTHESIS_WINDOW, i)
        window = load(_ANALYSIS_WINDOW, i)
        mixture = window * read_vector(front_end.resampled_buffer, position)
        correction = weight * (load(samples, (i - WINDOW_SAMPLES // 2) % FFT_SIZE) - gain * mixture)
        attenuation = weight * (1 - gain) * window
        if i < WINDOW_SAMPLES - HOP_SAMPLES:
            correction += read_vector(synthesis.correction, position)
            attenuation += read_vector(synthesis.attenuation, position)
        write_vector(synthesis.correction, position, correction)
        write_vector(synthesis.attenuation, position, attenuation)


@kernel
def compute_output_sample(synthesis: Synthesis, front_end: FrontEnd, position: int) -> float:
    """The output sample that lines up with this input sample."""
    if position < 0:
        return 0.0
    position_16k, remainder = divmod(position * SAMPLE_RATE, front_end.sample_rate)
    fraction = remainder / front_end.sample_rate
    attenuation = read_sample(synthesis.attenuation, position_16k)
    attenuation += fraction * (read_sample(synthesis.attenuation, position_16k + 1) - attenuation)
    return (1 - attenuation) * read_sample(front_end.input_buffer, position) + interpolate(
        synthesis.upsampler, synthesis.correction, position_16k, fraction
    )
