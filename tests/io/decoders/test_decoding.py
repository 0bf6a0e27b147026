import os
import struct
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from rtsep import RtsepError
from rtsep.io.decoders.containers import open_file_containers
from rtsep.io.decoders.ffmpeg_reader import read_containers
from rtsep.io.decoders.selection import open_decoder
from rtsep.io.reading import find_recordings, open_recording
from rtsep.io.streams import RawFormat

WAV_HEADER_BYTES = 44


@contextmanager
def serve_through_pipe(data):
    os.mkfifo("pipe")
    writer = threading.Thread(target=Path("pipe").write_bytes, args=(data,), daemon=True)
    writer.start()
    try:
        yield Path("pipe")
    finally:
        writer.join()
        os.remove("pipe")


def decode_file(path, *arguments):
    with open_decoder(Path(path), *arguments) as audio:
        return np.concatenate(list(audio.blocks))


def decode_pipe(data, *arguments):
    with serve_through_pipe(data) as path:
        return decode_file(path, *arguments)


def set_data_size(data, size):
    return data[:4] + struct.pack("<I", size + 36) + data[8:40] + struct.pack("<I", size) + data[WAV_HEADER_BYTES:]


@settings(max_examples=80)
@given(
    layout=st.sampled_from([("WAV", "LITTLE"), ("WAV", "BIG"), ("WAVEX", "FILE"), ("RF64", "FILE"), ("W64", "FILE")]),
    subtype=st.sampled_from(["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"]),
    channel_count=st.integers(1, 6),
    length=st.integers(200, 3000),
    cut_bytes=st.sampled_from([0, 0, 7, 100]),
)
def test_wav_gives_libsndfiles_samples_from_a_file_a_pipe_and_ffmpeg(layout, subtype, channel_count, length, cut_bytes):
    container_format, byte_order = layout
    noise = np.random.default_rng(length).uniform(-1, 1, (length, channel_count))
    soundfile.write("a.wav", noise, 8000, subtype, byte_order, container_format)
    expected = soundfile.read("a.wav", dtype="float32", always_2d=True)[0]
    path = Path("a.wav")
    data = path.read_bytes()[: path.stat().st_size - cut_bytes]
    path.write_bytes(data)
    samples = decode_file(path)
    assert length - cut_bytes <= len(samples) <= length + 7  # W64 counts its padding as data
    assert_array_equal(samples[:length], expected[: len(samples)][:length])
    assert_array_equal(decode_pipe(data), samples)
    if byte_order != "BIG":
        assert_array_equal(
            np.concatenate(list(read_containers(path, open_file_containers(path), None, {}).blocks)), samples
        )


@pytest.mark.parametrize("subtype", ["IMA_ADPCM", "MS_ADPCM", "GSM610"])
def test_compressed_wav_is_read_from_a_file_and_a_pipe(target, subtype):
    soundfile.write("a.wav", target[:16000], 8000, subtype)
    samples = decode_file("a.wav")
    assert np.corrcoef(samples[:16000, 0], soundfile.read("a.wav", 16000)[0])[0, 1] > 0.999
    assert_array_equal(decode_pipe(Path("a.wav").read_bytes()), samples)


@pytest.mark.parametrize("declared_bytes", [0, 96000, 96001, 0x7FFFF000, 0xFFFFFFFF - 36])
def test_a_wrong_data_size_loses_nothing(speech, read_with_warnings, declared_bytes):
    data = set_data_size(Path("speech.wav").read_bytes(), declared_bytes)
    Path("a.wav").write_bytes(data)
    samples, warnings = read_with_warnings("a.wav")
    assert_array_equal(samples, speech)
    assert any("1.00 s" in warning for warning in warnings) == (declared_bytes in (96000, 96001))
    assert_array_equal(decode_pipe(data)[:, 0], speech)


def test_a_stale_aiff_header_loses_nothing(speech):
    soundfile.write("short.aiff", speech[:48000], 48000)
    soundfile.write("long.aiff", speech, 48000)
    stale = Path("short.aiff").read_bytes()
    Path("a.aiff").write_bytes(stale + Path("long.aiff").read_bytes()[len(stale) :])
    assert_array_equal(decode_file("a.aiff"), decode_file("long.aiff"))


