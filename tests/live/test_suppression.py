"""The warning that speech is being removed, and its desktop notification."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

import rtsep
from rtsep.cli.suppression_alert import SuppressionAlert
from rtsep.live.messages import Controls, Job, Report
from rtsep.live.suppression import SuppressionDetector
from tests.live import rig
from tests.live.analysis import measure_level_db

# The input's RMS, the output's RMS and the presence.
KEPT = 0.05, 0.05, 0.95
REMOVED = 0.05, 0.001, 0.04
SILENCE = 0.001, 0.0, 0.0


def run_detector(turns, **controls):
    """turns: (levels, seconds) pairs. Each input sample holds the index of its turn."""
    detector = SuppressionDetector()
    now = 0.0
    for index, ((input_rms, output_rms, presence), seconds) in enumerate(turns):
        report = Report(0.05, True, None, input_rms, input_rms, output_rms, presence, True, 25.0, 0.1, 0)
        for _ in range(round(seconds / report.seconds)):
            now += report.seconds
            detector.update(report, np.full(1, index), Controls(**controls), now)
    return detector


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        pytest.param([(REMOVED, 9)], True, id="never recognised"),
        pytest.param([(REMOVED, 7)], False, id="a short turn"),
        pytest.param([(SILENCE, 60)], False, id="silence"),
        pytest.param([(KEPT, 2), (REMOVED, 9)], True, id="only the first words pass"),
        pytest.param([(KEPT, 0.5), (REMOVED, 1)] * 10, True, id="a third passes"),
        pytest.param([(KEPT, 4), (REMOVED, 240)], False, id="a colleague's long turn"),
        pytest.param([(KEPT, 4), (SILENCE, 300), (REMOVED, 9)], True, id="recognised long ago"),
        pytest.param([(REMOVED, 9), (KEPT, 4)], False, id="recognised at last"),
        pytest.param([(REMOVED, 9), (SILENCE, 31)], False, id="the speech has ended"),
        pytest.param([(REMOVED, 5), (SILENCE, 31)] * 3 + [(REMOVED, 5)], False, id="occasional remarks"),
    ],
)
def test_the_warning_depends_on_recent_recognition(turns, expected):
    assert run_detector(turns).has_warning == expected


@pytest.mark.parametrize("control", ["is_muted", "is_bypassed"])
def test_there_is_no_warning_while_muted_or_bypassed(control):
    assert not run_detector([(REMOVED, 20)], **{control: True}).has_warning


def test_the_speech_to_learn_is_the_latest_that_was_removed():
    samples = run_detector([(REMOVED, 20), (REMOVED, 12), (SILENCE, 20)]).copy_speech()
    assert 0 not in samples
    assert (samples == 1).mean() > 0.9


def test_alerts_are_rate_limited():
    notices = []
    alert = SuppressionAlert(SimpleNamespace(job=Job(None), update_controls=print), notices.append)
    alert_times = []
    for now in range(250):
        alert.update(now % 20 < 10, now)
        alert_times += [now] * (len(notices) - len(alert_times))
    alert.close()
    assert alert_times == [0, 120, 240]


@pytest.fixture
def warned_live(pulse, display, voice_path, colleague):
    """`rtsep live`, once it has warned about a user who does not match the enrolment. The user goes on speaking."""
    voice_path.rename(voice_path.with_stem("<i>me"))
    display.start_notification_server()
    live = pulse.start_live("--virtual-mic", target="<i>me")
    pulse.play(np.tile(resample_poly(colleague, 3, 1), 10))
    rig.wait_until(display.count_notifications, 40)
    return live


def test_the_notification_bypasses(pulse, display, warned_live):
    status = pulse.get_status()
    assert status["suppression_warning"]
    assert "WARNING: removing loud speech" in pulse.run_control("status")
    display.choose_action("Bypass")
    rig.wait_until(lambda: pulse.get_status().items() >= {"bypass": True, "suppression_warning": False}.items())
    rig.wait_until(lambda: not display.count_notifications())
    (body,) = display.list_closed_notifications()
    assert "&lt;i&gt;me" in body


def test_the_notification_learns_the_removed_speech(pulse, display, warned_live, colleague):
    initial_count = rtsep.load_voice("<i>me").counts.sum()
    display.choose_action("learn")
    warned_live.wait_for_message("Reloaded <i>me", 30)
    assert rtsep.load_voice("<i>me").counts.sum() > initial_count + 800
    with pulse.record("rtsep") as recording:
        time.sleep(len(colleague) / 16000)
    assert measure_level_db(recording[0]) > measure_level_db(colleague) - 3
    assert not pulse.get_status()["suppression_warning"]
    assert any("Added the last" in body for body in display.list_closed_notifications())


def test_a_long_turn_after_the_user_raises_no_warning(no_server, target, interferer):
    soundfile.write("in.wav", np.concatenate([target, interferer, interferer]), 16000)
    live = no_server.start_live("--input", "in.wav", "-o", "out.wav", "--other", "speakerB")
    live.wait_for_exit(60)
    input_rms, output_rms = (
        soundfile.read(name, frames=800 * 480)[0].reshape(-1, 800).std(1) for name in ("in.wav", "out.wav")
    )
    suppressed_seconds = 0.05 * ((input_rms > 0.005) & (output_rms < 0.2 * input_rms)).sum()
    assert suppressed_seconds > 9  # enough for a warning, had the user not spoken
    assert "muted for a while" not in "".join(live.messages)
