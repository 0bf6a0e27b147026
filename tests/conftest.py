import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import settings

import rtsep
from rtsep.constants import PRESETS_DIRECTORY
from rtsep.evaluation.measures import load_demo_audio

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
os.environ |= {"RTSEP_SPEAKER_MODEL": "bundled", "HF_HUB_OFFLINE": "1"}  # whatever the machine has downloaded


def read_test_speech(name):
    return soundfile.read(Path(__file__).parent / f"data/{name}.flac", dtype="float32")[0]


def pytest_sessionfinish(session):
    """CI installs everything, so a skipped test there is a failure."""
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped")
    if skipped and os.environ.get("RTSEP_NO_SKIPS"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has its own voices and its own working directory."""
    monkeypatch.setenv("RTSEP_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def target():
    return load_demo_audio()[0]


@pytest.fixture(scope="session")
def interferer():
    return soundfile.read(PRESETS_DIRECTORY / "speakerB.flac", dtype="float32")[0]


@pytest.fixture(scope="session")
def real_speech(target, interferer):
    """About 9 s each of four real talkers. speakerB is a man and the others are women."""
    return {"speakerA": target, "speakerB": interferer} | {
        name: read_test_speech(name) for name in ("speakerC", "speakerD")
    }


@pytest.fixture(scope="session")
def colleague(real_speech):
    """A real talker of the target's sex. speakerB and speakerD, speaking alone and first, are taken for the target."""
    return real_speech["speakerC"]


@pytest.fixture(scope="session")
def mixture():
    return load_demo_audio()[1]


@pytest.fixture(scope="session")
def conversation(target, interferer, colleague):
    """(3, samples): speakerA, speakerB and speakerC speak in that order, in two rounds of 4 s turns."""
    turns = np.zeros((3, 2, 3, 64000), np.float32)
    for index, speech in enumerate((target, interferer, colleague)):
        turns[index, :, index] = speech[:128000].reshape(2, -1)
    return turns.reshape(3, -1)


@pytest.fixture(scope="session")
def enrollment_speech():
    """12 s each of the target and the interferer, on other sentences than `target` and `interferer`."""
    return [
        soundfile.read(PRESETS_DIRECTORY / f"{name}-enrolment.flac", dtype="float32")[0]
        for name in ("speakerA", "speakerB")
    ]


@pytest.fixture(scope="session")
def small_voices(enrollment_speech):
    """The target and the interferer, with 64 components each."""
    return [rtsep.enroll(audio, 16000) for audio in enrollment_speech]


@pytest.fixture(scope="session")
def pretrained_model():
    """The path of CAM++, which `.ci/run` exports with tests/speaker/export_test_model.py."""
    return os.environ.get("RTSEP_TEST_SPEAKER_MODEL") or pytest.skip("needs $RTSEP_TEST_SPEAKER_MODEL; see .ci/run")


@pytest.fixture(scope="session", params=["bundled", "pretrained"])
def speaker_model(request):
    return "bundled" if request.param == "bundled" else request.getfixturevalue("pretrained_model")


@pytest.fixture
def mixture_file(mixture):
    soundfile.write("mixture.wav", mixture[:48000], 16000)
    return "mixture.wav"


@pytest.fixture
def cli(capfd):
    """Run `rtsep ...` in this process; returns its standard output and standard error."""
    from rtsep.cli import main

    def run(*arguments, expect=0):
        try:
            status = main([*map(str, arguments)])
        except SystemExit as stop:
            status = stop.code
        out, err = capfd.readouterr()
        assert status == expect, err
        return out, err

    return run


@pytest.fixture
def assert_refused(cli):
    """Run a command that must fail with one line; returns that line."""

    def run(*arguments, expect=1):
        (line,) = (line for line in cli(*arguments, expect=expect)[1].splitlines() if "Compiling" not in line)
        return line

    return run


@pytest.fixture
def shell():
    """Run a bash command line in which `rtsep` and `python` are the ones under test."""

    def run(command, **options):
        path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
        result = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", command], env=os.environ | {"PATH": path}, capture_output=True, **options
        )
        assert result.returncode == 0, result.stderr.decode(errors="replace")
        return result

    return run


@pytest.fixture
def rng():
    return np.random.default_rng(0)
