"""Apply mono results to every channel of the input, and fill them with the recording's room tone."""

from collections.abc import Iterable, Iterator

import numpy as np

from rtsep.offline.tracks.chunks import split_into_chunks
from rtsep.offline.tracks.spectra import Spectra, compute_power, compute_spectra, filter_blocks, get_hop_samples
from rtsep.samples import Samples

MAX_GAIN = 1.5  # of a bin: where the channels cancel in the downmix, its gain says nothing about them
POWER_FLOOR = 1e-30
SEARCH_SECONDS = 10  # each such part of the recording offers its quietest stretch as room tone
PAUSE_FRAMES = 12  # the length of that stretch
MAX_PAUSES = 32


def measure_room_tone(blocks: Iterable[Samples], sample_rate: int) -> Spectra | None:
    """Frames (channels, frames, bins) of the pauses in blocks (channels, samples), or None if all are digital silence.

    They come from the quieter half of the pauses, since the others may hold breaths or reverberation.
    """
    hop_samples = get_hop_samples(sample_rate)
    pauses: list[Spectra] = []
    stride = 1
    for index, chunk in enumerate(split_into_chunks(blocks, SEARCH_SECONDS * sample_rate, 0)):
        if index % stride or chunk.samples.shape[1] < (PAUSE_FRAMES + 2) * hop_samples:
            continue
        spectra = compute_spectra(chunk.samples - chunk.samples.mean(1, keepdims=True), hop_samples)[:, 1:-2]
        power = compute_power(spectra[..., 2:]).sum((0, 2))  # without the bins that a DC offset reaches
        stretches = np.lib.stride_tricks.sliding_window_view(power, min(PAUSE_FRAMES, len(power)))
        stretch_powers = np.where(stretches.min(1) > 1e-3 * stretches.mean(1), stretches.mean(1), np.inf)
        start = stretch_powers.argmin()
        if stretch_powers[start] < np.inf:
            pauses.append(spectra[:, start : start + PAUSE_FRAMES].copy())
        if len(pauses) == MAX_PAUSES:
            pauses = pauses[::2]
            stride *= 2
    pauses.sort(key=lambda pause: compute_power(pause).sum())
    return np.concatenate(pauses[: (len(pauses) + 1) // 2], 1) if pauses else None


def _synthesize_room_tone(room_tone: Spectra, shape: tuple[int, ...], first_frame: int) -> Spectra:
    """(results, channels, frames, bins), for shape (results, frames, bins). Frame indices seed the noise.

    Each bin comes from a random frame of `room_tone`, with a random phase that the channels share.
    """
    result_count, frame_count, bin_count = shape
    uniform = np.stack(
        [
            np.random.default_rng(first_frame + frame).random((2, result_count, bin_count), np.float32)
            for frame in range(frame_count)
        ],
        2,
    )
    frames = (uniform[0] * room_tone.shape[1]).astype(int).clip(max=room_tone.shape[1] - 1)
    # Overlapping frames with independent phases add in power, not in amplitude, which loses a factor of 2.
    rotation = np.float32(np.sqrt(2)) * np.exp(2j * np.pi * uniform[1])
    return (room_tone[:, frames, np.arange(bin_count)] * rotation).swapaxes(0, 1)


def render_blocks(
    blocks: Iterable[Samples], sample_rate: int, channel_count: int, room_tone: Spectra | None
) -> Iterator[tuple[Samples, Samples]]:
    """Yield parts of the input (rows, samples), each with its results (results, channels, samples).

    The rows are the mono mixture X, its channels C if there are several, and the mono results Y. In each bin a result
    is H · C, where H = Y / X, plus √(1 − |H|²) times the room tone: as much of it as H removed.
    """

    def transform(spectra: Spectra, first_frame: int) -> Spectra:
        mixture = spectra[0]
        results = spectra[1 + channel_count if channel_count > 1 else 1 :]
        gains = results * (mixture.conj() / (compute_power(mixture) + POWER_FLOOR))
        magnitudes = abs(gains)
        limited_gains = gains * (MAX_GAIN / magnitudes.clip(MAX_GAIN))
        output = results[:, None] if channel_count == 1 else limited_gains[:, None] * spectra[1 : 1 + channel_count]
        if room_tone is None:
            return output
        fill = np.sqrt(1 - np.square(magnitudes.clip(max=1)))
        return output + fill[:, None] * _synthesize_room_tone(room_tone, gains.shape, first_frame)

    return filter_blocks(blocks, sample_rate, transform)
