"""Decode everything but uncompressed WAV with FFmpeg, to blocks that follow the container's timeline."""

import struct
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from rtsep.errors import RtsepError
from rtsep.io.decoders.audio_streams import StreamDecoder, get_start_timestamp, select_audio_stream
from rtsep.io.decoders.demuxing import list_video_streams
from rtsep.io.decoders.timeline import Timeline
from rtsep.io.streams import FILE_BLOCK_SAMPLES, OPUS_RATES, AudioStream, describe_truncation, format_time, is_stream
from rtsep.samples import Samples

_FORMATS_WITH_EXACT_DURATION = ("flac", "mov", "matroska", "aiff", "caf", "w64", "wv")
_TRUNCATION_SECONDS = 0.25  # a smaller shortfall is codec delay


def _get_sample_rate(container: InputContainer, codec: av.AudioCodecContext) -> int:
    """FFmpeg decodes all Opus at 48 kHz, but an Ogg header records the original rate."""
    if container.format.name == "ogg" and codec.name == "opus" and codec.extradata:
        (original_rate,) = struct.unpack_from("<I", codec.extradata, 12)
        return next((rate for rate in OPUS_RATES if 0 < original_rate <= rate), codec.rate)
    return codec.rate


def _get_sample_type(codec: av.AudioCodecContext) -> str:
    if not (codec.codec.lossless and codec.format and codec.format.bits > 16):
        return "int16"
    return "int24" if codec.format.name.startswith("s") else "float32"


def _get_declared_seconds(container: InputContainer, stream: av.AudioStream) -> float:
    """The track's exact duration, or 0 if the header gives none."""
    if container.format.name.split(",")[0] not in _FORMATS_WITH_EXACT_DURATION:
        return 0.0
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    if len(container.streams) == 1 and container.duration:
        return (container.duration - (container.start_time or 0)) / av.time_base
    return 0.0


def _decode_container(
    path: Path, container: InputContainer, stream: av.AudioStream, timeline: Timeline, warnings: dict[str, str]
) -> Iterator[tuple[float, av.AudioFrame | None]]:
    """Frames with the start of their runs, as `Timeline.align_frames`. None is a last run that is empty."""
    decoder = StreamDecoder(container, stream, None if is_stream(path) else path)
    frames = decoder.decode_frames()
    if (first_frame := next(frames, None)) is None:
        return
    start_timestamp = get_start_timestamp(container)
    if start_timestamp is None:
        start_timestamp = decoder.first_damage_timestamp
    yield from timeline.align_frames(chain([first_frame], frames), start_timestamp)

    end_seconds = timeline.position_seconds
    damaged_seconds = 0.0
    if decoder.damage_end_timestamp is not None:
        damaged_seconds = timeline.convert_timestamp(decoder.damage_end_timestamp) - end_seconds
    declared_seconds = _get_declared_seconds(container, stream)
    if end_seconds + max(damaged_seconds, 0) < declared_seconds - _TRUNCATION_SECONDS:
        warnings["length"] = describe_truncation(end_seconds, declared_seconds)
    elif decoder.has_unreadable_end:
        warnings["length"] = f"the data after {format_time(end_seconds)} is damaged and cannot be read."
    elif damaged_seconds >= first_frame.frame.samples / first_frame.frame.rate / 2:
        timeline.move_position(damaged_seconds)
        yield timeline.position_seconds, None


def _convert_frames(frames: Iterable[av.AudioFrame], rate: int, channel_count: int) -> Iterator[Samples]:
    """Contiguous frames, whose format may change, as blocks of shape (samples, channel_count) at `rate`."""
    for _, group in groupby(frames, lambda frame: (frame.rate, frame.layout.name, frame.format.name)):
        resampler = av.AudioResampler("flt", rate=rate, frame_size=FILE_BLOCK_SAMPLES // channel_count)
        for frame in chain(group, [None]):
            for converted in resampler.resample(frame):
                block = np.asarray(converted.to_ndarray(), np.float32).reshape(converted.samples, -1)
                if block.shape[1] != channel_count:
                    block = block.mean(axis=1, keepdims=True).repeat(channel_count, axis=1)
                yield block


def _render_runs(
    frames: Iterable[tuple[float, av.AudioFrame | None]], rate: int, channel_count: int
) -> Iterator[Samples]:
    """Put each run at its start time: silence fills a gap, and an overlap is dropped."""
    block_length = FILE_BLOCK_SAMPLES // channel_count
    output_length = 0
    for start_seconds, run in groupby(frames, itemgetter(0)):
        position = round(start_seconds * rate)
        for offset in range(output_length, position, block_length):
            yield np.zeros((min(block_length, position - offset), channel_count), np.float32)
        output_length = max(output_length, position)
        for block in _convert_frames((frame for _, frame in run if frame is not None), rate, channel_count):
            if position + len(block) > output_length:
                yield block[output_length - position :]
            position += len(block)
            output_length = max(output_length, position)


def read_containers(
    path: Path, containers: Iterator[InputContainer | None], stream_number: int | None, warnings: dict[str, str]
) -> AudioStream:
    """The audio of consecutive containers, in the first one's rate and channel count."""

    def describe_error(error: Exception) -> RtsepError:
        cause = getattr(error, "strerror", error)
        return RtsepError(f"{path} is damaged or holds no audio ({cause}). Check that it plays, or export it as WAV.")

    try:
        first_container = next(filter(None, containers))
    except (av.FFmpegError, StopIteration) as error:
        raise describe_error(error) from error
    first_stream = select_audio_stream(path, first_container, stream_number, warnings)
    codec = first_stream.codec_context
    rate = _get_sample_rate(first_container, codec)
    channel_count = codec.channels
    timeline = Timeline(path, warnings)

    def decode_frames() -> Iterator[tuple[float, av.AudioFrame | None]]:
        yield from _decode_container(path, first_container, first_stream, timeline, warnings)
        for container in containers:
            if container is None or not container.streams.audio:
                warnings["link"] = (
                    f"a damaged part of the chain is skipped at {format_time(timeline.position_seconds)}."
                )
            else:
                stream = select_audio_stream(path, container, stream_number, warnings)
                yield from _decode_container(path, container, stream, timeline, warnings)

    def read_blocks() -> Iterator[Samples]:
        try:
            yield from _render_runs(decode_frames(), rate, channel_count)
        except av.FFmpegError as error:
            raise describe_error(error) from error

    duration_seconds = first_container.duration / av.time_base if first_container.duration else None
    has_video = bool(list_video_streams(first_container))
    return AudioStream(
        rate, channel_count, duration_seconds, _get_sample_type(codec), read_blocks(), warnings, has_video
    )
