"""The PortAudio callbacks. They are machine code from end to end: no GIL, no allocation, no locks.

A position counts samples since the capture began.
"""

import math

import numpy as np
from numba import types

from rtsep.dsp.resampling import RingBuffer, write_sample
from rtsep.dsp.synthesis import compute_output_sample, count_completed_samples
from rtsep.engine import Engine, consume_samples
from rtsep.live.audio.echo import INT16_SCALE, EchoCanceller, push_microphone_sample
from rtsep.live.audio.playout import Playout, render_block
from rtsep.native.jit import c_function, kernel
from rtsep.native.structs import Doubles, Doubles2, Floats, Struct, acquire, view_pointer_as_matrix, zeros

RING_SECONDS = 8
CHUNK_SAMPLES = 1024  # a longer block is processed in chunks of this length
CHANNEL_STATISTICS_SECONDS = 5.0
CHANNEL_WEIGHT_STEP = 1e-3  # per sample
MAX_VALID_AMPLITUDE = 1e6
MUTE_FADE_SECONDS = 0.01
LATENCY_HISTORY_BLOCKS = 64

# PortAudio's status flags, and the fields of its PaStreamCallbackTimeInfo.
_INPUT_XRUN_FLAGS = 0b0011
_OUTPUT_XRUN_FLAGS = 0b1100
_ADC_TIME, _CURRENT_TIME, _DAC_TIME = range(3)


class Capture(Struct):
    """Microphone -> echo canceller -> `input` -> engine -> `output`."""

    sample_rate: int
    channels: int  # 1 or 2
    is_stopped: int  # the callback then leaves the engine alone
    requested_weights: Floats  # of the first and last channel; the worker sets them from `channel_products`
    weights: Floats
    channel_products: Doubles  # running sums of first², first · last and last²
    has_canceller: int
    canceller: EchoCanceller
    input: RingBuffer
    input_position: int
    engine: Engine  # the worker may replace it with one that continues its stream
    block_count: int
    is_muted: int
    mute_gain: float
    output: RingBuffer  # time-aligned with `input`
    output_position: int
    origin_time: float  # when position 0 reached the callback, as extrapolated from the latest block; 0 if unknown
    device_seconds: float  # from the ADC to the callback
    dropouts: int

    def __init__(self, engine: Engine, channels: int, canceller: EchoCanceller | None) -> None:
        self.sample_rate = engine.front_end.sample_rate
        self.channels = channels
        self.requested_weights = np.full(2, 0.5, np.float32)
        self.weights = self.requested_weights.copy()
        self.channel_products = zeros(3, dtype=np.float64)
        if canceller:
            self.has_canceller = 1
            self.canceller = canceller
        self.engine = engine
        self.input = RingBuffer(RING_SECONDS * self.sample_rate)
        self.output = RingBuffer(RING_SECONDS * self.sample_rate)
        for ring in (self.input, self.output):
            ring.samples[:] = 0  # page faults happen now, not in the callback


class Playback(Struct):
    """A capture's `output` -> speaker."""

    capture: Capture
    playout: Playout
    channels: int
    block_count: int
    buffer_seconds: float  # a longer interval between callbacks has emptied the device's buffer
    last_callback_time: float
    latency_seconds: Doubles2  # for each recent block: between the callbacks, and in the two devices; NaN if unknown
    dropouts: int

    def __init__(self, capture: Capture, playout: Playout, channels: int) -> None:
        self.capture = capture
        self.playout = playout
        self.channels = channels
        self.latency_seconds = np.full((LATENCY_HISTORY_BLOCKS, 2), np.nan)


@kernel
def _mix_channels(capture: Capture, first: float, last: float) -> float:
    weights = capture.weights
    if capture.channels > 1 and abs(first) + abs(last) < MAX_VALID_AMPLITUDE:
        for i in range(2):
            weights[i] += min(max(capture.requested_weights[i] - weights[i], -CHANNEL_WEIGHT_STEP), CHANNEL_WEIGHT_STEP)
        decay = 1 - 1 / (CHANNEL_STATISTICS_SECONDS * capture.sample_rate)
        for i, product in enumerate((first * first, first * last, last * last)):
            capture.channel_products[i] = decay * capture.channel_products[i] + product + 1e-30
    return weights[0] * first + weights[1] * last


