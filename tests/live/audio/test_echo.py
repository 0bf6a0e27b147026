"""`--echo-cancel`, with a far end that reaches the microphone through a room, as loud as the user."""

import time

import numpy as np
import pytest
from pystoi import stoi
from scipy.signal import fftconvolve, resample_poly

from rtsep.config import create_config
from rtsep.engine import Engine
from rtsep.errors import RtsepError
from rtsep.live.audio import echo
from rtsep.live.audio.callbacks import Capture
from rtsep.live.audio.file_source import feed_block
from tests.live import rig
from tests.live.analysis import apply_clock_drift, measure_level_db

SAMPLE_RATE = 48000
FAR_END_SECONDS = 13  # alone, before the double talk
DOUBLE_TALK_SECONDS = 4
CONVERGENCE_SECONDS = 7
REVERBERATION_SECONDS = 0.3


def simulate_call(target, interferer, drift_ppm=0):
    """The far end, the microphone's signal, and the user's speech, which starts at FAR_END_SECONDS."""
    rng = np.random.default_rng(0)
    user = resample_poly(target, 3, 1)[: DOUBLE_TALK_SECONDS * SAMPLE_RATE]
    far_end = np.resize(resample_poly(interferer, 3, 1), (FAR_END_SECONDS + DOUBLE_TALK_SECONDS) * SAMPLE_RATE)
    times = np.arange(int(REVERBERATION_SECONDS * SAMPLE_RATE)) / SAMPLE_RATE
    response = 0.03 * rng.normal(size=len(times)) * 10 ** (-3 * times / REVERBERATION_SECONDS)
    response[:48] = 0
    response[48] = 1
    far_end_echo = apply_clock_drift(fftconvolve(far_end, response)[: len(far_end)], drift_ppm)
    microphone = far_end_echo * (user.std() / far_end_echo.std()) + np.pad(user, (FAR_END_SECONDS * SAMPLE_RATE, 0))
    return far_end, microphone.astype(np.float32), user


def measure_removal_db(microphone, output, start_seconds=0):
    """Over all of the far end's turn from `start_seconds` on."""
    span = slice(start_seconds * SAMPLE_RATE, FAR_END_SECONDS * SAMPLE_RATE)
    return measure_level_db(microphone[span]) - measure_level_db(output[span])


def measure_user_gain_db(user, output):
    return measure_level_db(output[FAR_END_SECONDS * SAMPLE_RATE :][: len(user)]) - measure_level_db(user)


@pytest.mark.parametrize(
    ("lost_samples", "drift_ppm"), [(0, 0), (4800, 0), (0, 30)], ids=["steady", "the reference loses 100 ms", "drift"]
)
def test_the_callback_removes_the_echo_and_keeps_the_user(target, interferer, lost_samples, drift_ppm):
    far_end, microphone, user = simulate_call(target, interferer, drift_ppm)
    canceller = echo.EchoCanceller(SAMPLE_RATE)
    capture = Capture(Engine(create_config("speakerA"), SAMPLE_RATE), 1, canceller)
    capture.mute_gain = 1.0
    ring = canceller.reference
    blocks = []
    for start in range(0, len(microphone), 240):
        output_position = capture.output_position
        feed_block(capture, microphone[start : start + 240])
        blocks.append(capture.output.copy_range(output_position, capture.output_position))
        if not 0 <= start - SAMPLE_RATE < lost_samples:  # it arrives after the microphone's block: the harder order
            indices = (canceller.reference_position + np.arange(240)) & ring.index_mask
            ring.samples[indices] = far_end[start : start + 240]
            canceller.reference_position += 240
    output = np.concatenate(blocks)
    assert measure_removal_db(microphone, output) > 13
    assert measure_removal_db(microphone, output, CONVERGENCE_SECONDS) > 35
    double_talk = output[FAR_END_SECONDS * SAMPLE_RATE + canceller.latency_samples :]
    assert stoi(user[: len(double_talk)], double_talk, SAMPLE_RATE) > 0.8
    assert abs(measure_user_gain_db(user, output)) < 3


def test_the_canceller_alone_removes_what_the_default_speaker_plays(desktop, target, interferer):
    far_end, microphone, user = simulate_call(target, interferer)
    desktop.add_echo_device()
    desktop.set_default("sink", "rig_speaker")
    desktop.start_live("--virtual-mic", "--echo-cancel", "--strength", 0)
    desktop.set_default("sink", "duplex")  # the reference must follow
    time.sleep(1)
    output = desktop.play_with_far_end(microphone, far_end)
    assert measure_removal_db(microphone, output) > 10
    assert measure_removal_db(microphone, output, CONVERGENCE_SECONDS) > 15
    assert abs(measure_user_gain_db(user, output)) < 3


def test_an_idle_service_releases_the_reference_too(pulse):
    pulse.start_live("--virtual-mic", "--on-demand", "--echo-cancel", "--strength", 0)
    rig.wait_until(lambda: "rtsep." not in pulse.run_pactl("list", "source-outputs"))
    with pulse.record("rtsep"):
        rig.wait_until(lambda: "rtsep.echo_reference" in pulse.run_pactl("list", "source-outputs"))
        assert pulse.passes_tone("rtsep")


def test_a_missing_library_names_its_package(monkeypatch):
    monkeypatch.setattr(echo, "LIBRARY_NAME", "libabsent.so")
    with pytest.raises(RtsepError, match="libspeexdsp1"):
        echo.EchoCanceller(SAMPLE_RATE)
