"""`rtsep control`."""

import json
import os
import socket
import stat
import time
from multiprocessing.connection import Client
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

import rtsep
from tests.live import rig
from tests.live.analysis import make_tone, measure_level_db


@pytest.fixture
def tone_live(no_server):
    """`rtsep live` on a long tone, recorded to out.wav."""
    soundfile.write("in.wav", make_tone(120, 16000), 16000, "FLOAT")
    return no_server.start_live("--input", "in.wav", "-o", "out.wav", "--strength", 0, "--method", "soft-mask")


def test_mute_is_digital_silence_and_survives_a_reconnection(desktop):
    live = desktop.start_live("--virtual-mic", "--strength", 0)
    assert desktop.run_control("mute").startswith("Muted")
    time.sleep(0.3)
    desktop.play(make_tone(60, 48000))
    with desktop.record("rtsep") as recording:
        time.sleep(1)
        desktop.unplug_microphone()
        live.wait_for_message("Lost")
        live.wait_for_message("No microphone")
        assert desktop.get_status().items() >= {"state": "disconnected", "muted": True}.items()
        desktop.add_microphone()
        live.wait_for_message("Reconnected")
        time.sleep(0.5)
        rig.wait_until(lambda: desktop.count_recorders("rtsep") == 1)
    assert not recording[0].any()
    desktop.run_control("toggle-mute")
    assert desktop.passes_tone("rtsep")
    desktop.run_control("stop")
    live.wait_for_exit()
    assert live.process.returncode == 0
    assert "rtsep" not in desktop.list_sources()


def test_bypass_lets_another_talker_through(desktop, colleague):
    speech = resample_poly(colleague[:32000], 3, 1)

    def measure_gain_db():
        output = desktop.play_and_record(speech, "rtsep")
        return 10 * np.log10((output @ output + 1e-20) / (speech @ speech))

    desktop.start_live("--virtual-mic")
    assert measure_gain_db() < -10
    desktop.run_control("bypass", "on")
    assert measure_gain_db() > -2


def test_a_new_target_takes_over_from_the_old_one(no_server, target):
    soundfile.write("in.wav", np.tile(target, 10), 16000)
    options = "--input", "in.wav", "-o", "out.wav", "--method", "soft-mask"
    live = no_server.start_live(*options, target="speakerB")
    rig.wait_until(lambda: Path("out.wav").exists() and Path("out.wav").stat().st_size > 1000)
    no_server.run_control("target", "speakerA")
    switch_position = soundfile.info("out.wav").frames + 16000
    rig.wait_until(lambda: soundfile.info("out.wav").frames > switch_position + 48000, 30)
    live.interrupt()
    span = slice(switch_position, switch_position + 48000)
    output = soundfile.read("out.wav")[0][span]
    samples = soundfile.read("in.wav", span.stop + 16000)[0]
    errors_db = {
        name: measure_level_db(output - rtsep.separate(samples, 16000, name, method="soft-mask")[span])
        for name in ("speakerA", "speakerB")
    }
    assert errors_db["speakerA"] < errors_db["speakerB"] - 6


def test_changes_make_no_clicks(no_server, tone_live):
    requests = "mute", "unmute", "strength 1", "target speakerB", "target speakerA", "bypass on", "bypass off", "mute"
    for request in requests:
        no_server.run_control(*request.split())
        time.sleep(0.25)
    no_server.run_control("stop")
    tone_live.wait_for_exit()
    output = soundfile.read("out.wav")[0]
    # A tone obeys this recurrence, and so nearly does one whose gain changes smoothly. A cut leaves up to 0.25.
    prediction_error = output[2:] - 2 * np.cos(2 * np.pi * 440 / 16000) * output[1:-1] + output[:-2]
    assert abs(prediction_error[100:]).max() < 0.01
    assert abs(output).max() > 0.24
    assert not output[-1600:].any()


def test_status_shows_each_change(no_server, tone_live):
    for request in ("strength 0.25", "bypass on", "target SPEAKERB", "toggle-mute"):
        no_server.run_control(*request.split())
    status = no_server.get_status()
    assert status.items() >= {"muted": True, "bypass": True, "strength": 0.25, "target": "speakerB"}.items()
    assert status["latency_ms"] == pytest.approx(25, abs=0.1)
    assert {"presence", "dropouts"} <= status.keys()


def test_bypass_toggles(no_server, tone_live):
    assert ["bypassed" in no_server.run_control("bypass", "toggle") for _ in range(2)] == [True, False]


def test_status_shows_the_input_and_output_levels(no_server, tone_live):
    expected_db = pytest.approx(measure_level_db(make_tone(1, 16000)), abs=0.5)
    rig.wait_until(lambda: no_server.get_status()["output_db"] == expected_db)
    no_server.run_control("mute")
    rig.wait_until(lambda: no_server.get_status()["output_db"] == -100)
    assert no_server.get_status()["input_db"] == expected_db
    assert "in -15 dB, out -100 dB" in no_server.run_control("status")


def test_a_bad_request_changes_nothing(no_server, tone_live, assert_refused, runtime_directory):
    Path("damaged.voice").write_text("not a voice")
    assert "damaged.voice" in assert_refused("control", "target", "damaged.voice")
    assert "No voice 'nobody'" in assert_refused("control", "target", "nobody")
    assert "between 0 and 1" in assert_refused("control", "strength", "2", expect=2)
    address = str(runtime_directory / "rtsep/live.sock")
    for request in (b"{", b"[]", b'{"action": "strength", "value": NaN}'):
        with Client(address) as connection:
            connection.send_bytes(request)
            assert "error" in json.loads(connection.recv_bytes())
    with socket.socket(socket.AF_UNIX) as silent_client:
        silent_client.connect(address)
        assert no_server.get_status().items() >= {"target": "speakerA", "strength": 0, "state": "running"}.items()


def test_only_the_user_can_reach_the_socket(tone_live, assert_refused, runtime_directory):
    directory = runtime_directory / "rtsep"
    assert (directory / "live.sock").is_socket()
    assert (directory.stat().st_uid, stat.S_IMODE(directory.stat().st_mode)) == (os.getuid(), 0o700)
    directory.chmod(0o755)
    assert "mode 700" in assert_refused("control", "status")


def test_control_says_when_nothing_is_running(tone_live, assert_refused):
    tone_live.process.kill()  # leaves the socket's file
    tone_live.wait_for_exit()
    assert "not running" in assert_refused("control", "mute")
