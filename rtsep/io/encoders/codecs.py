"""Encode audio with libsndfile or FFmpeg.

Each library opens the path itself. A file descriptor would need a matching C runtime on Windows, and a Python file
object would lose errors and signals inside the library's callbacks.
"""

import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from rtsep.errors import RtsepError
from rtsep.io.encoders.wav_writer import SAMPLE_BYTES, UNKNOWN_SIZE, quantize_to_24_bits
from rtsep.io.streams import OGG_PAGE_HEADER_BYTES, OPUS_RATES, AudioLayout
from rtsep.samples import Samples, from_float

if TYPE_CHECKING:
    from av.container import OutputContainer

type WriteSamples = Callable[[Samples], None]  # takes (samples,) or (samples, channels)

LOSSLESS_FORMATS = {".flac": ("flac", "flac"), ".aif": ("aiff", "pcm_s{bits}be"), ".aiff": ("aiff", "pcm_s{bits}be")}
_LOSSY_FORMATS = {".opus": ("opus", "libopus"), ".mp3": ("mp3", "libmp3lame"), ".m4a": ("ipod", "aac")}
VIDEO_FORMATS = {
    ".mp4": ("mp4", "aac"),
    ".mkv": ("matroska", "flac"),
    ".mov": ("mov", "pcm_s{bits}le"),
    ".webm": ("webm", "libopus"),
}
# PyAV has no mono Vorbis encoder, and pads an MP3 below 32 kHz. libsndfile cannot resample.
_LIBSNDFILE_FORMATS = {".ogg": ("OGG", "VORBIS"), ".opus": ("OGG", "OPUS"), ".mp3": ("MP3", "MPEG_LAYER_III")}
ENCODED_SUFFIXES = tuple(LOSSLESS_FORMATS | _LIBSNDFILE_FORMATS | _LOSSY_FORMATS)

_MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_AAC_RATES = (*_MP3_RATES, 88200, 96000)
_SUPPORTED_RATES = {
    ".opus": OPUS_RATES,
    ".webm": OPUS_RATES,
    ".mp3": _MP3_RATES,
    ".m4a": _AAC_RATES,
    ".mp4": _AAC_RATES,
}
_FALLBACK_RATE = 48000
_AIFF_MAX_BYTES = UNKNOWN_SIZE - 1024  # leaves room for the header
_VORBIS_MAX_RATE = 192000
_MAX_WRITE_SAMPLES = 1 << 14  # libsndfile's Vorbis encoder overflows the stack on longer writes
_XING_FILE_SIZE = re.compile(rb"(?:Xing|Info).{8}(.{4})", re.DOTALL)
_OGG_PAGE_SIGNATURE = b"OggS\0"
_OGG_END_OF_STREAM_FLAG = 4
_OGG_MAX_PAGE_BYTES = 65307


