import io
import json
import re
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import soundfile

import rtsep
from rtsep.constants import METHODS, PRESETS_DIRECTORY
from rtsep.evaluation.measures import compute_si_sdr
from rtsep.tracker.worker import TrackerWorker


def test_demo_reports_the_gain_of_the_file_it_writes(cli, target, mixture):
    gain = float(re.search(r"([\d.]+) dB", cli("demo")[0])[1])
    assert gain == pytest.approx(
        compute_si_sdr(soundfile.read("rtsep-demo/separated.wav")[0], target) - compute_si_sdr(mixture, target),
        abs=0.06,
    )
    assert "rtsep-demo-2" in cli("demo")[0]


def test_selftest_measures_the_latency(shell):
    result = json.loads(shell("rtsep selftest --json || true").stdout)
    assert result["latency_ms"] == rtsep.Separator("speakerA").latency_samples / 16 <= 25
    assert 0 < result["hop_ms"]["median"] <= result["hop_ms"]["p99"] <= result["hop_ms"]["worst"]


def test_selftest_does_not_count_the_speaker_models_time(cli, monkeypatch, pretrained_model):
    """The clock is simulated: it advances only while the timed thread runs the tracker, or waits for it."""
    clock = SimpleNamespace(seconds=0.0)
    process_segments = TrackerWorker.process_segments

    def process_segments_slowly(worker):
        clock.seconds += 0.02 * (threading.current_thread() is threading.main_thread())
        process_segments(worker)

    monkeypatch.setattr(TrackerWorker, "process_segments", process_segments_slowly)
    monkeypatch.setattr("rtsep.cli.selftest.time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    assert json.loads(cli("selftest", "--json", "--speaker-model", pretrained_model)[0])["hop_ms"]["worst"] == 0


@pytest.mark.parametrize(
    ("ms_per_pair", "expected_advice"),
    [(1, "Use --top-n 8, which kept up"), (5, "Use --top-n 1, which kept up"), (20, "Close other programs")],
)
def test_a_failed_selftest_suggests_the_largest_top_n_that_meets_the_deadline(
    cli, monkeypatch, ms_per_pair, expected_advice
):
    """The clock is simulated: each hop takes `ms_per_pair` for each of its top_n pairs."""
    clock = SimpleNamespace(seconds=0.0)

    class SlowSeparator(rtsep.Separator):
        def __init__(self, *arguments, top_n, **options):
            self.hop_seconds = top_n * ms_per_pair / 1000
            super().__init__(*arguments, top_n=top_n, **options)

        def process(self, block):
            clock.seconds += self.hop_seconds
            return super().process(block)

    monkeypatch.setattr("rtsep.cli.selftest.Separator", SlowSeparator)
    monkeypatch.setattr("rtsep.cli.selftest.time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    assert re.search(f"FAIL.*{expected_advice}", cli("selftest", "--method", "soft-mask", "--top-n", 40, expect=1)[0])


def test_demo_can_write_to_standard_output(shell, mixture):
    assert len(soundfile.read(io.BytesIO(shell("rtsep demo -o -").stdout))[0]) == len(mixture)


def test_eval_with_paper_does_not_depend_on_the_recordings_levels(cli, target, interferer):
    soundfile.write("a.wav", target, 16000)
    scores = []
    for gain in (1, 0.05):
        soundfile.write("b.wav", gain * interferer, 16000, "FLOAT")
        scores.append(json.loads(cli("eval", "a.wav", "b.wav", "--paper", "--json")[0])["soft-mask"]["snr_db"])
    assert scores[1] == pytest.approx(scores[0], abs=0.1)


def test_eval_measures_every_method(cli):
    clips = PRESETS_DIRECTORY / "speakerA.flac", PRESETS_DIRECTORY / "speakerB.flac"
    rows = json.loads(cli("eval", *clips, "--ratio", -3, "--json", "--plot", "all.png")[0])
    assert list(rows) == ["mixture", *METHODS]
    assert rows["mixture"]["snr_db"] == -3
    assert all(rows["refined"][key] > rows["mixture"][key] for key in ("snr_db", "si_sdr_db", "stoi"))
    assert Path("all.png").stat().st_size > 10000


@pytest.mark.parametrize("command", [["live"], ["separate", "a.wav", "-o", "b.wav"]])
def test_an_unknown_voice_lists_the_known_ones(assert_refused, command):
    assert "speakerA, speakerB" in assert_refused(*command, "--target", "nobody")


@pytest.mark.parametrize("arguments", [["--top-n", "-1"], ["--strength", "nan"], ["--method", "x"], ["--nope"]])
def test_a_bad_option_gets_one_line(assert_refused, arguments):
    assert arguments[0] in assert_refused("live", "--target", "speakerA", *arguments, expect=2)


@pytest.mark.parametrize("command", ["voices", "--help"])
def test_quick_commands_do_not_import_numpy(shell, command):
    imported = shell(f"python -X importtime -m rtsep {command}").stderr
    assert b"rtsep.cli" in imported
    assert b"numpy" not in imported


def test_separating_imports_neither_torch_nor_portaudio(shell):
    imported = shell("python -X importtime -m rtsep demo").stderr
    assert b"numba" in imported
    assert not re.search(rb"\| +(torch|sounddevice)\n", imported)
