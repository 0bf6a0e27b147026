"""`rtsep live` against real audio servers, measured on the audio that they record."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

from rtsep.evaluation.measures import compute_si_sdr
from tests.live import rig
from tests.live.analysis import align_segments, make_tone
from tests.live.conftest import require_programs

SAMPLE_RATE = 48000


def measure_gain_db(server, mixture, target, source=rig.SPEAKER_MONITOR):
    mixture, target = (resample_poly(x[:80000], server.sample_rate, 16000) for x in (mixture, target))
    output = align_segments(server.play_and_record(mixture, source), mixture, server.sample_rate)
    return compute_si_sdr(output, target) - compute_si_sdr(mixture, target)


@pytest.mark.parametrize("sample_rate", [16000, 44100, 96000])
def test_the_speaker_plays_the_target(mixture, target, sample_rate):
    require_programs("pulseaudio", "pactl")
    with rig.run_pulseaudio(sample_rate) as server:
        live = server.start_live("--other", "speakerB")
        assert measure_gain_db(server, mixture, target) > 4
        assert live.interrupt()["reconnections"] == 0


@pytest.mark.parametrize("channel_gains", [(0, 1), (1, -1)], ids=["right only", "inverted"])
def test_a_stereo_microphone_keeps_its_level(pulse, channel_gains):
    pulse.add_microphone("stereo", "stereo_feed", channels=2)
    pulse.set_default("source", "stereo")
    pulse.start_live("--strength", 0)
    output = pulse.play_and_record(np.outer(make_tone(1, SAMPLE_RATE), channel_gains), sink="stereo_feed")
    assert abs(output).max() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize(("sample_rate", "period_samples"), [(8000, 128), (44100, 1024), (96000, 512)])
def test_jack_plays_and_records_the_target(mixture, target, sample_rate, period_samples):
    require_programs("jackd", "jack_lsp", "jack_wait")
    mixture, target = (resample_poly(x[:80000], sample_rate, 16000) for x in (mixture, target))
    soundfile.write("in.wav", mixture, sample_rate)
    with rig.run_jack(sample_rate, period_samples) as server:

        def list_ports(keyword):
            ports = subprocess.check_output(["jack_lsp"], env=server.env, text=True).split("\n")
            return [port for port in ports if keyword in port and not port.startswith("system")]

        live = server.start_live("--other", "speakerB", "-o", "out.wav", "--output-device", "system")
        input_ports = list_ports("in_")
        output_ports = list_ports("out_")
        recorder = server.spawn("jack_rec", "-f", "played.wav", "-d", 10, "-b", 32, output_ports[0])
        player = server.start_live("--input", "in.wav", "--strength", 0)
        player_port = next(port for port in list_ports("out_") if port not in output_ports)
        subprocess.run(["jack_connect", player_port, input_ports[0]], env=server.env)
        player.wait_for_exit()
        recorder.wait(15)
        live.interrupt()
    for name in ("played.wav", "out.wav"):
        output = align_segments(soundfile.read(name)[0], mixture, sample_rate)
        assert compute_si_sdr(output[sample_rate:], target[sample_rate:]) > 2


def test_another_program_records_from_the_virtual_microphone(desktop, mixture, target):
    live = desktop.start_live("--virtual-mic", "--other", "speakerB")
    assert re.search(r"from Remapped .* \(rig_mic\) to the microphone `rtsep`", live.messages[-1])
    desktop.set_default("source", "rtsep")  # rtsep must stay on the real one
    assert measure_gain_db(desktop, mixture, target, "rtsep") > 4
    live.interrupt()
    assert not [name for name in desktop.list_sources() if "rtsep" in name]


def test_the_virtual_microphone_uses_only_arguments_that_the_server_accepts(desktop):
    """PipeWire's are the `valid_args` of its pulse-module-null-sink.c and pulse-module-remap-source.c."""
    layout_keys = {"format", "rate", "channels", "channel_map"}
    valid_keys = {
        "module-null-sink": {"sink_name", "sink_properties", *layout_keys},
        "module-remap-source": {"source_name", "source_properties", "master", *layout_keys},
    }
    desktop.start_live("--virtual-mic")
    rows = [line.split() for line in desktop.run_pactl("list", "short", "modules").splitlines() if "=rtsep" in line]
    assert {row[1] for row in rows} == valid_keys.keys()
    extra_keys = {key for row in rows for word in row[2:] if (key := word.split("=")[0]) not in valid_keys[row[1]]}
    assert extra_keys == ({"norewinds"} if isinstance(desktop, rig.PulseAudio) else set())


def test_the_virtual_microphone_keeps_the_level(desktop):
    desktop.start_live("--virtual-mic", "--strength", 0)
    output = desktop.play_and_record(make_tone(1, SAMPLE_RATE), "rtsep")
    assert np.percentile(abs(output), 99) == pytest.approx(0.25, abs=0.005)


@pytest.mark.parametrize("options", [[], ["--virtual-mic"]])
def test_an_unplugged_microphone_is_detected_and_reconnected(pulse, options):
    live = pulse.start_live("--strength", 0, *options)
    output = "rtsep" if options else rig.SPEAKER_MONITOR
    assert pulse.passes_tone(output)
    pulse.unplug_microphone()
    live.wait_for_message("Lost")
    assert not pulse.passes_tone(output)
    pulse.add_microphone()
    live.wait_for_message("Reconnected")
    assert pulse.passes_tone(output)
    assert live.interrupt()["reconnections"] == 1


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_killed_or_frozen_server_is_detected_and_reconnected(pulse, number):
    live = pulse.start_live("--strength", 0, "--virtual-mic", "-o", "out.wav")
    assert pulse.passes_tone("rtsep")
    os.kill(pulse.pid, number)
    live.wait_for_message("Lost")
    os.kill(pulse.pid, signal.SIGCONT) if number == signal.SIGSTOP else pulse.start_daemon()
    live.wait_for_message("Reconnected")
    assert pulse.passes_tone("rtsep")
    live.interrupt()
    assert (abs(soundfile.read("out.wav")[0]) > 0.125).sum() > 0.45 * SAMPLE_RATE  # both tones


