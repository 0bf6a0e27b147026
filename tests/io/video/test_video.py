import json
import os
import random
import re
import struct
import subprocess
from pathlib import Path

import av
import pytest
import soundfile

from tests.io.conftest import RATE
from tests.io.decoders.test_timeline import find_lag

VIDEO_INPUT = "-f lavfi -i testsrc=s=64x48:r=25:d=7"
COPY_OPTIONS = "--target", "speakerA", "--strength", 0, "--method", "soft-mask", "--top-n", 1


def decode_frames(path):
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
def test_video_frames_are_unchanged_and_audio_is_synchronized(cli, speech, ffmpeg, source, suffix):
    path = ffmpeg(f"{VIDEO_INPUT} -itsoffset 0.48 -i speech.wav -pix_fmt yuv420p {source}")
    cli("separate", path, *COPY_OPTIONS, "-o", f"out{suffix}")
    original, copy = decode_frames(path), decode_frames(f"out{suffix}")
    assert [pixels for _, pixels in copy] == [pixels for _, pixels in original]
    assert [time - copy[0][0] for time, _ in copy] == pytest.approx([index / 25 for index in range(175)], abs=0.001)
    decoded = ffmpeg(f"-copyts -i out{suffix} -af aresample={RATE}:async=1:first_pts=0 decoded.wav")
    lag_seconds = find_lag(soundfile.read(decoded)[0], speech, 2) / RATE - copy[0][0]
    # AVI has no field for the MP3 encoder's delay, and its offset is a whole number of frames.
    assert lag_seconds == pytest.approx(0.48, abs=0.025 if path.suffix == ".avi" else 0.008)


def test_rotation_subtitles_and_channels_are_kept(cli, speech, ffmpeg):
    Path("words.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nHello\n")
    ffmpeg(f"{VIDEO_INPUT} -i speech.wav -i words.srt -ac 2 -c:v libx264 -c:s mov_text -metadata title=Talk in.mp4")
    data = Path("in.mp4").read_bytes()
    matrix_offset = data.index(b"tkhd") + 44
    quarter_turn = b"".join(value.to_bytes(4, signed=True) for value in (0, 65536, 0, -65536, 0))
    Path("in.mp4").write_bytes(data[:matrix_offset] + quarter_turn + data[matrix_offset + 20 :])
    cli("separate", "in.mp4", *COPY_OPTIONS, "--keep-channels", "-o", "out.mp4")
    with av.open("out.mp4") as container:
        assert (container.metadata["title"], container.streams.audio[0].codec_context.layout.nb_channels) == ("Talk", 2)
        assert next(container.decode(video=0)).rotation == -90
    assert "00:00:01,000 --> 00:00:02,000\nHello" in ffmpeg("-i out.mp4 out.srt").read_text()


def test_a_codec_that_the_container_cannot_hold_is_refused(assert_refused, speech, ffmpeg):
    ffmpeg(f"{VIDEO_INPUT} -i speech.wav -c:v libx264 in.mp4")
    message = assert_refused("separate", "in.mp4", *COPY_OPTIONS, "-o", "out.webm")
    assert "h264" in message
    assert message.endswith("Write .mp4 or .mkv or .mov.")
    assert sorted(os.listdir()) == ["in.mp4", "speech.wav"]


def test_a_dv_file_keeps_its_timecode(cli, speech, ffmpeg):
    ffmpeg("-f lavfi -i color=s=720x576:r=25 -i speech.wav -t 0.2 -ac 2 -timecode 01:02:03:04 in.dv")
    cli("separate", "in.dv", *COPY_OPTIONS, "-o", "out.mov")
    assert summarize_report("out.mov")[0]["data", "tmcd"] == "01:02:03:04"


def test_an_input_without_video_gives_audio_alone(cli, speech, read_with_warnings):
    cli("separate", "speech.wav", *COPY_OPTIONS, "-o", "out.mkv")
    assert (read_with_warnings("out.mkv")[0] == speech).all()