def test_an_aiff_of_unknown_size_is_read(speech, ffmpeg, shell):
    data = shell("ffmpeg -i speech.wav -f aiff -").stdout
    Path("a.aiff").write_bytes(data)
    assert_array_equal(decode_file("a.aiff")[:, 0], speech)
    assert_array_equal(decode_pipe(data)[:, 0], speech)


@pytest.mark.parametrize("chunk_id", [b"LIST", b"id3 ", b"cue ", b"_PMX", b"ID3\4"])
def test_trailing_metadata_is_not_played(speech, read_with_warnings, chunk_id):
    Path("a.wav").write_bytes(Path("speech.wav").read_bytes() + chunk_id + struct.pack("<I", 900) + b"text" * 225)
    samples, warnings = read_with_warnings("a.wav")
    assert_array_equal(samples, speech)
    assert not warnings


def test_concatenated_wavs_are_read_without_their_headers(speech):
    assert_array_equal(decode_pipe(2 * Path("speech.wav").read_bytes())[:, 0], np.tile(speech, 2))


def test_a_pipe_may_hold_raw_samples_or_a_compressed_format(speech, ffmpeg):
    assert_array_equal(decode_pipe(speech.tobytes(), RawFormat(48000, 2, "float32")), speech.reshape(-1, 2))
    assert_array_equal(decode_pipe(ffmpeg("-i speech.wav a.flac").read_bytes())[:, 0], speech)


@pytest.mark.parametrize(
    ("output", "sample_type"),
    [
        ("-c:a pcm_s24le a.mov", "int24"),
        ("-c:a alac -sample_fmt s32p a.m4a", "int24"),
        ("-c:a flac -sample_fmt s32 a.mka", "int24"),
        ("-c:a pcm_f32be a.caf", "float32"),
        ("-c:a alac a.m4a", "int16"),
        ("a.mp3", "int16"),
    ],
)
def test_the_sample_type_holds_the_input_without_loss(speech, ffmpeg, output, sample_type):
    with open_recording(ffmpeg(f"-i speech.wav -t 1 {output}")) as audio:
        assert audio.sample_type == sample_type


def test_the_default_track_is_read_and_another_can_be_chosen(speech, ffmpeg, read_with_warnings):
    path = ffmpeg(
        "-f lavfi -t 6 -i anullsrc=r=48000:cl=mono -i speech.wav -map 0 -map 1 -c:a flac -metadata:s:a:0 title=Desktop "
        "-disposition:a:0 0 -disposition:a:1 default a.mkv"
    )
    samples, (warning,) = read_with_warnings(path)
    assert_array_equal(samples, speech)
    assert "track 2, not track 1 (Desktop)" in warning
    assert_array_equal(decode_file(path, None, 1)[:, 0], 0 * speech)
    with pytest.raises(RtsepError, match=r"no audio track 3.*1 to 2"):
        decode_file(path, None, 3)


def test_a_playlist_does_not_open_other_files(speech):
    Path("list.wav").write_text("ffconcat version 1.0\nfile speech.wav\n")
    with pytest.raises(RtsepError, match="holds no audio"):
        decode_file("list.wav")


@settings(max_examples=150)
@given(
    name=st.sampled_from(["a.wav", "a.flac", "a.ogg", "a.mp3", "a.aiff"]),
    edits=st.lists(st.tuples(st.integers(0, 120), st.sampled_from([0, 1, 0x7F, 0xFF])), min_size=1, max_size=3),
)
def test_a_corrupt_header_gives_samples_or_an_rtsep_error(target, name, edits):
    soundfile.write(name, target[8000:12000], 16000)
    data = bytearray(Path(name).read_bytes())
    for offset, value in edits:
        data[offset] = value
    Path(name).write_bytes(data)
    try:
        with open_recording(Path(name)) as audio:
            assert all(np.isfinite(block).all() for block in audio.blocks)
    except RtsepError as error:
        assert name in str(error)


def test_a_directory_lists_its_recordings_and_counts_the_other_files(caplog):
    for name in ("in/a.flv", "in/b.MTS", "in/sub/c.weba", "in/notes.txt", "in/._a.flv", "in/out/old.wav"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    assert list(map(str, find_recordings(Path("in"), Path("in/out")))) == ["in/a.flv", "in/b.MTS", "in/sub/c.weba"]
    assert "skipped 2 of 5 files" in caplog.text