def _is_file_complete(path: Path, suffix: str) -> bool:
    """Whether an MP3 has the size that its header declares, or an Ogg ends with its whole end-of-stream page."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if suffix == ".mp3":
            match = _XING_FILE_SIZE.search(file.read(64))
            return match is not None and int.from_bytes(match[1]) == size
        file.seek(max(size - _OGG_MAX_PAGE_BYTES, 0))
        tail = file.read()
    page = tail[tail.rfind(_OGG_PAGE_SIGNATURE) :]
    if len(page) < OGG_PAGE_HEADER_BYTES or not page[5] & _OGG_END_OF_STREAM_FLAG:
        return False
    body_offset = OGG_PAGE_HEADER_BYTES + page[OGG_PAGE_HEADER_BYTES - 1]
    return len(page) == body_offset + sum(page[OGG_PAGE_HEADER_BYTES:body_offset])


@contextmanager
def _open_libsndfile_encoder(path: Path, suffix: str, rate: int, channel_count: int) -> Iterator[WriteSamples]:
    import soundfile

    if rate > _VORBIS_MAX_RATE:
        raise RtsepError(f"Ogg Vorbis cannot hold {rate} Hz. Write .flac or .wav.")
    container_format, subtype = _LIBSNDFILE_FORMATS[suffix]
    name = path if os.name == "nt" else os.fsencode(path)  # soundfile rejects surrogate escapes in a str
    message = f"Writing the {suffix} file failed. Check the disk's free space."

    def write(samples: Samples) -> None:
        for offset in range(0, len(samples), _MAX_WRITE_SAMPLES):
            sound_file.write(samples[offset : offset + _MAX_WRITE_SAMPLES].clip(-1, 1))

    try:
        with soundfile.SoundFile(name, "w", rate, channel_count, subtype, format=container_format) as sound_file:
            yield write
    except (soundfile.LibsndfileError, AssertionError) as error:  # soundfile asserts that a write was complete
        raise RtsepError(message) from error
    if (
        path.is_file() and sound_file.frames and not _is_file_complete(path, suffix)
    ):  # libsndfile ignores errors on close
        raise RtsepError(message)


class StreamEncoder:
    """Adds an audio stream to a container and encodes samples into it, from time 0."""

    def __init__(self, container: OutputContainer, codec_name: str, layout: AudioLayout, output_rate: int) -> None:
        import av

        self._container = container
        self._layout = layout
        self._sample_bytes = min(SAMPLE_BYTES[layout.sample_type], SAMPLE_BYTES["int24"])
        self._channel_layout = av.AudioLayout(f"{layout.channel_count}c").name
        codec_name = codec_name.format(bits=8 * self._sample_bytes)
        self.stream = cast(av.AudioStream, container.add_stream(codec_name, output_rate, layout=self._channel_layout))
        self._sample_format = "flt"
        if self.stream.codec_context.codec.lossless:
            self._sample_format = "s16" if layout.sample_type == "int16" else "s32"
            self.stream.codec_context.format = self._sample_format
        self.sample_count = 0

    def write(self, samples: Samples) -> None:
        import av

        if not len(samples):
            return
        byte_count = self._sample_bytes * self._layout.channel_count * (self.sample_count + len(samples))
        if self._container.format.name == "aiff" and byte_count > _AIFF_MAX_BYTES:
            raise RtsepError("AIFF cannot hold more than 4 GiB. Write .wav or .flac.")
        if self._sample_format == "flt":
            values = samples.clip(-1, 1)
        elif self._sample_format == "s16":
            values = from_float(samples, np.dtype(np.int16))
        else:
            values = quantize_to_24_bits(samples)
        frame = av.AudioFrame.from_ndarray(values.ravel()[None], self._sample_format, self._channel_layout)
        frame.rate = self._layout.rate
        frame.time_base = Fraction(1, self._layout.rate)
        frame.pts = self.sample_count
        self.sample_count += len(samples)
        self._container.mux(self.stream.encode(frame))

    def flush(self) -> None:
        self._container.mux(self.stream.encode(None))


@contextmanager
def open_output_container(path: Path, suffix: str, container_format: str, **options: str) -> Iterator[OutputContainer]:
    """FFmpeg's errors inside the block become RtsepError."""
    import av

    container = av.open(f"file:{path}", "w", container_format, container_options={"flush_packets": "1"} | options)
    try:
        yield container
        container.close()
    except av.FFmpegError as error:
        remedy = " Check the disk's free space." if error.errno == errno.ENOSPC else ""
        raise RtsepError(f"Writing the {suffix} file failed: {error.strerror}.{remedy}") from error
    finally:
        with suppress(av.FFmpegError):  # a second failure would hide the first
            container.close()


@contextmanager
def _open_ffmpeg_encoder(path: Path, suffix: str, layout: AudioLayout) -> Iterator[WriteSamples]:
    container_format, codec_name = (LOSSLESS_FORMATS | _LOSSY_FORMATS | VIDEO_FORMATS)[suffix]
    with open_output_container(path, suffix, container_format) as container:
        encoder = StreamEncoder(container, codec_name, layout, select_output_rate(suffix, layout.rate))
        container.start_encoding()
        yield encoder.write
        encoder.flush()


def select_output_rate(suffix: str, rate: int) -> int:
    """`rate`, or 48 kHz if the format of `suffix` cannot hold it."""
    return rate if rate in _SUPPORTED_RATES.get(suffix, [rate]) else _FALLBACK_RATE


def open_encoder(path: Path, suffix: str, layout: AudioLayout) -> AbstractContextManager[WriteSamples]:
    """Write the format of `suffix` to `path`. A failed write raises RtsepError."""
    if suffix in _LIBSNDFILE_FORMATS and select_output_rate(suffix, layout.rate) == layout.rate:
        return _open_libsndfile_encoder(path, suffix, layout.rate, layout.channel_count)
    return _open_ffmpeg_encoder(path, suffix, layout)
