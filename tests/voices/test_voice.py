import pickle
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import rtsep
from rtsep.voices.voice import Embedding

FORMAT_1 = Path(__file__).with_name("format-1.voice")
FORMAT_2 = Path(__file__).with_name("format-2.voice")
FORMAT_3 = Path(__file__).with_name("format-3.voice")


def assert_voices_equal(a, b):
    for name in ("weights", "means", "variances", "level", "counts", "transitions"):
        assert_array_equal(getattr(a, name), getattr(b, name))
    assert (a.embedding is None) == (b.embedding is None)
    for first, second in zip(*(filter(None, [v.embedding, *v.pretrained_embeddings]) for v in (a, b)), strict=True):
        assert first.encoder_id == second.encoder_id
        assert_array_equal(first.frame_sum, second.frame_sum)


def test_a_voice_survives_its_file_and_pickle(small_voices, tmp_path):
    voice = small_voices[0]
    for original in (voice, rtsep.Voice(voice.weights, voice.means, voice.variances)):
        original.save("me")
        assert_voices_equal(rtsep.load_voice(tmp_path / "me"), original)
        assert_voices_equal(pickle.loads(pickle.dumps(original)), original)
    assert [(p.name, p.stat().st_mode & 0o777) for p in tmp_path.iterdir()] == [("me", 0o600)]


def test_a_file_of_each_format_opens_whole():
    ramp = np.arange(2 * 257).reshape(2, 257)
    expected = rtsep.Voice([0.25, 0.75], -ramp / 32, 1 + ramp / 256, 0.5, [10, 30], [[7, 3], [2, 28]])
    assert_voices_equal(rtsep.load_voice(FORMAT_1), expected)
    expected.embedding = Embedding(b"another encoder.", [1.5, -2, 3])
    assert_voices_equal(rtsep.load_voice(FORMAT_2), expected)
    expected.pretrained_embeddings = [Embedding(b"the first model.", [4, 5]), Embedding(b"the second model", [-6])]
    assert_voices_equal(rtsep.load_voice(FORMAT_3), expected)
    expected.save("saved.voice")
    assert Path("saved.voice").read_bytes() == FORMAT_3.read_bytes()


@pytest.mark.parametrize("path", [FORMAT_1, FORMAT_2, FORMAT_3], ids=["format 1", "format 2", "format 3"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(
    offset=st.integers(0, 4200),
    inserted=st.binary(max_size=9),
    removed_count=st.integers(0, 9),
    has_valid_checksum=st.booleans(),
)
def test_a_damaged_file_is_refused_or_still_a_valid_voice(path, offset, inserted, removed_count, has_valid_checksum):
    original = path.read_bytes()
    data = original[:offset] + inserted + original[offset + removed_count :]
    Path("x").write_bytes(data[:-4] + struct.pack("<I", zlib.crc32(data[:-4])) if has_valid_checksum else data)
    try:
        voice = rtsep.load_voice("x")
    except rtsep.RtsepError as error:
        assert data != original
        assert "damaged" in str(error) or "newer" in str(error)
    else:
        assert has_valid_checksum or data == original
        assert np.isfinite(rtsep.posterior(np.zeros((1, 257)), voice, voice).mask).all()


@pytest.mark.parametrize(("offset", "message"), [(8, "newer"), (12, "damaged")])
def test_a_newer_or_huge_file_is_refused_without_being_read(offset, message):
    data = bytearray(FORMAT_1.read_bytes())
    data[offset : offset + 4] = struct.pack("<I", 2**31)
    with open("x", "wb") as file:
        file.write(data)
        file.truncate(2**33)
    tracemalloc.start()
    with pytest.raises(rtsep.RtsepError, match=message):
        rtsep.load_voice("x")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


@pytest.mark.parametrize(
    "arrays",
    [
        ([1], np.zeros((1, 256)), np.ones((1, 256))),
        ([1], np.zeros((1, 257)), np.zeros((1, 257))),
        ([1], np.full((1, 257), np.nan), np.ones((1, 257))),
        ([0], np.zeros((1, 257)), np.ones((1, 257))),
    ],
)
def test_impossible_voices_are_refused(arrays):
    with pytest.raises(rtsep.RtsepError):
        rtsep.Voice(*arrays)
