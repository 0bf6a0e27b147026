"""The pretrained speaker model: its features, its choice, and its download from a local server."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
import soundfile

import rtsep
from rtsep.dsp.frontend import analyze_recording
from rtsep.speaker import model_files
from rtsep.speaker.encoder import SpeakerEncoder, encode_frames
from rtsep.speaker.models import Window, load_speaker_model

# The mean distance of each mel energy from its own mean: a speaker model in form only.
TINY_MODEL = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 13]>
    tiny (float[N, T, 80] x) => (float[N, 80] embedding) {
        distance = Abs(x)
        embedding = ReduceMean<axes = [1], keepdims = 0>(distance)
    }
""").SerializeToString()


@pytest.fixture
def hub(monkeypatch):
    """A server that answers as the hub does. Set `content` to None to refuse; `paths` lists the requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.paths.append(self.path)
            content = server.content or b""
            self.send_response(200 if content else 403)
            self.send_header("X-Repo-Commit", model_files.REVISION)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(server.content or b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.paths = TINY_MODEL, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", os.path.abspath("hub-home"))
        monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "10")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("HF_HUB_OFFLINE", "RTSEP_SPEAKER_MODEL"):
            monkeypatch.delenv(name)
        yield server
        server.shutdown()


@pytest.fixture
def run_rtsep(shell):
    """In a new process, since the hub's client reads its environment once, with the tiny model's hash expected."""
    Path("main.py").write_text(
        "import sys, rtsep.cli, rtsep.speaker.model_files as files\n"
        f"files.SHA256 = {hashlib.sha256(TINY_MODEL).hexdigest()!r}\n"
        "sys.exit(rtsep.cli.main())\n"
    )
    return lambda arguments: shell(f"python main.py {arguments} 2>&1 || echo failed").stdout.decode()


@pytest.fixture
def speech_file(target):
    soundfile.write("me.wav", target, 16000)


def test_enrollment_downloads_the_model_once_and_the_voice_uses_it(hub, run_rtsep, speech_file):
    assert "failed" not in run_rtsep("enroll me me.wav")
    assert model_files.get_default_model_path().read_bytes() == TINY_MODEL
    assert f"/{model_files.REPOSITORY}/resolve/{model_files.REVISION}/{model_files.FILE_NAME}" in hub.paths
    hub.paths.clear()
    assert "is ready" in run_rtsep("download")
    assert "me.voice  (speaker model: pretrained)" in run_rtsep("voices")
    assert rtsep.Separator("me").speaker_model == str(model_files.get_default_model_path())
    assert not hub.paths


@pytest.mark.parametrize(("content", "cause"), [(None, "403"), (TINY_MODEL + b"\0", "SHA-256")], ids=["403", "hash"])
def test_a_failed_download_leaves_no_file_and_enrollment_goes_on(hub, run_rtsep, speech_file, content, cause):
    hub.content = content
    output = run_rtsep("download")
    assert cause in output and output.endswith("failed\n")
    output = run_rtsep("enroll me me.wav")
    assert cause in output and "Using the bundled speaker model" in output and "Enrolled me" in output
    assert not os.listdir(model_files.get_default_model_path().parent)


def test_offline_mode_the_demo_and_the_python_api_make_no_request(hub, run_rtsep, speech_file, target, monkeypatch):
    assert "gain" in run_rtsep("demo")
    assert rtsep.Separator(rtsep.enroll(target, 16000)).speaker_model == "bundled"
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "Using the bundled speaker model" in run_rtsep("enroll me me.wav")
    assert not hub.paths


def test_the_argument_overrides_the_variable(monkeypatch):
    Path("tiny.onnx").write_bytes(TINY_MODEL)
    monkeypatch.setenv("RTSEP_SPEAKER_MODEL", "tiny.onnx")
    assert rtsep.Separator("speakerA").speaker_model == os.path.abspath("tiny.onnx")
    assert rtsep.Separator("speakerA", speaker_model="Bundled").speaker_model == "bundled"


def test_without_onnxruntime_the_default_is_the_bundled_model(monkeypatch):
    monkeypatch.delenv("RTSEP_SPEAKER_MODEL")
    path = model_files.get_default_model_path()
    path.parent.mkdir(parents=True)
    path.write_bytes(TINY_MODEL)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert rtsep.Separator("speakerA").speaker_model == "bundled"
    with pytest.raises(rtsep.RtsepError, match="needs onnxruntime"):
        rtsep.Separator("speakerA", speaker_model=path)


@pytest.mark.parametrize(
    ("speaker_model", "message"),
    [("missing.onnx", "No speaker model"), ("text.onnx", "not a speaker model"), (3, "path")],
)
def test_an_unusable_model_is_refused(speaker_model, message):
    Path("text.onnx").write_text("not a model")
    with pytest.raises(rtsep.RtsepError, match=message):
        rtsep.Separator("speakerA", speaker_model=speaker_model)


def compute_kaldi_filterbank(audio):
    """From the waveform: DC removal, pre-emphasis, Povey's window and 80 mel filters from 20 Hz."""
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(audio, (240, 0)), 400)[::160]
    frames = frames - frames.mean(1, keepdims=True)
    frames = (frames - 0.97 * np.c_[frames[:, :1], frames[:, :-1]]) * np.hanning(400) ** 0.85
    mels = 1127 * np.log1p(np.r_[20, 8000, np.arange(257) * 31.25] / 700)
    edges = np.linspace(mels[0], mels[1], 82)
    filters = np.array([np.interp(mels[2:], edges[index : index + 3], (0, 1, 0)) for index in range(80)])
    return np.log((abs(np.fft.rfft(frames, 512)) ** 2 @ filters.T).clip(1.2e-7)).astype(np.float32)