def run_ffprobe(path):
    command = ["ffprobe", "-v", "error", "-of", "json", "-show_data_hash", "crc32", "-show_streams", "-show_format"]
    return json.loads(subprocess.check_output([*command, "-show_chapters", "-show_packets", path]))


def summarize_report(path):
    """What ffprobe reports, but for the audio's encoding. Times are relative to the first video frame."""
    report = run_ffprobe(path)
    ignored_tags = "encoder duration major_brand minor_version compatible_brands handler_name vendor_id".split()
    fields = (
        "codec_name codec_tag_string profile width height pix_fmt sample_aspect_ratio field_order color_range "
        "color_space color_transfer color_primaries r_frame_rate"
    ).split()
    summary = {}
    times = {}

    def add_tags(name, section):
        tags = {key.lower(): value for key, value in section.get("tags", {}).items()}
        summary.update({(name, key): tags[key] for key in tags if key not in ignored_tags and tags[key] != "und"})

    add_tags("format", report["format"])
    for stream in report["streams"]:
        name = stream["codec_type"] + "-cover" * stream["disposition"]["attached_pic"]
        if name == "data":
            summary[name, stream["codec_tag_string"]] = stream.get("tags", {}).get("timecode")
            continue
        add_tags(name, stream)
        summary[name, "index"] = stream["index"]
        summary[name, "disposition"] = stream["disposition"]
        if name != "audio":
            packets = [packet for packet in report["packets"] if packet["stream_index"] == stream["index"]]
            summary.update({(name, field): stream.get(field) for field in fields})
            summary[name, "rotation"] = [
                data["rotation"] for data in stream.get("side_data_list", []) if "rotation" in data
            ]
            summary[name, "data"] = [packet.get("data_hash") for packet in packets if packet["size"] != "2"]
            if name in ("video", "subtitle"):  # MP4 fills the time between subtitles with 2-byte packets
                times[name] = [float(packet["pts_time"]) for packet in packets if packet["size"] != "2"]
        if name == "attachment":
            summary[name, "data"] = stream["extradata_hash"]
    summary["chapters"] = [chapter["tags"]["title"] for chapter in report["chapters"]]
    times["chapters"] = [float(chapter["start_time"]) for chapter in report["chapters"][1:]]
    return summary, {name: [time - min(times["video"]) for time in values] for name, values in times.items()}


H264 = "libx264 -pix_fmt yuv420p"
CODECS = [  # the encoder, the input's suffixes and the output's
    (H264, "mp4 mov mkv ts flv", "mp4 mov mkv"),
    ("libx265 -x265-params log-level=none -preset ultrafast -pix_fmt yuv420p -tag:v hvc1", "mp4 mov", "mp4 mov mkv"),
    ("prores_ks -profile:v 4444 -pix_fmt yuv444p10le", "mov", "mov mkv"),
    ("mpeg4 -bf 2", "mp4 mkv", "mp4 mov mkv"),
    ("mpeg4 -tag:v XVID", "avi", "mp4 mov mkv"),
    ("mpeg2video -bf 2 -flags +ilme+ildct -top 1", "ts mpg", "mp4 mkv"),
    ("libvpx-vp9 -deadline realtime -pix_fmt yuv420p", "webm mkv", "webm mkv mp4"),
    ("mjpeg", "avi mov", "mov mkv"),
    ("ffv1", "mkv", "mkv"),
]


