"""A short-time Fourier transform at any sample rate, for filters that cover the band above 8 kHz as well."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.fft import irfft, next_fast_len, rfft

from rtsep.offline.tracks.chunks import split_into_chunks
from rtsep.samples import Samples

type Spectra = NDArray[np.complex64]  # (..., frames, bins)

HOP_SECONDS = 0.016  # frames are twice as long
CHUNK_FRAMES = 32


def get_hop_samples(sample_rate: int) -> int:
    return next_fast_len(round(HOP_SECONDS * sample_rate), real=True)


@cache
def _build_window(hop_samples: int) -> Samples:
    """The square root of a Hann window: applied twice at half overlap, it sums to 1."""
    return np.sin(np.pi * np.arange(2 * hop_samples) / (2 * hop_samples)).astype(np.float32)


def compute_spectra(samples: Samples, hop_samples: int) -> Spectra:
    """(..., samples) -> (..., frames, hop_samples + 1). Frame t is centred on sample t · hop_samples."""
    padding = (hop_samples, hop_samples + -samples.shape[-1] % hop_samples)
    padded = np.pad(samples, [(0, 0)] * (samples.ndim - 1) + [padding])
    return rfft(sliding_window_view(padded, 2 * hop_samples, -1)[..., ::hop_samples, :] * _build_window(hop_samples))


def _invert_spectra(spectra: Spectra, hop_samples: int) -> Samples:
    frames = irfft(spectra) * _build_window(hop_samples)
    return (frames[..., :-1, hop_samples:] + frames[..., 1:, :hop_samples]).reshape(*spectra.shape[:-2], -1)


def filter_blocks(
    blocks: Iterable[Samples], sample_rate: int, transform: Callable[[Spectra, int], Spectra]
) -> Iterator[tuple[Samples, Samples]]:
    """Yield consecutive parts of the input (rows, samples), each with the same part of the output (..., samples).

    transform: takes the input's spectra and the index of their first frame, and treats each frame on its own.
    """
    hop_samples = get_hop_samples(sample_rate)
    for chunk in split_into_chunks(blocks, CHUNK_FRAMES * hop_samples, hop_samples):
        spectra = transform(compute_spectra(chunk.samples, hop_samples), chunk.offset // hop_samples)
        yield chunk.samples[:, chunk.core], _invert_spectra(spectra, hop_samples)[..., chunk.core]


def compute_power(spectra: Spectra) -> Samples:
    return np.square(spectra.real) + np.square(spectra.imag)
