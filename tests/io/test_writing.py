import os
import resource
import wave
from contextlib import contextmanager
from io import FileIO
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal

from rtsep import RtsepError
from rtsep.io.encoders.wav_writer import WavWriter
from rtsep.io.reading import read_recording
from rtsep.io.writing import SUFFIXES, open_writer


@contextmanager
def limit_file_size(byte_count):
    """Writes past the limit fail as they do on a full disk."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def write_file(path, samples, rate, sample_type="int16"):
    with open_writer(Path(path), rate, sample_type) as write:
        write(samples)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("rate", [16000, 50000])
def test_a_failed_write_raises_and_leaves_no_file(target, capfd, suffix, rate):
    write_file(f"whole{suffix}", target[:48000], rate)
    size = os.path.getsize(f"whole{suffix}")
    for missing_bytes in (1, 700, size // 2):
        with pytest.raises((RtsepError, OSError)), limit_file_size(size - missing_bytes):
            write_file(f"short{suffix}", target[:48000], rate)
        assert os.listdir() == [f"whole{suffix}"]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".aiff"])
@pytest.mark.parametrize("bits", [16, 24])
def test_lossless_formats_hold_every_bit(rng, suffix, bits):
    samples = (rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), 5001) / 2 ** (bits - 1)).astype(np.float32)
    write_file(f"a{suffix}", samples, 44100, f"int{bits}")
    assert soundfile.info(f"a{suffix}").subtype == f"PCM_{bits}"
    assert_array_equal(soundfile.read(f"a{suffix}")[0], samples)


@pytest.mark.parametrize("suffix", [".flac", ".ogg", ".opus", ".mp3"])
@pytest.mark.parametrize("length", [100, 8001])
def test_any_directory_name_and_length_can_be_written(target, suffix, length):
    directory = Path(os.fsdecode(b"pipe:\xff,"))
    directory.mkdir()
    write_file(directory / f"a{suffix}", target[8000:][:length], 16000)
    assert len(read_recording(directory / f"a{suffix}")[0]) == length


@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_wav_has_one_header_even_in_append_mode(mode):
    with FileIO("a.wav", mode) as file:
        writer = WavWriter(file, 16000, "int16")
        for _ in range(3):
            writer.write(np.full(100, 0.5, np.float32))
    with wave.open("a.wav") as reader:
        assert reader.readframes(1000) == np.full(300, 16384, "<i2").tobytes()
        assert mode == "a" or reader.getnframes() == 300


def test_a_wav_stays_valid_past_4_gib():
    with FileIO("large.wav", "w") as file:
        writer = WavWriter(file, 48000, "int16")
        writer._data_bytes = 2**32  # a sparse region stands for the first twelve hours
        file.seek(2**32, os.SEEK_CUR)
        writer.write(np.full(100, 0.5, np.float32))
    assert soundfile.info("large.wav").frames == 2**31 + 100
    assert_array_equal(soundfile.read("large.wav", start=2**31)[0], np.full(100, 0.5))
