"""Write a copy of a video in which the audio is replaced."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from av.container import InputContainer, OutputContainer
from av.stream import Disposition, Stream

from rtsep.errors import RtsepError
from rtsep.io.containers import open_file_container
from rtsep.io.encoders import StreamEncoder, WriteSamples, open_output_container, select_output_rate
from rtsep.io.streams import AudioLayout
from rtsep.io.tracks import get_start_timestamp
from rtsep.samples import Samples

_FORMATS = {
    ".mp4": ("mp4", "aac"),
    ".mkv": ("matroska", "flac"),
    ".mov": ("mov", "pcm_s{bits}le"),
    ".webm": ("webm", "libopus"),
}

_logger = logging.getLogger(__name__)


def _add_copied_streams(source: InputContainer, output: OutputContainer, suffix: str) -> dict[int, Stream]:
    """Add the source's video and subtitles to `output`. Returns the new streams by their index in the source."""
    copies: dict[int, Stream] = {}
    for stream in (*source.streams.video, *source.streams.subtitles):
        if Disposition.attached_pic in stream.disposition:
            continue
        codec_name = stream.codec_context.codec.canonical_name if stream.codec_context else "unknown"
        if codec_name in output.supported_codecs:
            copy = output.add_stream_from_template(stream, opaque=True)
            copy.metadata.update(stream.metadata)
            copy.disposition = stream.disposition
            copies[stream.index] = copy
        elif stream.type == "video":
            raise RtsepError(
                f"A {suffix} file cannot hold the input's {codec_name} video. "
                "Give the output the input's own suffix, or .mkv."
            )
        else:
            _logger.warning("A %s file cannot hold %s subtitles, so they are left out.", suffix, codec_name)
    return copies


def _copy_packets(source: InputContainer, output: OutputContainer, copies: dict[int, Stream]) -> Iterator[float]:
    """Copy one packet per iteration and yield its time in seconds. Time 0 is that of the first decoded sample."""
    origin_seconds = get_start_timestamp(source) or 0.0
    for packet in source.demux([source.streams[index] for index in copies]):
        if not packet.size:
            continue
        origin_ticks = round(origin_seconds / packet.time_base)
        packet.pts = None if packet.pts is None else packet.pts - origin_ticks
        packet.dts = None if packet.dts is None else packet.dts - origin_ticks
        seconds = float((packet.dts or 0) * packet.time_base)
        packet.stream = copies[packet.stream_index]
        output.mux(packet)
        yield seconds


@contextmanager
def open_video_writer(path: Path, suffix: str, layout: AudioLayout, source_path: Path | None) -> Iterator[WriteSamples]:
    """Write to `path` the video of `source_path`, if any, without decoding it. The given samples are its only audio."""
    container_format, codec_name = _FORMATS[suffix]
    with (
        open_output_container(path, suffix, container_format) as output,
        open_file_container(source_path, fflags="+genpts") if source_path else nullcontext() as source,
    ):
        packet_times: Iterator[float] = iter(())
        if source:
            output.metadata.update(source.metadata)
            output.set_chapters(source.chapters())
            packet_times = _copy_packets(source, output, _add_copied_streams(source, output, suffix))
        encoder = StreamEncoder(output, codec_name, layout, select_output_rate(suffix, layout.rate))
        output.start_encoding()
        copied_seconds = 0.0

        def write(samples: Samples) -> None:
            """Copies the video up to the same time, since the muxer holds in memory whichever stream is ahead."""
            nonlocal copied_seconds
            for offset in range(0, len(samples), layout.rate):
                encoder.write(samples[offset : offset + layout.rate])
                while copied_seconds < encoder.sample_count / layout.rate:
                    copied_seconds = next(packet_times, float("inf"))

        yield write
        encoder.flush()
        for _ in packet_times:
            pass
