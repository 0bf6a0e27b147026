"""Convert uncompressed sample bytes to float32."""

from collections.abc import Iterable, Iterator
from functools import cache
from io import BytesIO
from typing import Literal, NamedTuple

import numpy as np

from rtsep.samples import Samples, to_float

_BYTE_SUBTYPES = {"int": "PCM_U8", "mu-law": "ULAW", "a-law": "ALAW"}


@cache
def _get_byte_table(subtype: str) -> Samples:
    """The value of each of the 256 codes of one of libsndfile's 8-bit subtypes."""
    import soundfile

    codes = BytesIO(bytes(range(256)))
    return soundfile.read(codes, dtype="float32", format="RAW", subtype=subtype, samplerate=8000, channels=1)[0]


class PcmFormat(NamedTuple):
    encoding: str  # "int", "float", "mu-law" or "a-law"
    sample_bytes: int
    channel_count: int
    byte_order: Literal["<", ">"] = "<"

    @property
    def frame_bytes(self) -> int:
        return self.sample_bytes * self.channel_count

    @property
    def sample_type(self) -> str:
        if self.encoding == "float":
            return "float32"
        return "int24" if self.sample_bytes > 2 else "int16"


def _decode_samples(data: memoryview, pcm_format: PcmFormat) -> Samples:
    encoding, sample_bytes, _, byte_order = pcm_format
    if sample_bytes == 1:
        return _get_byte_table(_BYTE_SUBTYPES[encoding])[np.frombuffer(data, np.uint8)]
    if sample_bytes == 3:
        padded = np.zeros((len(data) // 3, 4), np.uint8)
        high_bytes = slice(1, 4) if byte_order == "<" else slice(0, 3)
        padded[:, high_bytes] = np.frombuffer(data, np.uint8).reshape(-1, 3)
        return to_float(padded.view(f"{byte_order}i4"))
    return to_float(np.frombuffer(data, f"{byte_order}{encoding[0]}{sample_bytes}"))


def decode_pcm(chunks: Iterable[bytes], pcm_format: PcmFormat) -> Iterator[Samples]:
    """Blocks of shape (samples, channels), from byte strings that may end within a frame."""
    remainder = b""
    for chunk in chunks:
        data = remainder + chunk
        end = len(data) - len(data) % pcm_format.frame_bytes
        remainder = data[end:]
        if end:
            yield _decode_samples(memoryview(data)[:end], pcm_format).reshape(-1, pcm_format.channel_count)
