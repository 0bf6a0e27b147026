import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

from rtsep.io.reading import read_recording

RATE = 48000


@pytest.fixture
def speech(target):
    """Six seconds at 48 kHz, also saved as speech.wav."""
    soundfile.write("speech.wav", resample_poly(target[:96000], 3, 1), RATE)
    return soundfile.read("speech.wav", dtype="float32")[0]


@pytest.fixture
def ffmpeg():
    """Run the system's ffmpeg; returns its last argument, the output, as a path."""
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")

    def run(arguments):
        subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-y", *arguments.split()], check=True)
        return Path(arguments.split()[-1])

    return run


@pytest.fixture
def read_with_warnings(caplog):
    def read(path):
        caplog.clear()
        samples = read_recording(Path(path))[0]
        assert samples.dtype == np.float32
        return samples, [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]

    return read
