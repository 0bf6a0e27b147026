"""The playout against simulated clocks, which can run for an hour in seconds."""

import numba
import numpy as np
import pytest

from rtsep.dsp.resampling import RingBuffer, write_sample
from rtsep.live.audio.feedback import HISTORY_SECONDS, detect_feedback
from rtsep.live.audio.playout import Playout, render_block
from rtsep.live.pipeline import MARGIN_SECONDS
from rtsep.native.linking import EntryCompiler

SAMPLE_RATE = 8000
TONE_HZ = 200
BLOCKS_PER_SECOND = 200
INPUT_START_SECONDS = 0.0137


@numba.njit(pipeline_class=EntryCompiler)
def simulate_clocks(playout, ring, output_rate, drift_ppm, seconds, stall_time, burst_blocks):
    """Each second's largest discontinuity in a tone, and its delay in ms. Both sides jitter by half a millisecond."""
    np.random.seed(0)
    out = np.zeros((output_rate // BLOCKS_PER_SECOND, 1), np.float32)
    discontinuities = np.zeros(seconds)
    delays_ms = np.zeros(seconds)
    input_rate = SAMPLE_RATE * (1 + drift_ppm / 1e6)
    write_position = 0
    next_input_time = INPUT_START_SECONDS
    recurrence = 2 * np.cos(2 * np.pi * TONE_HZ / output_rate)  # a tone has x[n] = recurrence · x[n-1] - x[n-2]
    previous = 0.0
    second_previous = 0.0
    for block_index in range(seconds * BLOCKS_PER_SECOND):
        second = block_index // BLOCKS_PER_SECOND
        now = block_index // burst_blocks * burst_blocks / BLOCKS_PER_SECOND + np.random.uniform(0, 5e-4)
        while next_input_time < now:
            for position in range(write_position, write_position + SAMPLE_RATE // 100):
                write_sample(ring, position, 0.5 * np.sin(2 * np.pi * TONE_HZ * position / SAMPLE_RATE))
            write_position += SAMPLE_RATE // 100
            next_input_time = INPUT_START_SECONDS + write_position / input_rate + np.random.uniform(0, 5e-4)
        if not stall_time <= now < stall_time + 0.5:
            render_block(playout, ring, write_position, out)
            for value in out[:, 0]:
                error = abs(value - recurrence * previous + second_previous)
                discontinuities[second] = max(discontinuities[second], error)
                second_previous = previous
                previous = value
        delays_ms[second] = 1000 * (now - playout.position / input_rate)
    return discontinuities, delays_ms


def run_playout(drift_ppm, seconds, output_rate=SAMPLE_RATE, stall_time=np.inf, burst_blocks=1):
    playout = Playout(SAMPLE_RATE, output_rate, MARGIN_SECONDS, has_limiter=False)
    ring = RingBuffer(SAMPLE_RATE)
    return playout, *simulate_clocks(playout, ring, output_rate, drift_ppm, seconds, float(stall_time), burst_blocks)


@pytest.mark.parametrize("drift_ppm", [-200, 200])
def test_clocks_200_ppm_apart_hold_for_an_hour(drift_ppm):
    playout, discontinuities, delays_ms = run_playout(drift_ppm, 3600)
    assert playout.dropouts == 0
    assert discontinuities[1:].max() < 0.002
    assert np.ptp(delays_ms[10:]) < 9
    assert delays_ms[-300:].mean() == pytest.approx(delays_ms[10:310].mean(), abs=1)


def test_devices_at_different_rates_play_without_breaks():
    playout, discontinuities, _ = run_playout(100, 120, output_rate=44000)
    assert playout.dropouts == 0
    assert discontinuities[1:].max() < 0.002


@pytest.mark.parametrize("burst_blocks", [5, 19])
def test_a_device_with_long_blocks_settles(burst_blocks):
    assert run_playout(0, 30, burst_blocks=burst_blocks)[1][3:].max() < 0.002


def test_the_delay_comes_back_after_a_stall_which_is_counted():
    playout, _, delays_ms = run_playout(0, 20, stall_time=10)
    assert playout.dropouts == 1
    assert delays_ms[11] == pytest.approx(delays_ms[9], abs=2)


def test_neither_speech_nor_a_sustained_note_is_detected_as_feedback(target, interferer):
    history_samples = int(HISTORY_SECONDS * 16000)
    for samples in (8 * target, 8 * interferer, 0.5 * np.sin(np.arange(32000) / 9)):
        histories = np.lib.stride_tricks.sliding_window_view(samples, history_samples)[::800]
        assert not any(detect_feedback(history, history, 16000) for history in histories)
