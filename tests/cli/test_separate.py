import os
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import resample_poly

import rtsep
from rtsep.constants import PRESETS_DIRECTORY
from rtsep.evaluation.measures import compute_si_sdr, compute_snr, estimate_delay
from rtsep.io.reading import read_recording

needs_ffmpeg = pytest.mark.skipif(not (shutil.which("ffmpeg") and shutil.which("sox")), reason="needs ffmpeg and sox")
TARGET_ARGUMENTS = "--target", "speakerA"
SEPARATE_COMMAND = sys.executable, "-m", "rtsep", "separate", *TARGET_ARGUMENTS


@pytest.fixture
def clip(mixture):
    return mixture[:80000]


@pytest.fixture
def run_separate(cli):
    def run(path, *options):
        cli("separate", path, *TARGET_ARGUMENTS, "-o", "out.wav", "--force", *options)
        return soundfile.read("out.wav", dtype="float32")

    return run


@pytest.mark.parametrize(
    ("name", "subtype", "rate"),
    [
        *[("a.wav", subtype, 16000) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")],
        ("a.wav", "ULAW", 8000),
        ("a.flac", "PCM_24", 192000),
        ("a.aiff", "PCM_16", 44100),
        ("a.ogg", "VORBIS", 22050),
        ("a.ogg", "OPUS", 48000),
        ("a.mp3", "MPEG_LAYER_III", 44100),
    ],
)
def test_each_format_matches_its_decoded_samples(run_separate, clip, name, subtype, rate):
    soundfile.write(name, resample_poly(clip, rate, 16000), rate, subtype)
    output, output_rate = run_separate(name)
    assert output_rate == rate
    assert compute_snr(output, rtsep.separate(soundfile.read(name)[0], rate, "speakerA")) > 40


def test_a_tag_that_is_not_utf_8_does_not_matter(clip):
    soundfile.write("plain.mp3", clip, 16000)
    title = "Entrevista a José".encode("latin-1").ljust(125, b"\0")
    Path("tagged.mp3").write_bytes(Path("plain.mp3").read_bytes() + b"TAG" + title)
    assert_array_equal(
        read_recording(Path("tagged.mp3"))[0][: len(clip)], read_recording(Path("plain.mp3"))[0][: len(clip)]
    )


@pytest.mark.parametrize(
    ("transform", "offset"),
    [
        (lambda x: np.stack([x, x], 1), 0),
        (lambda x: np.stack([0 * x, x], 1), 0),
        (lambda x: np.stack([x, -x], 1), 0),
        (lambda x: np.stack([0 * x + 0.2, 0 * x, x, 0 * x, 0 * x, 0 * x], 1), 0),
        (lambda x: x + 0.25, 0.25),
        (lambda x: x * 32768, 0),
    ],
    ids=["stereo", "right only", "flipped", "centre of six", "offset", "16-bit scale"],
)
def test_layouts_and_scales_match_mono(run_separate, clip, transform, offset):
    """The engine removes an offset. Its 8-bit layers amplify the last bit of a sample."""
    soundfile.write("a.wav", transform(clip), 16000, "FLOAT")
    assert_array_equal(read_recording(Path("a.wav"))[0], clip + offset)
    assert compute_snr(run_separate("a.wav")[0], rtsep.separate(clip, 16000, "speakerA")) > 40


@pytest.mark.parametrize(
    "name", ["MY TAKE.WAV", "no suffix", "wrong.mp3", "x.raw", "http:$(é) 音声;'.wav", os.fsdecode(b"\xff.wav")]
)
def test_file_name_does_not_change_the_output(run_separate, mixture_file, name):
    shutil.copy(mixture_file, name)
    assert_array_equal(run_separate(name)[0], run_separate(mixture_file)[0])


@needs_ffmpeg
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "output_arguments",
    ["a.m4a", "-ar 48000 -ac 2 a.webm", "-f lavfi -i color=s=32x32:d=3 -c:v mpeg4 a.mp4", "-q:a 4 -write_xing 0 a.mp3"],
)
def test_encoded_input_matches_ffmpegs_decoded_samples(run_separate, shell, mixture_file, output_arguments):
    name = output_arguments.split()[-1]
    shell(
        f"ffmpeg -i {mixture_file} {output_arguments}; ffmpeg -i {name} -af 'pan=mono|c0=c0' -c:a pcm_f32le plain.wav"
    )
    output = run_separate(name)[0]
    expected = run_separate("plain.wav")[0]
    assert 0 <= len(expected) - len(output) < 1024  # newer decoders drop AAC's padding
    assert compute_snr(output[:-2000], expected[: len(output) - 2000]) > 30


