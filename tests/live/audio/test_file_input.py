"""`rtsep live --input FILE`, which needs no audio server."""

import json
import os
import signal
import sys
import wave
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal
from scipy.signal import resample_poly

import rtsep
from rtsep.cli.status import Status
from rtsep.cli.suppression_alert import SuppressionAlert
from rtsep.live.messages import Job, Report
from rtsep.live.suppression import SuppressionDetector
from tests.live.conftest import require_programs
from tests.live.rig import RTSEP, wait_until

REPORT = Report(0.05, True, None, 0.3, 0.05, 0.05, 0.0, True, 25.0, 0.1, 0)


@pytest.mark.parametrize("sample_rate", [16000, 22050, 48000])
def test_it_writes_what_separate_writes(cli, mixture, sample_rate):
    soundfile.write(
        "in.wav", resample_poly(mixture[: 64001 if sample_rate == 16000 else 16001], sample_rate, 16000), sample_rate
    )
    summary = json.loads(cli("live", "--target", "speakerA", "--input", "in.wav", "-o", "live.wav", "--json")[0])
    cli("separate", "in.wav", "--target", "speakerA", "-o", "file.wav")
    assert Path("live.wav").read_bytes() == Path("file.wav").read_bytes()
    assert summary["seconds"] == pytest.approx(soundfile.info("in.wav").duration, abs=0.01)
    assert 24 < summary["latency_ms"] < 28


def test_without_a_target_it_writes_what_the_api_gives(cli, target, colleague):
    soundfile.write("in.wav", np.concatenate([target[:64000], 0.3 * colleague[:32000]]), 16000, "FLOAT")
    assert "Keeping the nearest talker" in "".join(cli("live", "--input", "in.wav", "-o", "live.wav"))
    assert_array_equal(soundfile.read("live.wav")[0], rtsep.separate(*soundfile.read("in.wav"), None))


def test_track_picks_the_audio_track(cli, shell, target, interferer):
    require_programs("ffmpeg")
    soundfile.write("1.wav", target[:8000], 16000)
    soundfile.write("2.wav", interferer[:8000], 16000)
    shell("ffmpeg -i 1.wav -i 2.wav -map 0 -map 1 -c copy both.mkv")
    cli("live", "--input", "both.mkv", "--track", 2, "--strength", 0, "-o", "out.wav")
    assert_array_equal(soundfile.read("out.wav")[0], soundfile.read("2.wav")[0])


@pytest.mark.parametrize(
    ("arguments", "expected_message"), [(["--target", "anyone"], "leave out --target"), (["--learn"], "--target")]
)
def test_options_that_need_an_enrolled_target_are_refused(assert_refused, mixture_file, arguments, expected_message):
    assert expected_message in assert_refused("live", "--input", mixture_file, "-o", "out.wav", *arguments)


def test_duration_is_exact(cli, mixture_file):
    cli("live", "--target", "speakerA", "--input", mixture_file, "-o", "out.flac", "--duration", 0.5)
    assert soundfile.info("out.flac").frames == 8000


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_recording_opens_after_any_ending(no_server, mixture, number):
    soundfile.write("in.wav", mixture, 16000)
    live = no_server.start_live("--input", "in.wav", "-o", "out.wav", "--strength", 0)
    wait_until(lambda: Path("out.wav").exists() and Path("out.wav").stat().st_size > 20000)
    live.send_signal(number)
    live.wait_for_exit()
    assert live.process.returncode == (-number if number == signal.SIGKILL else 0)
    with wave.open("out.wav") as recording:
        samples = np.frombuffer(recording.readframes(10**6), np.int16)
    assert 8000 < len(samples) < len(mixture)
    assert_array_equal(samples, soundfile.read("in.wav", len(samples), dtype="int16")[0])


