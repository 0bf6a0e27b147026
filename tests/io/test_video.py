import os
from pathlib import Path

import av
import pytest
import soundfile

from tests.io.conftest import RATE
from tests.io.test_timeline import find_lag

PICTURE = "-f lavfi -i testsrc=s=64x48:r=25:d=7"
COPY_OPTIONS = "--target", "speakerA", "--strength", 0, "--method", "soft-mask", "--top-n", 1


def decode_pictures(path):
    """Each frame's time in seconds, and its pixels."""
    with av.open(path) as container:
        return [(frame.time, frame.to_ndarray(format="rgb24").tobytes()) for frame in container.decode(video=0)]


@pytest.mark.parametrize(
    ("source", "suffix"),
    [
        ("-c:v libx264 -c:a aac in.mp4", ".mp4"),
        ("-c:v libx264 -c:a aac in.mp4", ".MOV"),
        ("-c:v libx264 -c:a aac in.mp4", ".mkv"),
        ("-c:v libx264 -c:a flac in.mkv", ".mp4"),
        ("-c:v libx264 -c:a aac in.ts", ".mp4"),
        ("-c:v libvpx -c:a libvorbis -ar 44100 in.webm", ".webm"),
        ("-c:v mpeg4 -c:a mp3 in.avi", ".mkv"),
    ],
)
def test_the_picture_is_untouched_and_the_sound_is_in_sync(cli, speech, ffmpeg, source, suffix):
    path = ffmpeg(f"{PICTURE} -itsoffset 0.48 -i speech.wav -pix_fmt yuv420p {source}")
    cli("separate", path, *COPY_OPTIONS, "-o", f"out{suffix}")
    original, copy = decode_pictures(path), decode_pictures(f"out{suffix}")
    assert [pixels for _, pixels in copy] == [pixels for _, pixels in original]
    assert [time - copy[0][0] for time, _ in copy] == pytest.approx([index / 25 for index in range(175)], abs=0.001)
    decoded = ffmpeg(f"-copyts -i out{suffix} -af aresample={RATE}:async=1:first_pts=0 decoded.wav")
    lag_seconds = find_lag(soundfile.read(decoded)[0], speech, 2) / RATE - copy[0][0]
    # AVI has no field for the MP3 encoder's delay, and its offset is a whole number of frames.
    assert lag_seconds == pytest.approx(0.48, abs=0.025 if path.suffix == ".avi" else 0.008)


def test_rotation_subtitles_and_channels_are_kept(cli, speech, ffmpeg):
    Path("words.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nHello\n")
    ffmpeg(f"{PICTURE} -i speech.wav -i words.srt -ac 2 -c:v libx264 -c:s mov_text -metadata title=Talk in.mp4")
    data = Path("in.mp4").read_bytes()
    matrix_offset = data.index(b"tkhd") + 44
    quarter_turn = b"".join(value.to_bytes(4, signed=True) for value in (0, 65536, 0, -65536, 0))
    Path("in.mp4").write_bytes(data[:matrix_offset] + quarter_turn + data[matrix_offset + 20 :])
    cli("separate", "in.mp4", *COPY_OPTIONS, "--keep-channels", "-o", "out.mp4")
    with av.open("out.mp4") as container:
        assert (container.metadata["title"], container.streams.audio[0].layout.nb_channels) == ("Talk", 2)
        assert next(container.decode(video=0)).rotation == -90
    assert "00:00:01,000 --> 00:00:02,000\nHello" in ffmpeg("-i out.mp4 out.srt").read_text()


def test_a_codec_that_the_container_cannot_hold_is_refused(refused, speech, ffmpeg):
    ffmpeg(f"{PICTURE} -i speech.wav -c:v libx264 in.mp4")
    assert "h264" in refused("separate", "in.mp4", *COPY_OPTIONS, "-o", "out.webm")
    assert sorted(os.listdir()) == ["in.mp4", "speech.wav"]


def test_an_input_without_video_gives_audio_alone(cli, speech, read_with_warnings):
    cli("separate", "speech.wav", *COPY_OPTIONS, "-o", "out.mkv")
    assert (read_with_warnings("out.mkv")[0] == speech).all()