@needs_ffmpeg
@pytest.mark.parametrize("container", ["wav", "flac"])
def test_a_file_saved_from_a_pipe_is_read_to_its_end(run_separate, shell, mixture_file, container):
    shell(f"ffmpeg -i {mixture_file} -f {container} - | cat > a.{container}")
    assert_array_equal(run_separate(f"a.{container}")[0], run_separate(mixture_file)[0])


@pytest.mark.parametrize("suffix", ["flac", "AIFF", "ogg", "opus", "mp3", "m4a"])
@pytest.mark.parametrize("rate", [16000, 44100])
def test_the_output_format_follows_the_suffix_and_is_aligned(cli, clip, suffix, rate):
    soundfile.write("a.wav", resample_poly(clip, rate, 16000), rate)
    cli("separate", "a.wav", *TARGET_ARGUMENTS, "-o", f"out.{suffix}", "--strength", 0)
    output, output_rate = read_recording(Path(f"out.{suffix}"))
    assert output_rate == (48000 if (suffix, rate) == ("opus", 44100) else rate)
    assert abs(len(output) - 5 * output_rate) <= (1024 if suffix == "m4a" else 0)
    assert compute_snr(resample_poly(output, 16000, output_rate)[: len(clip)], clip) > 10


def test_strength_0_copies_every_sample_to_a_plain_wav(run_separate, mixture_file):
    assert_array_equal(run_separate(mixture_file, "--strength", 0)[0], soundfile.read(mixture_file)[0])
    with wave.open("out.wav") as plain:
        assert plain.getnframes() == 48000


@pytest.mark.parametrize("gain", [1, 30])
def test_the_target_and_the_rest_sum_to_the_input_even_in_overload(run_separate, clip, gain):
    soundfile.write("a.wav", (gain * clip).clip(-1, 1), 16000)
    output = run_separate("a.wav", "--rest", "rest.flac")[0]
    assert_allclose(output + soundfile.read("rest.flac")[0], soundfile.read("a.wav")[0], atol=2.1 / 32768)


def test_several_targets_are_all_kept_and_none_twice(run_separate, target, interferer, mixture):
    x = np.concatenate([target, interferer, mixture])
    soundfile.write("a.wav", x, 16000)
    assert compute_snr(run_separate("a.wav", "--target", "speakerB")[0], x) > 10


def test_split_writes_a_track_for_each_talker(cli, mixture, target):
    soundfile.write("a.wav", mixture, 16000)
    cli("separate", "a.wav", *TARGET_ARGUMENTS, "--other", "speakerB", "--split", "tracks")
    for name, reference in (("speakerA", target), ("speakerB", mixture - target)):
        assert compute_si_sdr(soundfile.read(f"tracks/{name}.wav")[0], reference) > 6


def test_turns_and_plot(run_separate, target, colleague):
    soundfile.write("my talk.wav", np.concatenate([colleague[:64000], target[:64000], colleague[64000:128000]]), 16000)
    output = run_separate("my talk.wav", "--rttm", "t.rttm", "--labels", "t.txt", "--plot", "p.png")[0]
    turns = [line.split() for line in Path("t.rttm").read_text().splitlines()]
    assert {(turn[1], turn[7], len(turn)) for turn in turns} == {("my_talk", "speakerA", 10)}
    spans = [(float(turn[3]), float(turn[3]) + float(turn[4])) for turn in turns]
    assert_allclose((spans[0][0], spans[-1][1]), (4, 8), atol=0.5)
    assert_allclose(np.loadtxt("t.txt", usecols=(0, 1), ndmin=2), spans, atol=0.002)
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    assert_array_equal(output, run_separate("my talk.wav")[0])


