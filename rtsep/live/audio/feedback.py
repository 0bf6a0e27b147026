"""Detect acoustic feedback from the loudspeaker to the microphone.

With feedback, the input is a delayed copy of the output, and either grows or has reached the limiter. A sustained
note is a delayed copy of itself too, but does neither.
"""

import numpy as np

from rtsep.samples import Samples

WINDOW_SECONDS = 0.2
MIN_LOOP_SECONDS = 0.02
MAX_LOOP_SECONDS = 0.6
HISTORY_SECONDS = WINDOW_SECONDS + MAX_LOOP_SECONDS
ANALYSIS_SAMPLE_RATE = 16000
MIN_CORRELATION = 0.85
MIN_LOOP_GAIN = 1.08
MIN_INPUT_RMS = 0.02
SATURATED_AMPLITUDE = 0.75
MIN_CONSECUTIVE_DETECTIONS = 4
INITIAL_MUTE_SECONDS = 3.0  # doubles each time
MAX_MUTE_SECONDS = 60.0


def detect_feedback(input_history: Samples, output_history: Samples, sample_rate: int) -> bool:
    """Both histories hold the last HISTORY_SECONDS, time-aligned."""
    from scipy.signal import correlate

    step = max(sample_rate // ANALYSIS_SAMPLE_RATE, 1)
    lag_count = int((MAX_LOOP_SECONDS - MIN_LOOP_SECONDS) * sample_rate / step)
    input_window = input_history[::step][-int(WINDOW_SECONDS * sample_rate / step) :]
    if not input_window.std() > MIN_INPUT_RMS:
        return False
    # The first difference flattens the spectral tilt of speech.
    input_slope = np.diff(input_window.astype(float))
    output_slope = np.diff(output_history[::step].astype(float))
    cross_products = abs(correlate(output_slope, input_slope, "valid", "fft")[:lag_count])
    cumulative_energy = np.cumulative_sum(output_slope**2, include_initial=True)
    energies = cumulative_energy[len(input_slope) :][:lag_count] - cumulative_energy[:lag_count] + 1e-9
    best = (cross_products**2 / energies).argmax()
    is_copy = cross_products[best] > MIN_CORRELATION * np.sqrt(energies[best] * (input_slope @ input_slope))
    is_growing = cross_products[best] > MIN_LOOP_GAIN * energies[best]
    return bool(is_copy and (is_growing or abs(input_window).max() > SATURATED_AMPLITUDE))


class FeedbackDetector:
    def __init__(self) -> None:
        self.mute_end_time = 0.0
        self._detection_count = 0
        self._mute_seconds = INITIAL_MUTE_SECONDS

    def update(self, input_history: Samples, output_history: Samples, sample_rate: int, now: float) -> bool:
        """Returns whether a mute starts at `now`, in seconds."""
        is_detected = now >= self.mute_end_time and detect_feedback(input_history, output_history, sample_rate)
        self._detection_count = self._detection_count + 1 if is_detected else 0
        if self._detection_count < MIN_CONSECUTIVE_DETECTIONS:
            return False
        if now > self.mute_end_time + MAX_MUTE_SECONDS:
            self._mute_seconds = INITIAL_MUTE_SECONDS
        self.mute_end_time = now + self._mute_seconds
        self._mute_seconds = min(2 * self._mute_seconds, MAX_MUTE_SECONDS)
        return True
