"""Waveforms and spectrograms, drawn with matplotlib."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.signal import spectrogram

from rtsep.constants import HOP_SAMPLES, SAMPLE_RATE, WINDOW_SAMPLES
from rtsep.offline.turns import Turn
from rtsep.samples import Samples

# The scales follow percentiles, so that a few loud transients do not darken a quiet recording.
COLOR_PERCENTILES = (5, 99.5)  # of the bins' power
AMPLITUDE_PERCENTILE = 99.99
MAX_RANGE_DB = 70
MIN_RANGE_DB = 30
WAVEFORM_COLUMN_COUNT = 1500
_POWER_FLOOR = 1e-20


def _compute_power_spectrogram(samples: Samples, rate: int) -> NDArray[Any]:
    """(bins up to 8 kHz, frames)."""
    window_samples = WINDOW_SAMPLES * rate // SAMPLE_RATE
    overlap_samples = window_samples - HOP_SAMPLES * rate // SAMPLE_RATE
    padded = np.pad(samples, (0, window_samples))
    frequencies, _, power = spectrogram(padded, rate, "hann", window_samples, overlap_samples)
    return power[frequencies <= SAMPLE_RATE / 2] + _POWER_FLOOR


def _select_power_range(power: NDArray[Any]) -> NDArray[Any]:
    """The powers at the two ends of the colour scale. Digital silence does not count."""
    has_signal = power > 2 * _POWER_FLOOR
    return np.percentile(power[has_signal] if has_signal.any() else power, COLOR_PERCENTILES)


def _draw_image(axes: Any, values: NDArray[Any], seconds: float, rate: int, label: str, **style: Any) -> None:
    axes.set_ylabel("kHz")
    extent = (0, seconds, 0, min(rate, SAMPLE_RATE) / 2000)
    image = axes.imshow(values, origin="lower", aspect="auto", extent=extent, **style)
    axes.figure.colorbar(image, label=label, pad=0.01)


def _draw_signals(signals: list[tuple[str, Samples]], rate: int, extra_row_count: int = 0) -> tuple[Figure, Any]:
    """A row for each signal, with its waveform and its spectrogram on the first signal's scales. Also the axes."""
    row_count = len(signals) + extra_row_count
    figure = Figure(figsize=(12, 2.1 * row_count), layout="constrained")
    grid = figure.subplots(row_count, 2, sharex=True, squeeze=False, width_ratios=(2, 3))
    first_signal = signals[0][1]
    floor_power, peak_power = _select_power_range(_compute_power_spectrogram(first_signal, rate))
    range_db = np.clip(10 * np.log10(peak_power / floor_power), MIN_RANGE_DB, MAX_RANGE_DB)
    amplitude_limit = 1.2 * np.percentile(abs(first_signal), AMPLITUDE_PERCENTILE) + 1e-9
    seconds = len(first_signal) / rate
    for (title, samples), (waveform_axes, image_axes) in zip(signals, grid, strict=False):
        starts = np.arange(0, len(samples), max(len(samples) // WAVEFORM_COLUMN_COUNT, 1))
        minima = np.minimum.reduceat(samples, starts)
        maxima = np.maximum.reduceat(samples, starts)
        waveform_axes.fill_between(starts / rate, minima, maxima, linewidth=0.4)
        waveform_axes.set_ylim(-amplitude_limit, amplitude_limit)
        waveform_axes.set_title(title, loc="left", parse_math=False)
        power_db = 10 * np.log10(_compute_power_spectrogram(samples, rate) / peak_power)
        _draw_image(image_axes, power_db, seconds, rate, "dB", cmap="magma", vmin=-range_db, vmax=0)
    for axes in grid[-1]:
        axes.set_xlabel("seconds")
    return figure, grid


def _save_figure(figure: Figure, path: Path, suffix: str) -> None:
    figure.savefig(path, format=suffix[1:].lower(), dpi=100)


def _draw_mask(mixture: Samples, result: Samples, rate: int, gain_axes: Any, image_axes: Any) -> None:
    """The resulting gain of each frame and of each bin."""
    seconds = len(mixture) / rate
    mixture_power = _compute_power_spectrogram(mixture, rate)
    result_power = _compute_power_spectrogram(result, rate)
    frame_gains = np.sqrt(result_power.sum(0) / mixture_power.sum(0)).clip(0, 1)
    gain_axes.plot(np.linspace(0, seconds, len(frame_gains)), frame_gains, linewidth=0.7)
    gain_axes.set_title("Mask: the gain of each frame and of each bin", loc="left")
    gain_axes.set_ylim(-0.05, 1.05)
    _draw_image(
        image_axes, np.sqrt(result_power / mixture_power), seconds, rate, "gain", cmap="viridis", vmin=0, vmax=1
    )


def draw_separation(
    mixture: Samples, results: dict[str, Samples], rate: int, turns: Sequence[Turn], path: Path, suffix: str
) -> None:
    """The mixture, and each result with the turns of that name. A single result gets its mask too.

    `suffix` selects the image format.
    """
    figure, grid = _draw_signals([("Mixture", mixture), *results.items()], rate, extra_row_count=int(len(results) == 1))
    for (name, result), (waveform_axes, _) in zip(results.items(), grid[1:], strict=False):
        for turn in turns:
            if turn.speaker == name and turn.start_seconds < len(result) / rate:
                end_seconds = min(turn.end_seconds, len(result) / rate)
                waveform_axes.axvspan(
                    turn.start_seconds, end_seconds, color="tab:orange", alpha=0.25, linewidth=0, zorder=0
                )
        if len(results) == 1:
            _draw_mask(mixture, result, rate, *grid[-1])
    _save_figure(figure, path, suffix)


def draw_comparison(signals: dict[str, Samples], rate: int, path: Path, suffix: str) -> None:
    _save_figure(_draw_signals(list(signals.items()), rate)[0], path, suffix)
