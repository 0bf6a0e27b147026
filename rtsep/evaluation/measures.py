"""Mixing at a known ratio, and the standard measures of an estimate against its clean reference."""

import numpy as np

from rtsep.constants import HOP_SAMPLES, PRESETS_DIRECTORY, SAMPLE_RATE
from rtsep.io.reading import read_recording
from rtsep.samples import Samples

_ENERGY_FLOOR = 1e-20


def _compute_energy(samples: Samples) -> float:
    return float(np.square(samples, dtype=float).sum())


def _compute_ratio_db(signal: Samples, noise: Samples) -> float:
    return float(10 * np.log10((_compute_energy(signal) + _ENERGY_FLOOR) / (_compute_energy(noise) + _ENERGY_FLOOR)))


def compute_snr(estimate: Samples, reference: Samples) -> float:
    """The signal-to-noise ratio in dB, where the noise is estimate - reference."""
    return _compute_ratio_db(reference, estimate - reference)


def compute_si_sdr(estimate: Samples, reference: Samples) -> float:
    """The scale-invariant signal-to-distortion ratio in dB: the SNR once `reference` is scaled to fit `estimate`."""
    scale = np.dot(estimate, reference.astype(float)) / (_compute_energy(reference) + _ENERGY_FLOOR)
    return compute_snr(estimate, reference * scale)


def count_dropouts(estimate: Samples, reference: Samples, rate: int = SAMPLE_RATE) -> int:
    """Stretches of 50 to 200 ms in which `reference` is within 15 dB of its mean power and is kept at under -10 dB."""
    hop_samples = rate * HOP_SAMPLES // SAMPLE_RATE
    estimate_frames, reference_frames = (
        signal[: len(signal) // hop_samples * hop_samples].reshape(-1, hop_samples) for signal in (estimate, reference)
    )
    power = np.vecdot(reference_frames, reference_frames)
    is_lost = (power > power.mean() / 32) & (np.vecdot(estimate_frames, reference_frames) < 10**-0.5 * power)
    starts, ends = np.flatnonzero(np.diff(is_lost, prepend=False, append=False)).reshape(-1, 2).T
    return int(((ends - starts >= 5) & (ends - starts <= 20)).sum())


def compute_mixing_gain(target: Samples, interferer: Samples, ratio_db: float) -> float:
    """The amplitude gain that `mix_at_ratio` applies to `interferer`."""
    return 10 ** ((_compute_ratio_db(target, np.resize(interferer, len(target))) - ratio_db) / 20)


def mix_at_ratio(target: Samples, interferer: Samples, ratio_db: float = 0.0) -> Samples:
    """`target` plus `interferer`, which is looped or cut to its length and scaled to `ratio_db` below it."""
    return target + np.resize(interferer, len(target)) * compute_mixing_gain(target, interferer, ratio_db)


def estimate_delay(delayed: Samples, reference: Samples) -> tuple[int, float]:
    """The lag of `delayed` behind `reference` in samples, from 0 up, and their normalised correlation at that lag."""
    from scipy.signal import correlate

    correlation = abs(correlate(delayed, reference, method="fft")[len(reference) - 1 :])
    norm = np.sqrt(_compute_energy(delayed) * _compute_energy(reference) + _ENERGY_FLOOR)
    return int(correlation.argmax()), float(correlation.max() / norm)


def load_demo_audio() -> tuple[Samples, Samples]:
    """The bundled speakerA alone, and mixed with speakerB at 0 dB. Neither voice was enrolled on this speech."""
    target, interferer = (read_recording(PRESETS_DIRECTORY / f"{name}.flac")[0] for name in ("speakerA", "speakerB"))
    return target, mix_at_ratio(target, interferer)
