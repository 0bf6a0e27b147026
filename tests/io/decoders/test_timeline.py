import re
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import correlate

from rtsep import RtsepError
from rtsep.evaluation.measures import compute_snr
from rtsep.io.reading import open_recording, slice_blocks
from tests.io.conftest import RATE

PACKET_SAMPLES = 960


def find_lag(samples, speech, start_seconds):
    """How many samples late one second of `speech` is in `samples`."""
    start = round(start_seconds * RATE)
    return correlate(samples, speech[start : start + RATE], "valid").argmax() - start


def parse_warning_time(message):
    return float(re.search(r"at ([\d.]+) s", message)[1])


def write_matroska(speech, offsets_ms):
    """PCM in 20 ms packets. Packet i is stamped offsets_ms[i] late, or left out if that is None."""
    with av.open("timed.mka", "w", "matroska") as container:
        stream = container.add_stream("pcm_f32le", RATE, layout="mono")
        for index, offset_ms in enumerate(offsets_ms):
            if offset_ms is not None:
                packet = av.Packet(speech[index * PACKET_SAMPLES :][:PACKET_SAMPLES].tobytes())
                packet.stream = stream
                packet.time_base = Fraction(1, 1000)
                packet.pts = packet.dts = 20 * index + int(offset_ms)
                container.mux(packet)
    return "timed.mka"


@pytest.mark.parametrize("suffix", ["webm", "m4a", "opus", "ogg"])
def test_a_timestamp_gap_becomes_silence(speech, ffmpeg, read_with_warnings, suffix):
    path = ffmpeg(f"-i speech.wav -af aselect='not(between(t,2,3))' gap.{suffix}")
    samples, (warning,) = read_with_warnings(path)
    assert len(samples) == pytest.approx(len(speech), abs=RATE / 1000)
    assert find_lag(samples, speech, 0.5) == 0
    assert find_lag(samples, speech, 4) == pytest.approx(0, abs=RATE / 1000)
    assert not samples[round(2.1 * RATE) : round(2.9 * RATE)].any()
    assert parse_warning_time(warning) == pytest.approx(2, abs=0.1)
    with open_recording(path) as audio:
        assert_array_equal(np.concatenate(list(slice_blocks(audio, 4, 5))), samples[4 * RATE : 5 * RATE])


def test_single_lost_packets_become_silence_with_one_warning(speech, read_with_warnings):
    lost_indices = (50, 53, 200)
    samples, (warning,) = read_with_warnings(
        write_matroska(speech, [None if i in lost_indices else 0 for i in range(300)])
    )
    speech.reshape(-1, PACKET_SAMPLES)[lost_indices, :] = 0
    assert_array_equal(samples, speech)
    assert parse_warning_time(warning) == 1
    assert "3 discontinuities" in warning


def test_timestamp_jitter_changes_nothing(speech, read_with_warnings, rng):
    samples, warnings = read_with_warnings(write_matroska(speech, [0, *rng.integers(0, 19, 299)]))
    assert_array_equal(samples, speech)
    assert not warnings


def test_an_overlap_is_dropped(speech, read_with_warnings):
    samples, (warning,) = read_with_warnings(write_matroska(speech, [0] * 100 + [-15] * 200))
    assert_array_equal(samples, np.delete(speech, slice(2 * RATE, 2 * RATE + 720)))
    assert "overlapping" in warning


def test_a_gap_of_years_is_refused(speech, read_with_warnings):
    with pytest.raises(RtsepError, match=r"gap of 100000000 s at 2\.00 s"):
        read_with_warnings(write_matroska(speech, [0] * 100 + [10**11] * 200))


def test_a_late_first_timestamp_adds_no_silence_without_video(speech, read_with_warnings):
    assert_array_equal(read_with_warnings(write_matroska(speech, [10**8] * 300))[0], speech)


@pytest.mark.parametrize("output", ["-c:a pcm_s16le v.mkv", "-c:a alac v.mov", "v.ts"])
def test_audio_keeps_its_offset_from_the_video(speech, ffmpeg, read_with_warnings, output):
    path = ffmpeg(f"-f lavfi -i color=s=32x32:r=25:d=7.5 -itsoffset 1.5 -i speech.wav -c:v mpeg4 {output}")
    assert find_lag(read_with_warnings(path)[0], speech, 2) == 1.5 * RATE