def test_a_batch_continues_after_a_bad_file(cli, run_separate, mixture_file):
    Path("in/sub").mkdir(parents=True)
    for name in ("in/a.wav", "in/a.mp3", "in/sub/a.wav"):
        shutil.copy(mixture_file, name)
    Path("in/bad.wav").write_text("not audio")
    stderr = cli("separate", "in", *TARGET_ARGUMENTS, "-o", "done", "--jobs", 2, expect=1)[1]
    assert "bad.wav" in stderr
    assert "3 of 4" in stderr
    output_paths = sorted(p for p in Path("done").rglob("*") if p.is_file())
    assert list(map(str, output_paths)) == ["done/a.mp3.wav", "done/a.wav", "done/sub/a.wav"]
    for path in output_paths:
        assert_array_equal(soundfile.read(path)[0], run_separate(mixture_file)[0])


def test_an_output_needs_force_to_replace_a_file_and_never_replaces_an_input(assert_refused, mixture_file):
    before = Path(mixture_file).read_bytes()
    os.link(mixture_file, "alias.wav")
    Path("taken.wav").write_text("existing")
    assert "input" in assert_refused("separate", mixture_file, *TARGET_ARGUMENTS, "-o", "alias.wav", "--force")
    assert "--force" in assert_refused("separate", mixture_file, *TARGET_ARGUMENTS, "-o", "taken.wav")
    assert "Two outputs" in assert_refused(
        "separate", mixture_file, *TARGET_ARGUMENTS, "-o", "x.wav", "--rest", "./x.wav"
    )
    assert (Path(mixture_file).read_bytes(), Path("taken.wav").read_text()) == (before, "existing")


@pytest.mark.parametrize(
    ("create_input", "expected_message"),
    [
        (lambda path: None, "missing"),
        (lambda path: path.touch(), "empty"),
        (lambda path: soundfile.write(path, np.zeros(0), 16000), "empty"),
        (lambda path: path.write_text("hello " * 99), "damaged"),
        (lambda path: path.write_bytes((PRESETS_DIRECTORY / "speakerA.flac").read_bytes()[:30]), "damaged"),
        (lambda path: soundfile.write(path, np.zeros(99), 1000), "1000 Hz"),
    ],
)
def test_a_bad_input_gets_one_line_and_leaves_nothing(assert_refused, create_input, expected_message):
    create_input(Path("a.wav"))
    assert expected_message in assert_refused("separate", "a.wav", *TARGET_ARGUMENTS, "-o", "out.wav")
    assert set(os.listdir()) <= {"a.wav"}


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_run_leaves_nothing(mixture, signal_number):
    soundfile.write("a.wav", np.tile(mixture, 60), 16000)
    with subprocess.Popen(["env", "--default-signal", *SEPARATE_COMMAND, "a.wav", "-o", "out.wav"]) as process:
        while process.poll() is None and not any(p.stat().st_size > 1000 for p in Path().glob(".rtsep*")):
            time.sleep(0.02)
        process.send_signal(signal_number)
    assert (process.returncode, os.listdir()) == (130, ["a.wav"])


