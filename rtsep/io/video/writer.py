"""Write a copy of a video in which the audio is replaced."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.stream import Stream

from rtsep.errors import RtsepError
from rtsep.io.decoders.audio_streams import get_start_timestamp, select_audio_stream
from rtsep.io.decoders.containers import open_file_container
from rtsep.io.decoders.demuxing import Demuxer, is_cover_art, list_video_streams, shift_packet
from rtsep.io.encoders.codecs import (
    VIDEO_FORMATS,
    StreamEncoder,
    WriteSamples,
    open_output_container,
    select_output_rate,
)
from rtsep.io.streams import AudioLayout
from rtsep.io.video.remuxing import apply_edit_list, repair_timestamps
from rtsep.io.video.streams import (
    MOV_FORMATS,
    can_mux,
    copy_chapters,
    copy_stream,
    describe_stream,
    find_lost_tags,
    list_losses,
    select_tags,
)
from rtsep.samples import Samples

_logger = logging.getLogger(__name__)


def _check_video_codecs(source: InputContainer, source_path: Path, suffix: str) -> None:
    for stream in list_video_streams(source):
        if not can_mux(VIDEO_FORMATS[suffix][0], stream):
            suffixes = " or ".join(other for other, (name, _) in VIDEO_FORMATS.items() if can_mux(name, stream))
            remedy = f"Write {suffixes}." if suffixes else "Write .wav, and add it to the video in an editor."
            raise RtsepError(f"Cannot copy the {describe_stream(stream)} of {source_path} into {suffix}. {remedy}")


def _needs_quicktime_keys(source: InputContainer, container_format: str) -> bool:
    """Whether the standard atoms would lose a tag. The muxer writes QuickTime keys instead of them and of cover art."""
    has_cover_art = any(is_cover_art(stream) for stream in source.streams)
    if container_format not in MOV_FORMATS or (has_cover_art and container_format == "mp4"):
        return False
    file = BytesIO()
    with av.open(file, "w", container_format) as output:
        output.metadata.update(select_tags(source))
        encoder = StreamEncoder(output, "aac", AudioLayout(8000, "int16"), 8000)
        encoder.write(np.zeros(1024, np.float32))
        encoder.flush()
    with av.open(BytesIO(file.getvalue()), "r") as result:
        return bool(find_lost_tags(source, result))


def _mux_packets(packets: Iterator[av.Packet], output: OutputContainer, copies: dict[int, Stream]) -> Iterator[float]:
    """Mux one packet per iteration and yield its time in seconds. `copies` holds the streams by source index."""
    previous_dts: dict[int, int | None] = {}
    for packet in packets:
        index = packet.stream_index
        repair_timestamps(packet, copies[index], previous_dts.get(index))
        previous_dts[index] = packet.dts
        seconds = float((packet.dts or 0) * packet.time_base)
        packet.stream = copies[index]
        output.mux(packet)
        yield seconds


@contextmanager
def open_video_writer(
    path: Path, suffix: str, layout: AudioLayout, source_path: Path, stream_number: int | None
) -> Iterator[WriteSamples]:
    """Write to `path` a copy of `source_path` whose only audio is the given samples, in place of track `track_number`.

    Logs a warning that names whatever else the copy lacks.
    """
    container_format, codec_name = VIDEO_FORMATS[suffix]
    with open_file_container(source_path, fflags="+genpts") as source:
        _check_video_codecs(source, source_path, suffix)
        audio_stream = select_audio_stream(source_path, source, stream_number, {})
        origin_seconds = get_start_timestamp(source) or 0.0
        options = {"strict": "unofficial"}  # admits Dolby Vision, spherical and stereoscopic parameters to MP4
        if _needs_quicktime_keys(source, container_format):
            options["movflags"] = "use_metadata_tags"
        with open_output_container(path, suffix, container_format, **options) as output:
            output.metadata.update(select_tags(source))
            copy_chapters(source, output, origin_seconds)
            copies: dict[int, Stream] = {}
            for stream in source.streams:
                if stream is audio_stream:
                    encoder = StreamEncoder(output, codec_name, layout, select_output_rate(suffix, layout.rate))
                    encoder.stream.metadata.update(select_tags(stream))
                    encoder.stream.disposition = stream.disposition
                elif copy := copy_stream(output, stream, source_path):
                    copies[stream.index] = copy
            output.start_encoding()
            packets = (
                shift_packet(packet, -origin_seconds)
                for packet in Demuxer(source, audio_stream).read_packets()
                if packet.stream_index in copies
            )
            packet_times = _mux_packets(
                apply_edit_list(packets, source_path, container_format in MOV_FORMATS), output, copies
            )
            copied_seconds = float("-inf")

            def copy_until(seconds: float) -> None:
                nonlocal copied_seconds
                while copied_seconds < seconds:
                    copied_seconds = next(packet_times, float("inf"))

            def write(samples: Samples) -> None:
                """Copies the video up to the same time, since the muxer holds in memory whichever stream is ahead."""
                for offset in range(0, len(samples), layout.rate):
                    encoder.write(samples[offset : offset + layout.rate])
                    copy_until(encoder.sample_count / layout.rate)

            copy_until(0.1)  # refuses a trimmed start before the separation begins
            yield write
            encoder.flush()
            copy_until(float("inf"))
        with open_file_container(path) as result:
            losses = list_losses(source, [audio_stream, *(source.streams[index] for index in copies)], result)
    if losses:
        _logger.warning("%s: the %s output lacks %s.", source_path, suffix, ", ".join(losses))