@pytest.mark.parametrize("suffix", ["flac", "mp3", "aac", "m4a", "opus", "webm", "ts"])
def test_damage_shifts_nothing(speech, ffmpeg, read_with_warnings, suffix):
    path = ffmpeg(f"-i speech.wav a.{suffix}")
    intact, warnings = read_with_warnings(path)
    assert not warnings
    data = bytearray(path.read_bytes())
    data[len(data) // 3 : len(data) // 3 + 2000] = bytes(2000)
    path.write_bytes(data)
    samples, (warning,) = read_with_warnings(path)
    tolerance = 1024 if suffix == "aac" else 0  # its frames vary in size and carry no timestamps
    assert find_lag(samples, intact, 4.8) == pytest.approx(0, abs=tolerance)
    assert parse_warning_time(warning) == pytest.approx(2, abs=1.1)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("1.ogg", "2.ogg"),
        ("1.opus", "2.opus"),
        ("1.ogg", "2.opus"),
        ("1.ogg", "-ar 24000 -ac 2 2.ogg"),
        ("1.flac", "2.flac"),
    ],
)
def test_every_part_of_a_concatenation_is_read(speech, ffmpeg, read_with_warnings, first, second):
    parts = ffmpeg(f"-i speech.wav -t 3 {first}"), ffmpeg(f"-i speech.wav -ss 3 {second}")
    Path("chain").write_bytes(b"".join(part.read_bytes() for part in parts))
    samples, warnings = read_with_warnings("chain")
    assert (len(samples), warnings) == (len(speech), [])
    assert find_lag(samples, speech, 1) == find_lag(samples, speech, 4) == 0


def test_tags_between_concatenated_mp3s_are_not_damage(speech, ffmpeg, read_with_warnings):
    part = ffmpeg(f"-i speech.wav -metadata comment={'x' * 20000} -write_xing 0 a.mp3")
    Path("both.mp3").write_bytes(2 * part.read_bytes())
    samples, warnings = read_with_warnings("both.mp3")
    assert len(samples) == pytest.approx(2 * len(speech), abs=0.1 * RATE)
    assert not warnings


@pytest.mark.parametrize(
    "output", ["a.wav", "a.flac", "a.aiff", "-c:a alac -movflags +faststart a.m4a", "-c:a flac a.mka"]
)
def test_a_truncated_file_is_read_to_the_cut(speech, ffmpeg, read_with_warnings, output):
    path = ffmpeg(f"-i speech.wav {output}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4 | 1])
    samples, (warning,) = read_with_warnings(path)
    assert len(samples) > 4 * RATE
    assert_array_equal(samples, speech[: len(samples)])
    assert parse_warning_time(warning) == pytest.approx(len(samples) / RATE, abs=0.01)


@pytest.mark.parametrize("rate", [16000, 44100])
def test_ogg_vorbis_of_any_length_gives_libsndfiles_samples(target, read_with_warnings, rng, rate):
    for length in rng.integers(300, 50000, 15):
        soundfile.write("a.ogg", target[:length], rate)
        samples, warnings = read_with_warnings("a.ogg")
        assert_allclose(samples, soundfile.read("a.ogg")[0], atol=1e-5)
        assert not warnings


def test_ogg_opus_is_read_at_its_original_rate(speech, target, ffmpeg):
    with open_recording(ffmpeg("-i speech.wav -ar 16000 a.opus")) as audio:
        assert audio.rate == 16000
        assert compute_snr(np.concatenate(list(audio.blocks)), target[:96000]) > 10


def test_empty_avi_chunks_delay_the_audio(speech, ffmpeg, read_with_warnings):
    lags = []
    for offset in (0, 1.44):
        path = ffmpeg(f"-f lavfi -i color=s=32x32:d=7.5 -itsoffset {offset} -i speech.wav -c:v mpeg4 -c:a mp3 v.avi")
        lags.append(find_lag(read_with_warnings(path)[0], speech, 2))
    assert lags[1] - lags[0] == pytest.approx(1.44 * RATE, abs=1152)


@pytest.mark.parametrize("offset_ms", [5, 1494])
def test_any_offset_from_the_video_is_exact(speech, ffmpeg, read_with_warnings, offset_ms):
    path = ffmpeg(f"-f lavfi -i color=s=32x32:d=7.5 -itsoffset {offset_ms}ms -i speech.wav -c:v mpeg4 -c:a flac v.mkv")
    samples, warnings = read_with_warnings(path)
    assert find_lag(samples, speech, 2) == offset_ms * RATE // 1000
    assert len(warnings) == (offset_ms > 9)