def test_peak_memory_is_below_the_size_of_a_long_file(cli, mixture):
    soundfile.write("a.wav", np.tile(mixture, 30), 16000)
    cli("separate", "a.wav", *TARGET_ARGUMENTS, "-o", "warm.wav", "--method", "soft-mask", "--top-n", 1)
    tracemalloc.start()
    cli("separate", "a.wav", *TARGET_ARGUMENTS, "-o", "out.wav", "--method", "soft-mask", "--top-n", 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("a.wav").stat().st_size


@needs_ffmpeg
@pytest.mark.parametrize(
    "pipeline",
    [
        "ffmpeg -i mixture.wav -f wav - | rtsep separate - --target speakerA -o - | ffmpeg -i - piped.wav",
        "sox mixture.wav -c 2 -t wav - | rtsep separate - --target speakerA -o - | sox -t wav - piped.wav",
        "sox mixture.wav -t s16 - | rtsep separate - --raw --target speakerA -o - | sox -t s16 -r 16k - piped.wav",
        "rtsep separate <(cat mixture.wav) --target speakerA -o piped.wav",
        "rtsep separate <(sox mixture.wav -t s16 -) --raw --target speakerA -o piped.wav",
        "rtsep separate mixture.wav --target speakerA -o - >> piped.wav",
    ],
)
def test_pipe_output_matches_file_output(run_separate, shell, mixture_file, pipeline):
    shell(pipeline)
    assert_array_equal(soundfile.read("piped.wav")[0], run_separate(mixture_file)[0])


def test_a_pipe_streams_with_the_live_latency_and_exits_silently_when_closed(target):
    command = [*SEPARATE_COMMAND, "-", "--raw", "float32", "-o", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(target[:8000].tobytes())
        process.stdin.flush()
        output = np.frombuffer(process.stdout.read(4 * (8000 - 399)), np.float32)
        process.stdout.close()
        assert process.communicate(target.tobytes())[1] == b""
    assert process.returncode == 0
    assert estimate_delay(output, target[:8000])[0] == 0


def test_an_interrupt_while_a_compressed_pipe_is_idle_leaves_nothing(target):
    soundfile.write("a.flac", np.tile(target, 3), 16000)
    with subprocess.Popen([*SEPARATE_COMMAND, "-", "-o", "out.wav"], stdin=subprocess.PIPE) as process:
        process.stdin.write(Path("a.flac").read_bytes())
        process.stdin.flush()
        time.sleep(1)
        process.terminate()
        process.wait()
    assert (process.returncode, os.listdir()) == (130, ["a.flac"])


def test_strength_is_applied_once_with_several_targets(run_separate, interferer):
    soundfile.write("a.wav", interferer[:48000], 16000, "FLOAT")
    full = run_separate("a.wav", "--target", "speakerB")[0]
    half = run_separate("a.wav", "--target", "speakerB", "--strength", 0.5)[0]
    assert_allclose(half, (interferer[:48000] + full) / 2, atol=1e-6)


def test_strength_matches_the_python_api(run_separate, clip):
    soundfile.write("a.wav", clip, 16000, "FLOAT")
    expected = rtsep.separate(clip, 16000, "speakerA", strength=0.3)
    assert_allclose(run_separate("a.wav", "--strength", 0.3)[0], expected, atol=1e-5)


@pytest.mark.parametrize("option", ["--rttm", "--labels"])
def test_turns_can_go_to_standard_output(cli, mixture_file, option):
    cli("separate", mixture_file, *TARGET_ARGUMENTS, option, "turns")
    assert cli("separate", mixture_file, *TARGET_ARGUMENTS, option, "-")[0] == Path("turns").read_text() != ""
    assert not Path("-").exists()


def test_a_damaged_input_gets_one_warning(cli, clip):
    soundfile.write("a.wav", np.stack([clip, clip], 1), 16000)
    os.truncate("a.wav", 44 + 4 * 32000)
    stderr = cli("separate", "a.wav", *TARGET_ARGUMENTS, "-o", "out.wav")[1]
    assert stderr.count("rtsep: a.wav: the audio ends at 2.00 s") == 1


@pytest.mark.parametrize("inputs", [["mon", "tue"], ["mon/call.wav", "tue/call.wav"]])
def test_two_inputs_with_one_name_are_refused_before_any_work(assert_refused, mixture_file, inputs):
    for directory in ("mon", "tue"):
        os.mkdir(directory)
        shutil.copy(mixture_file, f"{directory}/call.wav")
    message = assert_refused("separate", mixture_file, *inputs, *TARGET_ARGUMENTS, "-o", "done", "--force")
    assert "mon/call.wav and tue/call.wav" in message
    assert "--force" not in message
    assert not Path("done").exists()


def test_force_does_not_replace_a_voice_in_use(assert_refused, mixture_file):
    shutil.copy(PRESETS_DIRECTORY / "speakerB.voice", "b.voice")
    assert "input" in assert_refused(
        "separate", mixture_file, *TARGET_ARGUMENTS, "--other", "b.voice", "--rttm", "b.voice", "--force"
    )


@pytest.mark.parametrize("arguments", ["- -o mixture.wav < mixture.wav", "mixture.wav -o - >> mixture.wav"])
def test_force_does_not_replace_a_redirected_input(shell, mixture_file, arguments):
    original = Path(mixture_file).read_bytes()
    assert b"is an input" in shell(f"! rtsep separate --target speakerA --force {arguments}").stderr
    assert Path(mixture_file).read_bytes() == original


def test_a_file_created_during_the_run_is_kept(mixture_file):
    command = [*SEPARATE_COMMAND, "-", "-o", "out.wav"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not any(Path().glob(".rtsep*")):
            time.sleep(0.02)
        Path("out.wav").write_text("existing")
        assert b"created while" in process.communicate(Path(mixture_file).read_bytes())[1]
    assert (process.returncode, Path("out.wav").read_text()) == (1, "existing")


@pytest.mark.parametrize(
    ("name", "prefix"), [("t.SRT", "1\n00:00:0"), ("t.vtt", "WEBVTT\n"), ("t.rttm", "SPEAKER "), ("t.csv", "0.")]
)
def test_the_label_format_follows_the_suffix(cli, mixture_file, name, prefix):
    stderr = cli("separate", mixture_file, *TARGET_ARGUMENTS, "--labels", name)[1]
    assert Path(name).read_text().startswith(prefix)
    assert ("gets Audacity labels" in stderr) == (name == "t.csv")


def test_force_removes_stale_tracks_only_after_a_successful_split(cli, assert_refused, target):
    os.mkdir("tracks")
    previous_names = ["alice.wav", "speaker-1.wav", "speaker-12.wav", "speaker-2 edited.wav"]
    for name in previous_names:
        Path("tracks", name).write_text("existing")
    options = "--split", "tracks", "--speakers", 1, "--force", "--rest", "tracks/rest.wav"
    soundfile.write("a.wav", np.zeros(16000), 16000)
    assert_refused("separate", "a.wav", *options)
    assert sorted(os.listdir("tracks")) == previous_names
    soundfile.write("a.wav", target[:96000], 16000)
    stderr = cli("separate", "a.wav", *options)[1]
    assert sorted(os.listdir("tracks")) == ["alice.wav", "rest.wav", "speaker-1.wav", "speaker-2 edited.wav"]
    assert "before this run: alice.wav, speaker-2 edited.wav." in stderr


def test_sigkill_leaves_no_copy_of_a_piped_recording():
    os.mkdir("temporary")
    command = [*SEPARATE_COMMAND, "-", "--room-tone", "-o", "out.wav"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | {"TMPDIR": "temporary"}) as process:
        process.stdin.write(bytes(1 << 22))  # returns once all but the pipe's buffer is spooled
        process.stdin.flush()
        process.kill()
    assert not any(Path("temporary").iterdir())


def test_a_spooled_pipe_is_read_again_and_named_in_errors(shell, target):
    soundfile.write("a.ogg", target[:16000], 16000)
    command = "rtsep separate - --target speakerA --room-tone -o out.wav"
    assert b"the piped input is damaged" in shell(f"! echo not audio | {command}").stderr
    shell(f"cat a.ogg a.ogg | {command}")
    assert soundfile.info("out.wav").frames == 32000