def test_a_full_disk_keeps_what_was_written(no_server, mixture_file):
    no_server.start_live("--input", mixture_file, "-o", "warm.wav").interrupt()
    live = no_server.start_live(
        "--input", mixture_file, "-o", "out.wav", program=["bash", "-c", 'ulimit -f 40; "$@"', "-", *RTSEP]
    )
    live.wait_for_exit()
    assert live.process.returncode == 1
    assert "room on the disk" in live.messages[-1]
    with wave.open("out.wav") as recording:
        assert len(recording.readframes(10**6)) == 2 * recording.getnframes() > 30000


def test_a_stuck_disk_loses_nothing(no_server, mixture):
    soundfile.write("in.wav", resample_poly(mixture[:64000], 3, 1), 48000)
    os.mkfifo("slow.wav")  # takes nothing until it is read
    live = no_server.start_live("--input", "in.wav", "-o", "slow.wav", "--strength", 0, "--duration", 2)
    with pytest.raises(AssertionError):
        wait_until(lambda: live.process.poll() is not None, 3)
    assert Path("slow.wav").read_bytes()[80:] == soundfile.read("in.wav", 96000, dtype="int16")[0].tobytes()


def test_a_bad_input_leaves_no_recording(assert_refused):
    Path("in.wav").write_text("not audio")
    assert "damaged" in assert_refused("live", "--target", "speakerA", "--input", "in.wav", "-o", "out.wav")
    assert not Path("out.wav").exists()


def test_a_missing_portaudio_is_named(assert_refused, monkeypatch, tmp_path):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    monkeypatch.syspath_prepend(tmp_path)
    assert "libportaudio2" in assert_refused("live", "--target", "speakerA")


@pytest.mark.parametrize(("output_rms", "warning_count"), [(0.001, 1), (0.05, 0)])
def test_long_muting_of_loud_speech_is_reported_once(output_rms, warning_count):
    job = Job(Path("me.voice"), input_file=Path("in.wav"))
    report = REPORT._replace(output_rms=output_rms)
    warnings = []
    detector = SuppressionDetector()
    alert = SuppressionAlert(
        SimpleNamespace(job=job, update_controls=print, learn_suppressed_speech=print), warnings.append
    )
    for index in range(2000):
        detector.update(report, np.zeros(1), job.controls, index * report.seconds)
        alert.update(detector.has_warning, index * report.seconds)
    alert.close()
    assert sum("enrol afresh" in line for line in warnings) == warning_count


def test_the_real_time_factor_is_the_load_weighted_by_duration():
    status = Status()
    status.update(REPORT._replace(seconds=1.0, cpu_load=0.1))
    status.update(REPORT._replace(seconds=3.0, cpu_load=0.5))
    assert status.create_summary()["real_time_factor"] == 0.4


@pytest.mark.parametrize(
    ("statement", "expected_text"),
    [
        ("raise LookupError('no such card')", "LookupError: no such card"),
        ("import os; os.write(2, b'free(): invalid pointer'); os.abort()", "(Aborted): free(): invalid pointer"),
    ],
)
def test_a_crashed_worker_has_its_own_message_shown(assert_refused, monkeypatch, tmp_path, statement, expected_text):
    (tmp_path / "sounddevice.py").write_text(statement)
    monkeypatch.syspath_prepend(tmp_path)
    assert expected_text in assert_refused("live", "--target", "speakerA")


def test_modules_in_the_working_directory_are_not_imported(no_server, mixture_file):
    Path("pickle.py").write_text("raise SystemExit('shadowed')")
    arguments = "--input", mixture_file, "-o", "out.wav", "--duration", 0.2
    live = no_server.start_live(*arguments, program=[Path(sys.executable).with_name("rtsep")])
    assert json.loads(live.wait_for_exit())["seconds"] == 0.2


def test_verbose_shows_the_log_of_the_worker(no_server, mixture_file):
    live = no_server.start_live("--input", mixture_file, "-o", "out.wav", "--verbose")
    live.wait_for_message("rtsep.live.worker: Input: mixture.wav")
