"""Open any recording or pipe as blocks of shape (samples, channels)."""

import logging
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from rtsep.errors import RtsepError
from rtsep.io.decoders.pcm import PcmFormat, decode_pcm
from rtsep.io.decoders.wav_reader import SIGNATURE_BYTES, WavReader, is_wav_signature
from rtsep.io.streams import (
    FILE_BLOCK_SAMPLES,
    PIPE_BLOCKS_PER_SECOND,
    STANDARD_STREAM,
    AudioStream,
    RawFormat,
    is_stream,
    validate_layout,
    validate_stream_number,
)

_RAW_ENCODINGS = {"int16": ("int", 2), "float32": ("float", 4)}
_COMPRESSED_BLOCK_BYTES = 4096
_UNSIZED_AIFF_SIGNATURE = b"FORM\0\0\0\0AIF"
_MAX_AIFF_SIZE = b"\x7f\xff\xff\xff"

_logger = logging.getLogger(__name__)


def _read_pcm(path: Path, file: BinaryIO, wav: WavReader | None, rate: int, pcm_format: PcmFormat) -> AudioStream:
    validate_layout(path, rate, pcm_format.channel_count)
    if is_stream(path):
        block_bytes = rate // PIPE_BLOCKS_PER_SECOND * pcm_format.frame_bytes
        duration_seconds = None
    else:
        block_bytes = FILE_BLOCK_SAMPLES * pcm_format.sample_bytes
        duration_seconds = path.stat().st_size / (rate * pcm_format.frame_bytes)
    warnings: dict[str, str] = {}
    chunks = wav.read_data(block_bytes, warnings) if wav else iter(partial(file.read, block_bytes), b"")
    blocks = decode_pcm(chunks, pcm_format)
    return AudioStream(rate, pcm_format.channel_count, duration_seconds, pcm_format.sample_type, blocks, warnings)


def _set_unknown_aiff_sizes(header: bytes) -> bytes:
    """An AIFF written to a pipe declares sizes of 0, which FFmpeg refuses. Other headers are returned unchanged."""
    if header.startswith(_UNSIZED_AIFF_SIGNATURE):
        for chunk_id in (b"FORM", b"SSND"):
            header = header.replace(chunk_id + bytes(4), chunk_id + _MAX_AIFF_SIZE, 1)
    return header


def _read_audio(path: Path, file: BinaryIO, stream_number: int | None, stack: ExitStack) -> AudioStream:
    signature = file.read(SIGNATURE_BYTES)
    if not signature:
        raise RtsepError(f"{path} is empty. Record or export it again.")
    wav = None
    if is_wav_signature(signature):
        try:
            wav = WavReader(file, signature)
        except struct.error as error:
            _logger.debug("%s: the WAV header is irregular: %s", path, error)
        if signature.startswith(b"RIFX") and not (wav and wav.pcm_format):
            raise RtsepError(f"{path} is a damaged or compressed big-endian WAV. Convert it with sox.")
    if wav and wav.pcm_format:
        validate_stream_number(path, stream_number, 1)
        return _read_pcm(path, file, wav, wav.rate, wav.pcm_format)

    # Imported here, because PCM needs no FFmpeg.
    from rtsep.io.decoders.containers import open_file_containers, open_pipe_container
    from rtsep.io.decoders.ffmpeg_reader import read_containers

    warnings: dict[str, str] = {}
    if wav:
        chunks = chain([wav.build_streaming_header()], wav.read_data(_COMPRESSED_BLOCK_BYTES, warnings))
        containers = open_pipe_container(chunks)
    elif is_stream(path) or signature.startswith(_UNSIZED_AIFF_SIGNATURE):
        header = _set_unknown_aiff_sizes(signature + file.read(_COMPRESSED_BLOCK_BYTES))
        containers = open_pipe_container(chain([header], iter(partial(file.read, _COMPRESSED_BLOCK_BYTES), b"")))
    else:
        containers = open_file_containers(path)
    audio = read_containers(path, stack.enter_context(closing(containers)), stream_number, warnings)
    validate_layout(path, audio.rate, audio.channels)
    return audio


@contextmanager
def open_decoder(
    path: Path, raw_format: RawFormat | None = None, stream_number: int | None = None
) -> Iterator[AudioStream]:
    """The content decides the format, unless `raw_format` is given. `stream_number` counts audio tracks from 1."""
    with ExitStack() as stack:
        file = sys.stdin.buffer if path == STANDARD_STREAM else stack.enter_context(path.open("rb"))
        if raw_format:
            pcm_format = PcmFormat(*_RAW_ENCODINGS[raw_format.sample_type], raw_format.channel_count)
            yield _read_pcm(path, file, None, raw_format.rate, pcm_format)
        else:
            yield _read_audio(path, file, stream_number, stack)