@pytest.mark.parametrize("seed", range(36))
def test_ffprobe_reports_the_same_as_for_a_stream_copy(cli, speech, ffmpeg, seed):
    generator = random.Random(seed)
    encoder, *suffix_lists = CODECS[seed % len(CODECS)]
    input_suffix, suffix = (generator.choice(suffixes.split()) for suffixes in suffix_lists)
    Path("chapters.txt").write_text(
        ";FFMETADATA1\n" + "".join(f"[CHAPTER]\nTIMEBASE=1/10\nSTART={i}\nEND={i + 5}\ntitle=é{i}\n" for i in (0, 5))
    )
    Path("words.srt").write_text("1\n00:00:00,400 --> 00:00:00,800\nHello\n")
    Path("font.ttf").write_bytes(generator.randbytes(100))
    choices = ["-aspect 16:9", "-metadata title=Tälk", "-metadata:s:a language=fra", "-map_chapters 2"]
    choices += ["-color_primaries bt2020 -color_trc smpte2084 -colorspace bt2020nc"] * (encoder == H264)
    if input_suffix in ("mp4", "mov"):
        choices += ["-timecode 01:02:03:04", "-metadata:s:v rotate=90" if suffix != "mkv" else ""]
        choices += ["-map 3 -c:s mov_text -metadata:s:s language=spa"] * (suffix != "mkv")
    if input_suffix == suffix == "mkv":
        choices += ["-attach font.ttf -metadata:s:t mimetype=font/ttf", "-metadata:s:a title=Boom"]
        choices += ["-map 3 -c:s ass -disposition:s forced", "-output_ts_offset 3"]
    options = " ".join(choice for choice in choices if generator.random() < 0.7)
    rate = generator.choice(["25", "30000/1001", "60"])
    base = ffmpeg(f"-f lavfi -i testsrc=s=64x48:r={rate} -i speech.wav -t 1 -c:v {encoder} -g 12 base.{input_suffix}")
    path = ffmpeg(
        f"-i {base} -i {base} -i chapters.txt -i words.srt -map 0:v -map 1:a -c copy {options} in.{input_suffix}"
    )
    audio_codec = "libopus" if suffix == "webm" else "alac" if suffix != "mkv" else "flac"
    reference = ffmpeg(f"-fflags +genpts -i {path} -map 0 -map -0:d? -c copy -c:a {audio_codec} copy.{suffix}")
    cli("separate", path, *COPY_OPTIONS, "-o", f"out.{suffix}")
    expected, expected_times = summarize_report(reference)
    actual, actual_times = summarize_report(f"out.{suffix}")
    if encoder == "ffv1":  # older muxers wrap it in a Video for Windows header, which has a codec tag
        del expected["video", "codec_tag_string"]
    assert {key: actual.get(key) for key in expected} == expected
    assert actual_times == {name: pytest.approx(times, abs=0.002) for name, times in expected_times.items()}


