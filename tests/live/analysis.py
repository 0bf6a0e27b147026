"""Test signals, and measurements on what the audio servers record."""

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.signal import correlate


def make_tone(seconds, sample_rate, frequency_hz=440):
    phase = 2 * np.pi * frequency_hz * np.arange(int(seconds * sample_rate)) / sample_rate
    return (0.25 * np.sin(phase)).astype(np.float32)


def measure_level_db(samples):
    return 10 * np.log10(np.square(samples, dtype=float).mean() + 1e-20)


def apply_clock_drift(samples, drift_ppm):
    """`samples` as a sound card whose clock is `drift_ppm` slower would record them."""
    return map_coordinates(samples, [np.arange(len(samples)) * (1 + drift_ppm / 1e6)])


def find_clicks(recording, sample_rate, frequency_hz=440):
    """The times at which a recorded tone breaks, apart from its two ends. Breaks within 0.1 s count once."""
    first, last = np.flatnonzero(abs(recording) > 0.1)[[0, -1]]
    x = recording[first + sample_rate // 10 : last - sample_rate // 10].astype(float)
    step = max(sample_rate // 4000, 1)
    before = x[: -2 * step]
    current = x[step:-step]
    after = x[2 * step :]
    prediction_error = after - 2 * np.cos(2 * np.pi * frequency_hz * step / sample_rate) * current + before
    breaks = np.flatnonzero((abs(prediction_error) > 0.004) | (np.hypot(current, after - before) < 0.01))
    return (breaks[np.diff(breaks, prepend=-sample_rate) > sample_rate // 10] + first) / sample_rate + 0.1


def align_segments(recording, reference, sample_rate, segment_seconds=0.1):
    """`recording`, aligned with `reference` one segment at a time, since the playout may change its delay."""
    segment_samples = int(segment_seconds * sample_rate)
    search_samples = sample_rate // 10
    recording = np.pad(recording, (search_samples + len(reference), 2 * search_samples + len(reference)))
    start = correlate(recording, reference, "valid").argmax()
    segments = []
    for offset in range(0, len(reference), segment_samples):
        segment = reference[offset : offset + segment_samples]
        window = recording[start + offset - search_samples : start + offset + segment_samples + search_samples]
        distance = correlate(window**2, np.ones(len(segment)), "valid") - 2 * correlate(window, segment, "valid")
        segments.append(window[distance.argmin() :][: len(segment)])
    return np.concatenate(segments)
