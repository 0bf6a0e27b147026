"""Convert uncompressed sample bytes to float32."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from rtsep.samples import Samples, to_float


def _build_g711_tables() -> dict[str, Samples]:
    """The linear value of each of the 256 codes, by ITU-T G.711."""
    codes = np.arange(256)
    signs = np.where(codes & 0x80, 1, -1)
    exponents, mantissas = np.divmod(~codes & 0x7F, 16)
    mu_law = ((8 * mantissas + 132) << exponents) - 132
    exponents, mantissas = np.divmod((codes ^ 0x55) & 0x7F, 16)
    a_law = np.where(exponents, (8 * mantissas + 132) << exponents, 16 * mantissas + 8)
    return {"mu-law": to_float((signs * mu_law).astype(np.int16)), "a-law": to_float((signs * a_law).astype(np.int16))}


_BYTE_TABLES = _build_g711_tables() | {"int": to_float(np.arange(-128, 128, dtype=np.int8))}  # 8-bit WAV is unsigned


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
        return _BYTE_TABLES[encoding][np.frombuffer(data, np.uint8)]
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