@kernel
def _write_input(capture: Capture, value: float) -> None:
    if not capture.has_canceller:
        write_sample(capture.input, capture.input_position, value)
        capture.input_position += 1
    elif push_microphone_sample(capture.canceller, value):
        frame = capture.canceller.output_frame
        for i in range(len(frame)):
            write_sample(capture.input, capture.input_position + i, frame[i] / INT16_SCALE)
        capture.input_position += len(frame)


@kernel
def _write_output(capture: Capture) -> None:
    """Give the engine the input that it has not had yet, and apply the mute."""
    engine = capture.engine
    acquire()
    start = engine.front_end.input_sample_count
    samples = capture.input.samples[start & capture.input.index_mask :][: capture.input_position - start]
    mute_step = (-1 if capture.is_muted else 1) / (MUTE_FADE_SECONDS * capture.sample_rate)
    offset = 0
    while offset < len(samples):
        offset = consume_samples(engine, samples, offset)
        end = count_completed_samples(engine.synthesis, engine.front_end)
        for position in range(capture.output_position, end):
            capture.mute_gain = min(max(capture.mute_gain + mute_step, 0.0), 1.0)
            value = compute_output_sample(engine.synthesis, engine.front_end, position)
            write_sample(capture.output, position, capture.mute_gain * value)
        capture.output_position = max(end, capture.output_position)


def _process_input(data: int, _: int, frame_count: int, time_info: int, flags: int, capture: Capture) -> int:
    if capture.is_stopped:
        return 0
    block = view_pointer_as_matrix(data, frame_count, capture.channels)
    capture.dropouts += flags & _INPUT_XRUN_FLAGS != 0
    block_position = capture.input_position
    if capture.has_canceller:
        canceller = capture.canceller
        block_position += canceller.microphone_position % len(canceller.output_frame) + canceller.latency_samples
    times = view_pointer_as_matrix(time_info, 1, 3)[0]
    capture.origin_time = times[_CURRENT_TIME] - block_position / capture.sample_rate if times[_ADC_TIME] > 0 else 0.0
    capture.device_seconds = times[_CURRENT_TIME] - times[_ADC_TIME]
    for start in range(0, len(block), CHUNK_SAMPLES):
        for i in range(start, min(start + CHUNK_SAMPLES, len(block))):
            _write_input(capture, _mix_channels(capture, block[i, 0], block[i, -1]))
        _write_output(capture)
    capture.block_count += 1
    return 0


def _process_reference(
    data: int, _: int, frame_count: int, time_info: int, flags: int, canceller: EchoCanceller
) -> int:
    block = view_pointer_as_matrix(data, frame_count, 1)
    for i in range(len(block)):
        write_sample(canceller.reference, canceller.reference_position + i, block[i, 0])
    canceller.reference_position += len(block)
    return 0


def _process_output(_: int, data: int, frame_count: int, time_info: int, flags: int, playback: Playback) -> int:
    times = view_pointer_as_matrix(time_info, 1, 3)[0]
    capture = playback.capture
    playout = playback.playout
    write_position = capture.output_position
    acquire()
    interval_seconds = times[_CURRENT_TIME] - playback.last_callback_time
    is_late = playout.is_playing and playback.last_callback_time > 0 and interval_seconds > playback.buffer_seconds
    playback.dropouts += is_late or flags & _OUTPUT_XRUN_FLAGS != 0
    playback.last_callback_time = times[_CURRENT_TIME]
    is_known = playout.is_playing and capture.origin_time != 0 and times[_DAC_TIME] > 0
    now = times[_CURRENT_TIME] if is_known else math.nan
    latency_seconds = playback.latency_seconds[playback.block_count % LATENCY_HISTORY_BLOCKS]
    latency_seconds[0] = now - capture.origin_time - playout.position / capture.sample_rate
    latency_seconds[1] = times[_DAC_TIME] - now + capture.device_seconds
    render_block(playout, capture.output, write_position, view_pointer_as_matrix(data, frame_count, playback.channels))
    playback.block_count += 1
    return 0


_SAMPLES = types.CPointer(types.float32)
_ARGUMENT_TYPES = (_SAMPLES, _SAMPLES, types.ulong, types.CPointer(types.float64), types.ulong)
input_callback = c_function(_process_input, types.intc, *_ARGUMENT_TYPES, Capture._numba_type_)
reference_callback = c_function(_process_reference, types.intc, *_ARGUMENT_TYPES, EchoCanceller._numba_type_)
output_callback = c_function(_process_output, types.intc, *_ARGUMENT_TYPES, Playback._numba_type_)