def test_ctrl_c_works_while_the_server_is_frozen(pulse):
    live = pulse.start_live("--virtual-mic")
    os.kill(pulse.pid, signal.SIGSTOP)
    assert "dropouts" in live.interrupt()


def test_a_stall_is_counted_and_the_delay_returns_to_54_ms(pulse):
    pulse.add_duplex_device()
    live = pulse.start_live("--strength", 0)
    live.send_signal(signal.SIGSTOP)
    time.sleep(0.5)
    live.send_signal(signal.SIGCONT)
    # A busy machine raises the delay for some seconds. Without the skip, 500 ms of backlog would last for minutes.
    rig.wait_until(lambda: 44 < pulse.measure_delay_ms() < 69, 30)
    assert live.interrupt()["dropouts"] >= 1


def test_the_latency_shown_is_the_one_on_the_recording(desktop):
    desktop.add_duplex_device()
    live = desktop.start_live("--strength", 0)
    assert re.search(r"from Remapped .* \(left\) to Remapped .* \(right\)", live.messages[-1])
    time.sleep(1)
    errors_ms = [desktop.measure_delay_ms() - desktop.get_status()["latency_ms"] for _ in range(5)]
    assert abs(np.median(errors_ms)) < 15  # half of what the devices' buffers add


def test_the_latency_shown_stays_right_after_the_server_stalls(desktop):
    desktop.add_duplex_device()
    desktop.start_live("--strength", 0)
    time.sleep(1)
    for _ in range(3):
        os.kill(desktop.pid, signal.SIGSTOP)
        time.sleep(0.08)
        os.kill(desktop.pid, signal.SIGCONT)
        time.sleep(0.2)
    errors_ms = [desktop.measure_delay_ms() - desktop.get_status()["latency_ms"] for _ in range(5)]
    assert abs(np.median(errors_ms)) < 15


def test_feedback_is_held_under_full_scale_and_muted(pulse, target):
    pulse.run_pactl("set-source-volume", "rig_mic", "6dB")
    live = pulse.start_live("--strength", 0)
    pulse.connect(rig.SPEAKER_MONITOR, "rig_feed")
    with pulse.record() as recording:
        pulse.play(resample_poly(target[:16000], 3, 1))
        live.wait_for_message("headphones")
        time.sleep(0.6)
    assert 0.3 < abs(recording[0]).max() < 0.85
    assert abs(recording[0][-SAMPLE_RATE // 4 :]).max() < 1e-4


def test_loopback_measures_a_round_trip_or_reports_none(pulse):
    devices = "--input-device", "rig_loop", "--output-device", "rig_loop"
    connected = pulse.start_command("selftest", "--loopback", "--json", *devices)
    assert 15 < json.loads(connected.wait_for_exit(rig.COMPILE_TIMEOUT_SECONDS))["round_trip_ms"] < 150
    unconnected = pulse.start_command("selftest", "--loopback")
    assert "did not come back" in unconnected.wait_for_exit(30)
    assert unconnected.process.returncode == 1


def get_only_error(server, *options):
    command = server.start_command("live", "--target", "speakerA", *options)
    command.wait_for_exit()
    assert command.process.returncode == 1
    (message,) = command.messages
    return message


def test_devices_are_listed_and_a_wrong_one_is_named(pulse):
    assert "rig_mic" in pulse.start_command("devices").wait_for_exit()
    assert "'nowhere'. `rtsep devices`" in get_only_error(pulse, "--input-device", "nowhere")


def test_a_missing_pulse_device_names_its_package(pulse):
    Path(pulse.env["ALSA_CONFIG_PATH"]).write_text("pcm.default { type null }")
    assert "libasound2-plugins" in get_only_error(pulse, "--virtual-mic")
    assert "rtsep" not in pulse.list_sources()


def test_a_failed_pactl_has_its_own_message_shown(pulse):
    pulse.kill_daemon()
    assert "Connection refused" in get_only_error(pulse, "--virtual-mic")


def test_the_terminal_display_and_its_keys(pulse, colleague, runtime_directory):
    require_programs("tmux")

    def run_tmux(*arguments):
        return subprocess.check_output(["tmux", "-S", runtime_directory / "tmux", *arguments], env=pulse.env, text=True)

    def press_keys(keys, expected_text):
        run_tmux("send-keys", keys)
        rig.wait_until(lambda: expected_text in run_tmux("capture-pane", "-p"), rig.COMPILE_TIMEOUT_SECONDS)

    run_tmux("new-session", "-d", "-x", "80", "-y", "24", "bash --norc")
    pulse.callback(os.kill, int(run_tmux("display-message", "-p", "#{pid}")), signal.SIGTERM)
    press_keys(f"{sys.executable} -m rtsep live --target speakerA\n", "strength 100%")
    speech = resample_poly(colleague[:32000], 3, 1)
    assert pulse.play_and_record(speech).std() < 0.2 * speech.std()
    press_keys("b", "BYPASSED")
    assert pulse.play_and_record(speech).std() > 0.7 * speech.std()
    press_keys("m", "MUTED")
    time.sleep(0.3)
    assert not pulse.passes_tone()
    press_keys("b-", "strength 90%")
    press_keys("q", "real-time factor")
