"""`rtsep enroll --record`."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import resample_poly

import rtsep
from rtsep.cli.recording import describe_voice_check, measure_source_levels
from rtsep.evaluation.measures import compute_si_sdr
from tests.live import rig


def run_enrollment(server, speech, seconds):
    command = server.start_command("enroll", "me", "--record", seconds)
    command.wait_for_message("Read this aloud", rig.COMPILE_TIMEOUT_SECONDS)
    server.play(resample_poly(speech, 3, 1).clip(-1, 1))
    return command.wait_for_exit(rig.COMPILE_TIMEOUT_SECONDS), command.messages


def test_a_recorded_voice_is_checked_and_separates(pulse, target, mixture):
    output, _ = run_enrollment(pulse, target, 7)
    target_percent, interferer_percent = map(
        int, re.search(r"(\d+)% of your voice.* (\d+)% of theirs", output).groups()
    )
    assert target_percent > 50
    assert interferer_percent < 25
    assert "poor" not in output
    assert compute_si_sdr(rtsep.separate(mixture, 16000, "me"), target) > 4


@pytest.mark.parametrize(("gain", "expected_text"), [(40, "clipping"), (0.003, "too quiet")])
def test_a_bad_recording_is_refused(pulse, target, gain, expected_text):
    assert expected_text in run_enrollment(pulse, gain * target, 2)[1][-1]
    assert not list(Path("home").rglob("*.voice"))


def test_the_check_calls_the_wrong_voice_poor(target):
    assert "poor" in describe_voice_check(rtsep.load_voice("speakerB"), target, 16000, "bundled")


def test_source_levels_match_known_gains(target, interferer):
    sources = [target, np.resize(interferer, len(target))]
    assert measure_source_levels(0.5 * sources[0] + 0.1 * sources[1], sources) == pytest.approx([-6.02, -20], abs=0.01)
