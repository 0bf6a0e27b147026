"""An adaptive jitter buffer: reads a ring buffer on the output device's clock, keeping the delay short and steady.

The reader tracks how many samples remain buffered after each block. Small errors, as from clock drift, are corrected
by reading slightly faster or slower. A backlog, as after a stall, is skipped with a crossfade.
"""

import math

import numpy as np

from rtsep.dsp.resampling import Interpolator, RingBuffer, interpolate
from rtsep.native.jit import kernel
from rtsep.native.structs import Doubles, Floats2, Struct, zeros

MAX_SPEED_CHANGE = 0.003  # 5 cents, which is inaudible
WINDOW_SECONDS = 0.25
WINDOW_COUNT = 16  # the delay is reduced only after this many windows above the margin
MAX_BACKLOG_SECONDS = 0.03
BACKLOG_WINDOW_COUNT = 2
MAX_PREBUFFER_SECONDS = 0.64
FADE_SECONDS = 0.003
INTERPOLATOR_LOOKAHEAD_SAMPLES = 8
LIMITER_CEILING = 0.8  # the amplitude of acoustic feedback until it is muted
LIMITER_RELEASE_SECONDS = 0.2


class Playout(Struct):
    """Counts and positions are in the ring's samples."""

    interpolator: Interpolator
    sample_rate: int  # of the ring
    step: float  # ring samples per output sample
    position: int
    fraction: float
    margin_samples: float  # to keep buffered
    prebuffer_samples: float  # buffered beyond the margin at the start, since the devices transfer whole blocks
    drift_correction: float  # samples still to skip (or, below 0, to insert) by changing speed
    min_buffered_samples: Doubles  # in each recent window, newest first, as they will be after the drift correction
    window_end: int
    is_playing: int
    fade_out_value: float  # the last sample before a discontinuity
    fade_in_gain: float  # rises to 1 after a discontinuity
    last_value: float
    limiter_ceiling: float
    limiter_gain: float
    is_muted: int
    mute_gain: float
    dropouts: int

    def __init__(self, ring_rate: int, output_rate: int, margin_seconds: float, has_limiter: bool) -> None:
        self.sample_rate = ring_rate
        self.step = ring_rate / output_rate
        lookahead_samples = math.ceil(INTERPOLATOR_LOOKAHEAD_SAMPLES * max(self.step, 1))
        self.interpolator = Interpolator(ring_rate, output_rate, lookahead_samples)
        self.margin_samples = round(margin_seconds * ring_rate)
        self.prebuffer_samples = ring_rate // 100
        self.min_buffered_samples = zeros(WINDOW_COUNT, dtype=np.float64)
        self.limiter_ceiling = LIMITER_CEILING if has_limiter else math.inf
        self.limiter_gain = 1.0
        self.mute_gain = 1.0


@kernel
def _skip_samples(playout: Playout, sample_count: float) -> None:
    playout.position += int(sample_count)
    playout.fraction = 0.0
    playout.fade_out_value = playout.last_value
    playout.fade_in_gain = 0.0
    playout.drift_correction = 0.0
    playout.window_end = playout.position + int(WINDOW_SECONDS * playout.sample_rate)
    for i in range(WINDOW_COUNT):
        playout.min_buffered_samples[i] = math.inf


@kernel
def _adjust_delay(playout: Playout, buffered_samples: float) -> None:
    """At the end of each window, skip a backlog or update the drift correction."""
    minima = playout.min_buffered_samples
    minima[0] = min(minima[0], buffered_samples - playout.drift_correction)
    if playout.position < playout.window_end:
        return
    overall_minimum = math.inf
    recent_minimum = math.inf
    for i in range(WINDOW_COUNT):
        overall_minimum = min(overall_minimum, minima[i])
        if i < BACKLOG_WINDOW_COUNT:
            recent_minimum = overall_minimum
    backlog_samples = recent_minimum + playout.drift_correction - playout.margin_samples
    if backlog_samples > MAX_BACKLOG_SECONDS * playout.sample_rate and minima[BACKLOG_WINDOW_COUNT - 1] < math.inf:
        playout.dropouts += 1
        _skip_samples(playout, min(backlog_samples, buffered_samples - playout.margin_samples))
        return
    correction = float(round(overall_minimum - playout.margin_samples))
    if 0 <= correction <= playout.margin_samples / 4:
        correction = 0.0
    playout.drift_correction += correction
    for i in range(WINDOW_COUNT - 1, 0, -1):
        minima[i] = minima[i - 1] - correction
    minima[0] = math.inf
    playout.window_end = playout.position + int(WINDOW_SECONDS * playout.sample_rate)


@kernel
def _read_next_sample(playout: Playout, ring: RingBuffer) -> float:
    value = interpolate(playout.interpolator, ring, playout.position, playout.fraction)
    max_correction = MAX_SPEED_CHANGE * playout.step
    correction = min(max(playout.drift_correction, -max_correction), max_correction)
    playout.drift_correction -= correction
    advance = playout.fraction + playout.step + correction
    playout.position += int(advance)
    playout.fraction = advance - int(advance)
    return value


@kernel
def render_block(playout: Playout, ring: RingBuffer, write_position: int, out: Floats2) -> None:
    """Fill out (samples, channels) from a ring that is written up to `write_position`. An underrun is silent."""
    required_samples = len(out) * playout.step * (1 + MAX_SPEED_CHANGE) + playout.interpolator.lookahead_samples + 1
    buffered_samples = write_position - playout.position - required_samples
    if playout.is_playing and buffered_samples < 0:
        if playout.min_buffered_samples[1] == math.inf:  # in the first window: the devices use larger blocks
            playout.prebuffer_samples = min(2 * playout.prebuffer_samples, MAX_PREBUFFER_SECONDS * playout.sample_rate)
        playout.is_playing = 0
        playout.dropouts += 1
        _skip_samples(playout, 0.0)
    elif playout.is_playing:
        _adjust_delay(playout, buffered_samples)
    elif buffered_samples >= playout.margin_samples + playout.prebuffer_samples:
        playout.is_playing = 1
        _skip_samples(playout, buffered_samples - playout.margin_samples - playout.prebuffer_samples)
    fade_step = playout.step / (FADE_SECONDS * playout.sample_rate)
    release_step = playout.step / (LIMITER_RELEASE_SECONDS * playout.sample_rate)
    for i in range(len(out)):
        playout.fade_in_gain = min(playout.fade_in_gain + fade_step, 1.0)
        value = playout.fade_out_value * (1 - playout.fade_in_gain)
        if playout.is_playing:
            value += playout.fade_in_gain * _read_next_sample(playout, ring)
        playout.last_value = value
        playout.limiter_gain = min(
            playout.limiter_gain + release_step, playout.limiter_ceiling / (abs(value) + 1e-20), 1.0
        )
        playout.mute_gain = min(max(playout.mute_gain + (-fade_step if playout.is_muted else fade_step), 0.0), 1.0)
        for channel in range(out.shape[1]):
            out[i, channel] = min(max(value * playout.limiter_gain * playout.mute_gain, -1.0), 1.0)