def test_the_engines_spectrum_gives_the_embedding_that_kaldis_features_give(real_speech, pretrained_model):
    model = load_speaker_model(Path(pretrained_model))
    for audio in real_speech.values():
        features = compute_kaldi_filterbank(audio)[300:450]
        expected = model._run(features - features.mean(0))
        embedding = model.embed_window(Window(analyze_recording(audio, 16000)[300:450, :256], None))
        assert embedding @ expected > 0.95 * np.linalg.norm(expected)


def measure_speech_share(audio):
    """The share of the windows of 100 audible frames that the tracker would count as speech."""
    encoder, scratch, probabilities = SpeakerEncoder(), np.empty((1, 256), np.float32), []
    for frame in analyze_recording(audio.astype(np.float32), 16000):
        encode_frames(encoder, frame[None], scratch)
        probabilities += [encoder.speech[0]] * int(np.exp(frame).mean() > 0.01)
    return np.mean(np.convolve(probabilities, np.full(100, 0.01), "valid") > 0.5)


def test_the_speech_detector_tells_talkers_from_chords_and_hiss(real_speech, rng):
    seconds = np.arange(64000) / 16000
    pitches = 220 * 2 ** (rng.integers(12, size=(3, 8)) / 12).repeat(8000, 1)
    chords = sum(np.sin(2 * np.pi * n * pitches * seconds).sum(0) / n for n in range(1, 6)) * np.exp(
        -3 * (seconds % 0.5)
    )
    assert min(map(measure_speech_share, real_speech.values())) > 0.9
    assert max(map(measure_speech_share, (chords, rng.standard_normal(64000)))) < 0.2


def test_loading_the_model_starts_no_telemetry(pretrained_model, tmp_path):
    """onnxruntime's uploader writes a device id to the cache directory, and a session file to $TMPDIR."""
    directory = tmp_path / "user"
    directory.mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    environment |= dict.fromkeys(("HOME", "XDG_CACHE_HOME", "TMPDIR"), str(directory))
    program = "import sys; from rtsep.config import resolve_speaker_model; resolve_speaker_model(sys.argv[1])"
    subprocess.run([sys.executable, "-c", program, pretrained_model], env=environment, check=True)
    assert not [*directory.rglob("deviceid"), *directory.rglob(".ses")]
