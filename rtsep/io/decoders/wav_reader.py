"""Parse WAV, RIFX and RF64 without seeking, and without trusting the declared data size.

FFmpeg's demuxer reads RIFX samples as little-endian, buffers a pipe, and either stops at a stale size or plays the
trailing metadata as samples.
"""

import re
import struct
from collections.abc import Iterator
from typing import BinaryIO, Literal

from rtsep.io.decoders.pcm import PcmFormat
from rtsep.io.encoders.wav_writer import UNKNOWN_SIZE
from rtsep.io.streams import describe_truncation, format_time

SIGNATURE_BYTES = 12
TRAILER_PROBE_BYTES = 256  # fewer bytes than this after the declared end are padding

_EXTENSIBLE_TAG = 0xFFFE
_ENCODINGS = {1: ("int", (1, 2, 3, 4, 8)), 3: ("float", (4, 8)), 6: ("a-law", (1,)), 7: ("mu-law", (1,))}
_PLACEHOLDER_SIZES = range(0x7FFF0000, 0x80000001)  # what sox, arecord and others declare in a pipe
_MAX_READ_BYTES = 1 << 16
_KNOWN_TRAILER = re.compile(rb"\0?(?:list|junk|id3|tag|apetagex|riff|rifx|rf64)", re.IGNORECASE)
_CHUNK_HEADER = re.compile(rb"\0?[A-Za-z_][\w ]{3}(?:...\0|\0...)", re.DOTALL)  # either byte order, under 16 MiB


def is_wav_signature(signature: bytes) -> bool:
    return signature[:4] in (b"RIFF", b"RIFX", b"RF64", b"BW64") and signature[8:SIGNATURE_BYTES] == b"WAVE"


def is_audio_trailer(trailer: bytes) -> bool:
    """Whether the first TRAILER_PROBE_BYTES after a declared data size are further samples and not metadata."""
    return len(trailer) >= TRAILER_PROBE_BYTES and not (_KNOWN_TRAILER.match(trailer) or _CHUNK_HEADER.match(trailer))


class WavReader:
    """Reads the header from `file`, which is positioned after `signature`. Raises struct.error if it is incomplete."""

    def __init__(self, file: BinaryIO, signature: bytes) -> None:
        self._file = file
        self._pushed_back = b""
        self.byte_order: Literal["<", ">"] = ">" if signature.startswith(b"RIFX") else "<"
        self.format_chunk, self.data_bytes = self._read_header()
        fields = struct.unpack_from(f"{self.byte_order}HHIIHH", self.format_chunk)
        tag, self.channel_count, self.rate, self.bytes_per_second, frame_bytes, bit_depth = fields
        if tag == _EXTENSIBLE_TAG:
            tag = max(struct.unpack_from(f"{self.byte_order}HH", self.format_chunk, 24))  # RIFX writers differ
        encoding, valid_sample_bytes = _ENCODINGS.get(tag, ("", ()))
        pcm_format = PcmFormat(encoding, -(-bit_depth // 8), self.channel_count, self.byte_order)
        self.pcm_format: PcmFormat | None = None  # stays None for a compressed or irregular format
        if pcm_format.sample_bytes in valid_sample_bytes and frame_bytes == pcm_format.frame_bytes:
            self.pcm_format = pcm_format
            self.bytes_per_second = frame_bytes * self.rate

    def _read(self, byte_count: int) -> bytes:
        data = self._pushed_back[:byte_count]
        self._pushed_back = self._pushed_back[byte_count:]
        return data + self._file.read(byte_count - len(data))

    def _read_range(self, byte_count: int, block_bytes: int) -> Iterator[bytes]:
        while data := self._read(min(byte_count, block_bytes)):
            byte_count -= len(data)
            yield data

    def _peek(self, byte_count: int) -> bytes:
        data = self._read(byte_count)
        self._pushed_back = data + self._pushed_back
        return data

    def _read_header(self) -> tuple[bytes, int]:
        """Read up to the next data chunk's first sample. Returns the format chunk and the declared data size."""
        chunks = {b"fmt ": b"", b"ds64": b""}
        while True:
            chunk_id, size = struct.unpack(f"{self.byte_order}4sI", self._read(8))
            if chunk_id == b"data":
                if size == UNKNOWN_SIZE and chunks[b"ds64"]:
                    (size,) = struct.unpack_from("<Q", chunks[b"ds64"], 8)
                return chunks[b"fmt "], size
            if not (chunk_id.isascii() and chunk_id.decode().isprintable()):
                raise struct.error(f"invalid chunk ID {chunk_id!r}")
            if is_wav_signature(chunk_id + bytes(4) + self._peek(4)):
                size = 4  # a concatenated file: descend into it
            if chunk_id in chunks:
                chunks[chunk_id] = self._peek(min(size, _MAX_READ_BYTES))
            for _ in self._read_range(size, _MAX_READ_BYTES):
                pass
            self._skip_pad_byte()

    def _skip_pad_byte(self) -> None:
        """Some writers omit the byte that follows a chunk of odd size."""
        if self._peek(1) == b"\0":
            self._read(1)

    def build_streaming_header(self) -> bytes:
        """A minimal header of unknown length, for another decoder to read before the bytes of `read_data`."""
        header = struct.pack("<4sI4s4sI", b"RIFF", UNKNOWN_SIZE, b"WAVE", b"fmt ", len(self.format_chunk))
        return (
            header + self.format_chunk + bytes(len(self.format_chunk) % 2) + struct.pack("<4sI", b"data", UNKNOWN_SIZE)
        )

    def read_data(self, block_bytes: int, warnings: dict[str, str]) -> Iterator[bytes]:
        """Every sample byte: past a stale declared size, and through concatenated files of the same format."""
        bytes_per_second = max(self.bytes_per_second, 1)
        position = 0
        size = self.data_bytes
        while True:
            declared_end = position + size
            is_size_known = size not in (0, UNKNOWN_SIZE) and size not in _PLACEHOLDER_SIZES
            for data in self._read_range(size, block_bytes):
                position += len(data)
                yield data
            seconds = position / bytes_per_second
            if position < declared_end and is_size_known:
                warnings["length"] = describe_truncation(seconds, declared_end / bytes_per_second)
            if is_audio_trailer(self._peek(TRAILER_PROBE_BYTES)):
                if is_size_known:
                    warnings["length"] = f"the header ends the audio at {format_time(seconds)}. Reading on to the end."
                while data := self._read(block_bytes):
                    yield data
                return
            try:
                self._skip_pad_byte()
                format_chunk, size = self._read_header()
            except struct.error:
                return
            if format_chunk[:16] not in (b"", self.format_chunk[:16]):
                warnings["length"] = f"a second WAV of another format starts at {format_time(seconds)} and is not read."
                return