@pytest.mark.parametrize("input_suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "mov"])
def test_cover_art_is_copied_or_named_in_a_warning(cli, speech, ffmpeg, input_suffix, suffix):
    cover = ffmpeg("-f lavfi -i color=red:s=32x32 -frames:v 1 cover.jpg")
    options = {
        "mp4": "-i cover.jpg -map 0 -map 1 -map 2 -c:v:1 copy -disposition:v:1 attached_pic",
        "mkv": "-attach cover.jpg -metadata:s:t mimetype=image/jpeg",
    }
    path = ffmpeg(f"-f lavfi -i testsrc=s=64x48:d=1 -t 1 -i speech.wav {options[input_suffix]} in.{input_suffix}")
    stderr = cli("separate", path, *COPY_OPTIONS, "-o", f"out.{suffix}")[1]
    assert ("lacks the cover art" in stderr) == ("lacks" in stderr) == (suffix == "mov")
    if suffix != "mov":
        assert ffmpeg(f"-i out.{suffix} -map 0:v:1 -c copy copy.jpg").read_bytes() == cover.read_bytes()


def test_custom_tags_are_copied_and_omitted_streams_are_named(cli, speech, ffmpeg):
    Path("words.srt").write_text("1\n00:00:00,400 --> 00:00:00,800\nHello\n")
    ffmpeg(
        f"{VIDEO_INPUT} -i speech.wav -i words.srt -t 1 -map 0 -map 1 -map 1 -map 2 -metadata scene=12 "
        "-metadata:s:a:1 language=spa -metadata:s:v lens=wide "
        "-attach words.srt -metadata:s:t mimetype=text/plain in.mkv"
    )
    stderr = cli("separate", "in.mkv", *COPY_OPTIONS, "--track", 2, "-o", "out.mp4")[1]
    summary = summarize_report("out.mp4")[0]
    assert (summary["format", "scene"], summary["audio", "language"]) == ("12", "spa")
    for loss in ("tag LENS", "audio (stream 1)", "subtitle (stream 3)", "words.srt attachment"):
        assert loss in stderr


def write_edit_list(path, segments):
    """Replace the edit list of each track with `segments`, pairs of a start and a duration in seconds."""

    def rewrite_boxes(data, ticks_per_second=0, start_ticks=0):
        boxes = []
        while data:
            size, kind = struct.unpack_from(">I4s", data)
            body, data = data[8:size], data[size:]
            if kind == b"trak":
                (ticks_per_second,) = struct.unpack_from(">I", body, body.index(b"mdhd") + 16)
                (start_ticks,) = struct.unpack_from(">i", body, body.index(b"elst") + 16)
            if kind in (b"moov", b"trak", b"edts"):
                body = rewrite_boxes(body, ticks_per_second, start_ticks)
            elif kind == b"elst":
                body = struct.pack(">II", 0, len(segments)) + b"".join(
                    struct.pack(">IiI", round(1000 * duration), start_ticks + round(start * ticks_per_second), 1 << 16)
                    for start, duration in segments
                )
            boxes.append(struct.pack(">I4s", len(body) + 8, kind) + body)
        return b"".join(boxes)

    path.write_bytes(rewrite_boxes(path.read_bytes()))


@pytest.mark.parametrize(
    ("segments", "suffix", "expected_message"),
    [
        ([(0.4, 2.6)], "mp4", None),
        ([(1.32, 1.2)], "mov", None),
        ([(0, 1.52)], "mp4", None),
        ([(1, 1)], "mkv", None),
        ([(0, 1), (2, 1)], "mp4", None),
        ([(0, 1), (2, 1)], "mkv", None),
        ([(0.4, 2.6)], "mkv", "trims the start"),
        ([(0, 0.6), (1.4, 1)], "mp4", "between keyframes"),
        ([(0, 0.56), (1.4, 0.08)], "mp4", "between keyframes"),
    ],
)
def test_trimmed_frames_stay_hidden_or_the_output_is_refused(
    cli, assert_refused, speech, ffmpeg, segments, suffix, expected_message
):
    path = ffmpeg(f"{VIDEO_INPUT} -i speech.wav -t 3 -c:v {H264} -g 25 -x264-params b-adapt=0:scenecut=0 in.mp4")
    frames = decode_frames(path)
    write_edit_list(path, segments)
    if expected_message:
        assert expected_message in assert_refused("separate", path, *COPY_OPTIONS, "-o", f"out.{suffix}")
        assert sorted(os.listdir()) == ["in.mp4", "speech.wav"]
        return
    cli("separate", path, *COPY_OPTIONS, "-o", f"out.{suffix}")
    expected = [pixels for start, length in segments for _, pixels in frames[round(25 * start) :][: round(25 * length)]]
    times, pixels = zip(*decode_frames(f"out.{suffix}"), strict=True)
    assert times == pytest.approx([index / 25 for index in range(len(expected))], abs=0.001)
    assert list(pixels) == expected


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize(
    ("first_options", "second_options"),
    [("", ""), ("-af atrim=end=1.3", ""), ("-vf trim=end=1.4", "-bf 0"), ("-output_ts_offset 5000", "")],
)
def test_each_part_of_a_concatenation_is_synchronized(cli, speech, ffmpeg, first_options, second_options, suffix):
    first = ffmpeg(f"{VIDEO_INPUT} -i speech.wav -t 2 -c:v {H264} -c:a aac {first_options} 1.ts")
    second = ffmpeg(f"{VIDEO_INPUT} -ss 3 -i speech.wav -t 2 -c:v {H264} -c:a aac {second_options} 2.ts")
    Path("in.ts").write_bytes(first.read_bytes() + second.read_bytes())
    cli("separate", "in.ts", *COPY_OPTIONS, "-o", f"out.{suffix}")
    times, pixels = zip(*decode_frames(f"out.{suffix}"), strict=True)
    assert list(pixels) == [pixels for part in (first, second) for _, pixels in decode_frames(part)]
    assert times[-50:] == pytest.approx([times[-50] + index / 25 for index in range(50)], abs=0.001)
    assert times[-50] == pytest.approx(2, abs=0.1)
    decoded = ffmpeg(f"-copyts -i out.{suffix} -af aresample={RATE}:async=1:first_pts=0 decoded.wav")
    assert find_lag(soundfile.read(decoded)[0], speech, 3.5) / RATE + 3 == pytest.approx(times[-50], abs=0.01)


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv"])
def test_duplicate_timestamps_lose_no_frame(cli, speech, ffmpeg, suffix):
    path = ffmpeg(f"{VIDEO_INPUT} -i speech.wav -t 1 -c:v mpeg4 -c:a flac -bsf:v setts=ts=trunc(N/2)*2/25/TB in.mkv")
    cli("separate", path, *COPY_OPTIONS, "-o", f"out.{suffix}")
    original, copy = decode_frames(path), decode_frames(f"out.{suffix}")
    assert [pixels for _, pixels in copy] == [pixels for _, pixels in original]
    assert [time for time, _ in copy] == pytest.approx([time for time, _ in original], abs=0.001)


def test_trimmed_reference_frames_at_the_end_are_counted_in_a_warning(cli, speech, ffmpeg):
    path = ffmpeg(f"{VIDEO_INPUT} -i speech.wav -t 3 -c:v {H264} -g 25 -x264-params b-adapt=0:scenecut=0 in.mp4")
    write_edit_list(path, [(0, 1.48)])
    stderr = cli("separate", path, *COPY_OPTIONS, "-o", "out.mp4")[1]
    assert decode_frames("out.mp4")[:-1] == decode_frames(path)
    assert "1 frame(s) that its edit list trims" in stderr


def write_shifted_video(source, get_offset_seconds):
    """Copy `source` to in.ts, adding get_offset_seconds(index) to the timestamps of each video packet."""
    data = bytearray(source.read_bytes())
    for index, match in enumerate(
        re.finditer(rb"\0\0\x01\xe0..\x80\x80\x05", data, re.DOTALL)
    ):  # PES headers with a PTS
        field = int.from_bytes(data[match.end() :][:5]) + (round(get_offset_seconds(index) * 90000 / 2**15) << 17)
        data[match.end() : match.end() + 5] = field.to_bytes(5)
    Path("in.ts").write_bytes(data)


@pytest.mark.parametrize("offset_seconds", [-10, 10])
def test_one_wrong_timestamp_is_corrected_and_a_restart_of_the_video_alone_is_refused(
    cli, assert_refused, speech, ffmpeg, offset_seconds
):
    source = ffmpeg(f"{VIDEO_INPUT} -i speech.wav -t 2 -c:v {H264} -bf 0 -output_ts_offset 20 source.ts")
    write_shifted_video(source, lambda index: offset_seconds * (index == 30))
    assert Path("in.ts").read_bytes() != source.read_bytes()
    cli("separate", "in.ts", *COPY_OPTIONS, "-o", "out.mp4")
    cli("separate", source, *COPY_OPTIONS, "-o", "expected.mp4")
    assert decode_frames("out.mp4") == decode_frames("expected.mp4")
    write_shifted_video(source, lambda index: -10 * (index >= 30))
    assert "timestamps step back" in assert_refused("separate", "in.ts", *COPY_OPTIONS, "-o", "restart.mp4")
