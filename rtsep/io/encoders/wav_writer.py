"""A WAV writer whose output is valid at every moment: in a pipe, after a kill, on a full disk and past 4 GiB.

Neither libsndfile nor FFmpeg manages all four.
"""

import os
import stat
import struct
from io import FileIO

import numpy as np

from rtsep.samples import Samples, from_float

SAMPLE_BYTES = {"int16": 2, "int24": 3, "float32": 4}
UNKNOWN_SIZE = 0xFFFFFFFF  # also the largest size that a 32-bit field holds

_HEADER_BYTES = 80
_INTEGER_TAG = 1
_FLOAT_TAG = 3


def quantize_to_24_bits(samples: Samples) -> np.ndarray:
    """int32 whose top 24 bits hold the samples. An overload clips."""
    return np.rint(samples.astype(float) * 2**23).clip(-(2**23), 2**23 - 1).astype("<i4") << 8


def _encode_samples(samples: Samples, sample_type: str) -> bytes:
    if sample_type == "int24":
        return quantize_to_24_bits(samples).view(np.uint8).reshape(-1, 4)[:, 1:].tobytes()
    return from_float(samples, np.dtype(sample_type)).tobytes()


class WavWriter:
    """Writes samples of shape (samples,) or (samples, channel_count) to an unbuffered file.

    Without `has_header`, they are raw.
    The header declares the size after each write to a regular file, and an unknown size in a pipe or when appending.
    """

    def __init__(
        self, file: FileIO, rate: int, sample_type: str, has_header: bool = True, channel_count: int = 1
    ) -> None:
        self._file = file
        self._rate = rate
        self._sample_type = sample_type
        self._channel_count = channel_count
        self._data_bytes = 0
        self._updates_header = has_header and self._can_overwrite()
        if has_header:
            self._write_all(self._build_header(0 if self._updates_header else None))

    def _can_overwrite(self) -> bool:
        """Whether this is an empty regular file that is not in append mode. `seekable` is true for Windows pipes."""
        status = os.fstat(self._file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_size:
            return False
        for _ in range(2):  # no portable call reports append mode, in which the second write lands after the first
            self._file.seek(0)
            self._file.write(b"R")
        is_appending = self._file.tell() > 1
        self._file.seek(0)
        self._file.truncate()
        return not is_appending

    def _build_header(self, data_bytes: int | None) -> bytes:
        sample_bytes = SAMPLE_BYTES[self._sample_type]
        frame_bytes = sample_bytes * self._channel_count
        is_rf64 = data_bytes is not None and data_bytes + _HEADER_BYTES > UNKNOWN_SIZE
        riff_size = data_size = UNKNOWN_SIZE
        long_sizes = bytes(28)
        if data_bytes is not None:
            total_bytes = data_bytes + data_bytes % 2 + _HEADER_BYTES - 8
            if is_rf64:
                long_sizes = struct.pack("<QQQI", total_bytes, data_bytes, data_bytes // frame_bytes, 0)
            else:
                riff_size = total_bytes
                data_size = data_bytes
        tag = _FLOAT_TAG if self._sample_type == "float32" else _INTEGER_TAG
        layout = struct.pack(
            "<HHIIHH", tag, self._channel_count, self._rate, self._rate * frame_bytes, frame_bytes, 8 * sample_bytes
        )
        return b"".join(
            (
                struct.pack("<4sI4s", b"RF64" if is_rf64 else b"RIFF", riff_size, b"WAVE"),
                struct.pack("<4sI", b"ds64" if is_rf64 else b"JUNK", len(long_sizes)) + long_sizes,
                struct.pack("<4sI", b"fmt ", len(layout)) + layout,
                struct.pack("<4sI", b"data", data_size),
            )
        )

    def _write_all(self, data: bytes) -> None:
        view = memoryview(data)
        while view:
            view = view[self._file.write(view) :]

    def write(self, samples: Samples) -> None:
        data = _encode_samples(samples.ravel(), self._sample_type)
        self._write_all(data)
        self._data_bytes += len(data)
        if self._updates_header:
            self._file.seek(0)
            self._write_all(self._build_header(self._data_bytes))
            self._file.seek(_HEADER_BYTES + self._data_bytes)

    def close(self) -> None:
        if self._updates_header and self._data_bytes % 2:
            self._write_all(b"\0")
